"""The working copy as blocks of rows in memory, and a pass over them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxlogreg._arrays import Array, bucket, pad_to, widest_float
from jaxlogreg._design.basis import Basis, padded_width
from jaxlogreg._design.dense import block_shape, dense_blocks
from jaxlogreg._design.matrix import Matrix, is_sparse
from jaxlogreg._design.narrow import MOST_COLUMNS, narrow_blocks
from jaxlogreg._design.sparse import sparse_blocks


class Rows(NamedTuple):
    """Some rows of a problem. A lane is one choice of labels and weights; one row of either serves all
    lanes."""

    X: Any
    y: Float[Array, "#lanes n"]
    weight: Float[Array, "#lanes n"]
    offset: Float[Array, "C n"] | None


class Blocks(NamedTuple):
    """`Rows` stacked on a leading axis. Only the first `used` hold data, and padding has weight 0."""

    stack: Rows
    used: Int[Array, ""] | None = None

    @property
    def dtype(self) -> np.dtype:
        return self.stack.X.dtype

    @property
    def resident(self) -> "Blocks":
        """The rows that are cheap to pass over, weighted to stand for all: here, all of them."""
        return self

    def block(self, index: Array) -> Rows:
        return jax.tree.map(lambda leaf: leaf[index], self.stack)

    def sum[T](self, function: Callable[[Rows], T]) -> T:
        """The total of `function` over the blocks, added up in the widest precision."""
        return self.reduce(function, jnp.add)

    def reduce[T](self, function: Callable[[Rows], T], combine: Callable[[Array, Array], Array]) -> T:
        """Combine the blocks' results, for an operation that starts from 0."""
        if self.used is None:
            return jax.tree.map(lambda part: part.astype(widest_float()), function(self.block(0)))
        function = jax.jit(function)  # traced once, for its shape and for the loop
        zeros = zeros_for(function, self.block(0))
        return accumulate(lambda index: function(self.block(index)), combine, self.used, zeros)

    def per_row(self, function: Callable[[Rows], Array]) -> Array:
        """Join the blocks' results `(..., rows)` along their last axis. Unused blocks give zeros."""
        if self.used is None:
            return function(self.block(0))
        function = jax.jit(function)
        one = jax.eval_shape(function, self.block(0))

        def fill(index: Array, parts: Array) -> Array:
            return jax.lax.dynamic_update_index_in_dim(
                parts, function(self.block(index)), index, one.ndim - 1
            )

        zeros = jnp.zeros((*one.shape[:-1], len(self.stack.y), one.shape[-1]), one.dtype)
        parts = jax.lax.fori_loop(0, self.used, fill, zeros)
        return parts.reshape(*parts.shape[:-2], -1)

    def take(self, index: Int[Array, " m"], multiplier: Float[Array, " m"]) -> "Blocks":
        """One dense block of the chosen rows, with their weights multiplied."""
        block, row = jnp.divmod(index, self.stack.y.shape[-1])
        y, weight, offset = jax.tree.map(lambda leaf: leaf[block, :, row].T[None], self.stack[1:])
        return Blocks(Rows(self.stack.X.take(block, row), y, weight * multiplier, offset))

    def sampled(self, draw: Callable[["Blocks", Array, int], "Blocks"], score: Array, size: int) -> "Blocks":
        """`draw(blocks, score, size)`, which a sharded copy runs on each device's own rows."""
        return draw(self, score, size)


def zeros_for[T](function: Callable[..., T], *arguments: Any) -> T:
    shapes = jax.eval_shape(function, *arguments)
    return jax.tree.map(lambda part: jnp.zeros(part.shape, widest_float()), shapes)


def accumulate[T](of_block: Callable[[Array], T], combine: Callable, blocks: Array, total: T) -> T:
    return jax.lax.fori_loop(
        0, blocks, lambda index, total: jax.tree.map(combine, total, of_block(index)), total
    )


def blocks_in_memory(rows: Rows, basis: Basis, dtype: np.dtype) -> Blocks:
    """Lay out the caller's rows in `basis`, padded to one of a few shapes."""
    X: Matrix = rows.X
    n, p = X.shape[0], padded_width(X.shape[1])
    blocks, size = (1, bucket(n, 8, 64)) if is_sparse(X) else block_shape(n, p)
    lay_out = sparse_blocks if is_sparse(X) else narrow_blocks if p <= MOST_COLUMNS else dense_blocks

    def split(array: Array) -> Array:
        return pad_to(array, blocks * size).reshape(len(array), blocks, size).swapaxes(0, 1)

    y, weight = (
        split(pad_to(lanes, bucket(len(lanes), 2), 0)) for lanes in (rows.y.astype(dtype), rows.weight)
    )
    offset = None if rows.offset is None else split(rows.offset)
    stack = Rows(lay_out(X, basis, (blocks, size, p), dtype), y, weight, offset)
    return Blocks(stack, None if blocks == 1 else np.int32(-(-n // size)))
