"""A few chosen rows of a sparse X as an operator, at a cost that follows their entries alone."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO
from jaxtyping import Float, Int

from jaxlogreg._arrays import Array, pad_to
from jaxlogreg._design.matrix import Matrix

_PIECE = 1024


class Compressed(NamedTuple):
    """The entries of X in the order of their rows. Columns count from 1, after the intercept."""

    value: Float[Array, " entries"]
    column: Int[Array, " entries"]
    row_start: Int[Array, " n+1"]


def compressed(X: Matrix) -> Compressed:
    if isinstance(X, BCOO):
        # Padding sorts after the last row, where no row reaches it.
        row = jnp.where((X.indices < np.array(X.shape)).all(1), X.indices[:, 0], X.shape[0])
        row, value, column = jax.lax.sort((row, X.data, X.indices[:, 1]), num_keys=1)
        row_start = jnp.searchsorted(row, jnp.arange(X.shape[0] + 1))
    else:
        value, column, row_start = X.data, X.indices, X.indptr
    size = max(len(value), 1)
    return Compressed(pad_to(value, size), pad_to(column + 1, size), row_start)


class SparseMinibatch(NamedTuple):
    """The rows' entries have no fixed number, so they are read in pieces of one size."""

    X: Compressed
    rows: Int[jax.Array, " m"]
    # Its length is p, and its first entry is the value of the intercept's column.
    ones: Float[jax.Array, " p"]

    def apply(self, theta: Float[jax.Array, "*batch p"]) -> Float[jax.Array, "*batch m"]:
        start = jnp.broadcast_to(self.ones[0] * theta[..., :1], theta.shape[:-1] + self.rows.shape)
        return self._add_products(start, theta, transposed=False)

    def transpose(self, rows: Float[jax.Array, "*batch m"]) -> Float[jax.Array, "*batch p"]:
        return self._add_products(self.ones * rows.sum(-1, keepdims=True), rows, transposed=True)

    def _add_products(self, total: Array, vectors: Array, transposed: bool) -> Array:
        last = self.X.row_start[self.rows + 1]
        ends = jnp.cumsum(last - self.X.row_start[self.rows])

        def add_piece(piece: Array, total: Array) -> Array:
            position = piece * _PIECE + jnp.arange(_PIECE)
            row = jnp.searchsorted(ends, position, "right").clip(max=len(ends) - 1)
            entry = position + (last - ends)[row]
            value = jnp.where(position < ends[-1], self.X.value[entry], 0)
            source, target = (row, self.X.column[entry]) if transposed else (self.X.column[entry], row)
            return total.at[..., target].add(value * vectors[..., source])

        return jax.lax.fori_loop(0, -(-ends[-1] // _PIECE), add_piece, total)
