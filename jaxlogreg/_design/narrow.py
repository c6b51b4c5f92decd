"""A dense block of few columns. It is stored by column, as its rows are too short to vectorize."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxlogreg._arrays import Array, aligned_zeros, in_threads, namespace, pad_to
from jaxlogreg._design.basis import Basis
from jaxlogreg._design.dense import Dense, fill, grams
from jaxlogreg._design.matrix import shifted

MOST_COLUMNS = 24
_BLOCKS_A_THREAD = 16


class Narrow(NamedTuple):
    columns: Float[Array, "p n"]

    @property
    def dtype(self) -> np.dtype:
        return self.columns.dtype

    def apply(self, theta: Float[jax.Array, "*batch p"]) -> Float[jax.Array, "*batch n"]:
        return Dense(self.columns).transpose(theta)

    def transpose(self, rows: Float[jax.Array, "*batch n"]) -> Float[jax.Array, "*batch p"]:
        return Dense(self.columns).apply(rows)

    def squared(self) -> "Narrow":
        return Narrow(self.columns**2)

    def take(self, block: Int[Array, " m"], row: Int[Array, " m"]) -> "Narrow":
        """Of a stack of blocks: some rows, as a stack of one block."""
        return Narrow(self.columns[block, :, row].T[None])

    def gram(self, weight: Float[jax.Array, "*batch n"]) -> Float[jax.Array, "*batch p p"]:
        return grams(self.columns, weight)


def narrow_blocks(X: Array, basis: Basis, shape: tuple[int, int, int], dtype: np.dtype) -> Narrow:
    """As `dense_blocks`, with the shape `(blocks, p, rows)`."""
    blocks, rows, p = shape
    if namespace(X) is not np:
        # Transposing X whole would take a second copy of it.
        return Narrow(
            jax.lax.map(
                lambda first: _block(X, basis, first + jnp.arange(rows), p, dtype), rows * jnp.arange(blocks)
            )
        )
    out = aligned_zeros((blocks, p, rows), dtype)

    def fill_from(first: int) -> None:
        for block in range(first, min(first + _BLOCKS_A_THREAD, blocks)):
            fill(out[block].T, X[block * rows : (block + 1) * rows], basis, "F")

    list(in_threads(fill_from, range(0, blocks, _BLOCKS_A_THREAD)))
    return Narrow(out)


def _block(X: Array, basis: Basis, index: Array, p: int, dtype: np.dtype) -> Float[jax.Array, "p rows"]:
    part = shifted(X.at[index].get(mode="clip"), basis.centre, basis.scale).T.astype(dtype)
    columns = jnp.concatenate([jnp.full((1, len(index)), basis.ones, dtype), part])
    return pad_to(jnp.where(index < len(X), columns, 0), p, 0)
