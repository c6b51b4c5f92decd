"""A working copy on several devices. Each passes over its own blocks, and only the totals travel."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogreg._arrays import Array
from jaxlogreg._design.basis import Basis
from jaxlogreg._design.blocks import Blocks, Rows, blocks_in_memory
from jaxlogreg._design.mesh import by_device

# Each device's blocks have the same shape, and as many of them hold data.
_DEVICE_AXIS: Any = Blocks(0, None)  # type: ignore[arg-type]


class Sharded(NamedTuple):
    """Like `Blocks`, with a first axis for the devices on every array of the stack."""

    parts: Blocks
    # The caller's rows on each device.
    rows: Array

    @property
    def dtype(self) -> np.dtype:
        return self.parts.dtype

    @property
    def resident(self) -> "Sharded":
        return self

    @property
    def stack(self) -> Rows:
        return self.parts.stack

    def sum[T](self, function: Callable[[Rows], T]) -> T:
        return self.reduce(function, jnp.add)

    def reduce[T](self, function: Callable[[Rows], T], combine: Any) -> T:
        totals = jax.vmap(lambda blocks: blocks.reduce(function, combine), (_DEVICE_AXIS,))(self.parts)
        return jax.tree.map(lambda total: combine.reduce(total, axis=0), totals)

    def per_row(self, function: Callable[[Rows], Array]) -> Array:
        """The result stays sharded along its last axis."""
        parts = jax.vmap(lambda blocks: blocks.per_row(function), (_DEVICE_AXIS,), -2)(self.parts)
        return parts.reshape(*parts.shape[:-2], -1)

    def take(self, index: Array, multiplier: Array) -> "Sharded":
        """Every device makes a block of this size, in which only its own rows have weight."""
        owner, row = jnp.divmod(index, self.rows)
        own = jnp.where(jnp.arange(len(self.stack.y))[:, None] == owner, multiplier, 0)
        each = jax.vmap(lambda blocks, own: blocks.take(row, own), (_DEVICE_AXIS, 0), _DEVICE_AXIS)
        return self._replace(parts=each(self.parts, own))

    def sampled(self, draw: Callable[[Blocks, Array, int], Blocks], score: Array, size: int) -> "Sharded":
        """Each device draws its share from its own rows."""
        devices = len(self.stack.y)
        share = -(-size // devices)
        each = jax.vmap(lambda blocks, score: draw(blocks, score, share), (_DEVICE_AXIS, 0), _DEVICE_AXIS)
        return self._replace(parts=each(self.parts, score.reshape(devices, -1)))


def sharded_blocks(rows: Rows, basis: Basis, dtype: np.dtype) -> Sharded:
    per_row = jax.tree.map(lambda lanes: by_device(rows.X, lanes, 1), rows[1:])
    lay_out = jax.vmap(lambda own: blocks_in_memory(own, basis, dtype), 0, _DEVICE_AXIS)
    X = by_device(rows.X, rows.X)
    return Sharded(lay_out(Rows(X, *per_row)), np.int32(X.shape[1]))
