"""Minibatches: the order of the rows, and a few rows of a sparse X at the cost of their own entries."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO
from jaxtyping import Float, Int

from jaxlogreg._arrays import Array, pad_to
from jaxlogreg._design.matrix import Matrix

# Rows are read in runs of this many entries, and in pieces of this many runs.
_RUN, _PIECE = 16, 256
_SHUFFLE_ROUNDS = 6


def shuffled(key: Array, n: int) -> Int[jax.Array, " n"]:
    """A random order of the rows. The sort in `jax.random.permutation` would take longer than an epoch.

    A Feistel network permutes the cells of a square, and the few rows sent past n go through it again.
    """
    side = math.isqrt(n - 1) + 1
    tables = jax.random.randint(key, (_SHUFFLE_ROUNDS, side), 0, side, np.int32)

    def scrambled(index: Array) -> Array:
        left, right = jnp.divmod(index, side)
        for table in tables:
            left, right = right, (left + table[right]) % side
        return left * side + right

    def send_on(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        index = jnp.where(carry[1], scrambled(carry[0]), carry[0])
        return index, index >= n

    start = jnp.arange(n, dtype=np.int32), jnp.ones(n, bool)
    return jax.lax.while_loop(lambda carry: carry[1].any(), send_on, start)[0]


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
        first, last = self.X.row_start[self.rows], self.X.row_start[self.rows + 1]
        runs = -(-(last - first) // _RUN)
        ends = jnp.cumsum(runs)

        def add_piece(piece: Array, total: Array) -> Array:
            run = piece * _PIECE + jnp.arange(_PIECE)
            row = jnp.searchsorted(ends, run, "right").clip(max=len(ends) - 1)
            entry = (first[row] + _RUN * (run - (ends - runs)[row]))[:, None] + jnp.arange(_RUN)
            value, column = jnp.where(entry < last[row, None], self.X.value[entry], 0), self.X.column[entry]
            if transposed:
                return total.at[..., column].add(value * vectors[..., row, None])
            return total.at[..., row].add((value * vectors[..., column]).sum(-1))

        return jax.lax.fori_loop(0, -(-ends[-1] // _PIECE), add_piece, total)
