"""An X that is never in memory whole, and can only be read from its first row to its last."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np
from jaxtyping import Bool, Float, Int


class Sparsity(NamedTuple):
    """What one pass has shown of sparse pieces."""

    entries: int
    longest_row: int
    # The columns that have an entry in every row.
    full: Bool[np.ndarray, " d"]


class Kept(NamedTuple):
    """A sample of rows, in memory. Multiplying their weights makes their sums estimate those of all rows."""

    X: Any
    rows: Int[np.ndarray, " m"]
    multiplier: Float[np.ndarray, " m"]


@dataclasses.dataclass(frozen=True, eq=False)
class Stream:
    shape: tuple[int, int]
    dtype: np.dtype
    # Each call is one pass: checked pieces, none empty, all NumPy or, given `sparsity`, all SciPy CSR.
    pieces: Callable[[], Iterator[Any]]
    sparsity: Sparsity | None = None
    # While it is being solved: its sample, and the `Relay` through which compiled code reads it.
    kept: Kept | None = None
    relay: Any = None

    def refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise ValueError(
            "X is a Chunks, but this call needs all rows at once. Join the pieces, or use fit, sweep or "
            "cross_validate with a number of folds."
        )

    __array__ = __getitem__ = __matmul__ = __len__ = refuse
