"""A working copy on several devices. Each passes over its own blocks, and only the totals travel."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec as P

from jaxlogreg._arrays import Array
from jaxlogreg._design.basis import Basis
from jaxlogreg._design.blocks import Blocks, Rows, blocks_in_memory
from jaxlogreg._design.mesh import on_each_device, row_axes

T = TypeVar("T")

_ACROSS_DEVICES = {jnp.add: jax.lax.psum, jnp.maximum: jax.lax.pmax}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sharded:
    """Like `Blocks`. Every array of `parts` has a leading axis for the devices."""

    parts: Blocks
    axes: tuple[str, ...] = dataclasses.field(metadata={"static": True})

    @property
    def dtype(self) -> np.dtype:
        return self.parts.dtype

    @property
    def resident(self) -> "Sharded":
        return self

    def _map(self, function: Callable, out_specs: P, *per_row: Array) -> Any:
        def local(parts: Blocks, *per_row: Array) -> Any:
            return function(jax.tree.map(lambda leaf: leaf[0], parts), *per_row)

        return on_each_device(local, self.parts.stack.y, P(self.axes), out_specs)(self.parts, *per_row)

    def sum(self, function: Callable[[Rows], T]) -> T:
        return self.reduce(function, jnp.add)

    def reduce(self, function: Callable[[Rows], T], combine: Any) -> T:
        across = _ACROSS_DEVICES[combine]
        return self._map(lambda blocks: across(blocks.reduce(function, combine), self.axes), P())

    def per_row(self, function: Callable[[Rows], Array]) -> Array:
        """The result stays sharded along its last axis."""
        rows_first = self._map(lambda blocks: jnp.moveaxis(blocks.per_row(function), -1, 0), P(self.axes))
        return jnp.moveaxis(rows_first, 0, -1)

    def sampled(self, draw: Callable[[Blocks, Array, int], Blocks], score: Array, size: int) -> "Sharded":
        """Each device draws its share from its own rows."""
        share = -(-size // len(self.parts.stack.y))
        parts = self._map(lambda blocks, score: _as_part(draw(blocks, score, share)), P(self.axes), score)
        return Sharded(parts, self.axes)


def _as_part(blocks: Blocks) -> Blocks:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], blocks)


def sharded_blocks(rows: Rows, basis: Basis, dtype: np.dtype) -> Sharded:
    axes = row_axes(rows.X)
    lanes = P(None, axes)

    def lay_out(rows: Rows, basis: Basis) -> Blocks:
        return _as_part(blocks_in_memory(rows, basis, dtype))

    in_specs = Rows(P(axes), lanes, lanes, lanes), P()
    return Sharded(on_each_device(lay_out, rows.X, in_specs, P(axes))(rows, basis), axes)
