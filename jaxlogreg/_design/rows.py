"""The working copy, through which every pass over X is made: in memory, on several devices, or streamed."""

from typing import Any

import numpy as np

from jaxlogreg._design.basis import Basis
from jaxlogreg._design.blocks import Blocks, Rows, blocks_in_memory
from jaxlogreg._design.mesh import row_axes
from jaxlogreg._design.sharded import sharded_blocks
from jaxlogreg._design.stream import Stream
from jaxlogreg._design.streamed import streamed_blocks

__all__ = ["Blocks", "Rows", "working_copy"]


def working_copy(rows: Rows, basis: Basis, dtype: np.dtype) -> Blocks:
    """Lay out the caller's rows in `basis`. The result may be a stand-in that has the methods of `Blocks`."""
    lay_out: Any = sharded_blocks if row_axes(rows.X) else blocks_in_memory
    return (streamed_blocks if isinstance(rows.X, Stream) else lay_out)(rows, basis, dtype)
