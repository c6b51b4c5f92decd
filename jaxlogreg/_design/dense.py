"""A dense block of the working copy."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxlogreg._arrays import Array, aligned_zeros, apart, bucket, in_threads, namespace, upper_triangle
from jaxlogreg._design import device
from jaxlogreg._design.basis import Basis
from jaxlogreg._design.matrix import row_slices, shifted

_BLOCK_ENTRIES = 1 << 19


class Dense(NamedTuple):
    matrix: Float[Array, "n p"]

    @property
    def dtype(self) -> np.dtype:
        return self.matrix.dtype

    def apply(self, theta: Float[jax.Array, "*batch p"]) -> Float[jax.Array, "*batch n"]:
        flat = theta.reshape(-1, theta.shape[-1]).astype(self.dtype)
        # Given its transpose, XLA copies the block for each product, and those copies fragment the heap.
        if len(flat) == 1:
            logits = self.matrix @ flat[0]
        elif 4 * len(flat) <= min(self.matrix.shape):
            logits = apart(jnp.transpose)(self.matrix @ apart(jnp.transpose)(flat))
        else:
            logits = flat @ self.matrix.T
        return logits.reshape(*theta.shape[:-1], -1)

    def transpose(self, rows: Float[jax.Array, "*batch n"]) -> Float[jax.Array, "*batch p"]:
        flat = rows.reshape(-1, rows.shape[-1]).astype(self.dtype)
        return (flat @ self.matrix).reshape(*rows.shape[:-1], -1)

    def squared(self) -> "Dense":
        return Dense(self.matrix**2)

    def take(self, block: Int[Array, " m"], row: Int[Array, " m"]) -> "Dense":
        """Of a stack of blocks: some rows, as a stack of one block."""
        return Dense(self.matrix[block, row][None])

    def gram(self, weight: Float[jax.Array, "*batch n"]) -> Float[jax.Array, "*batch p p"]:
        (n, p), count = self.matrix.shape, math.prod(weight.shape[:-1])
        if n < 512 or p > 256 or (count > 1 and weight.size * p > 2 * _BLOCK_ENTRIES):
            return grams(self.matrix.T, weight)
        # A product with a long inner axis and a small result runs half as fast again in a few parts.
        X = self.matrix.reshape(math.gcd(n, 8), -1, p)
        weighted = X[:, :, None] * weight.reshape(count, n).T.reshape(len(X), -1, count, 1).astype(self.dtype)
        return jnp.einsum("bnmi,bnj->bmij", weighted, X).sum(0).reshape(*weight.shape[:-1], p, p)


def grams(
    columns: Float[jax.Array, "p n"], weight: Float[jax.Array, "*batch n"]
) -> Float[jax.Array, "*batch p p"]:
    p, n = columns.shape
    flat = weight.reshape(-1, n).astype(columns.dtype)
    if len(flat) == 1:
        products = (flat * columns) @ columns.T
    elif 4 * len(flat) >= 3 * p and n * p * p <= 16 * _BLOCK_ENTRIES:
        # Many small Grams are one product with the columns' pairs.
        (first, second), place = upper_triangle(p)
        products = ((columns[first] * columns[second]) @ jax.lax.optimization_barrier(flat.T)).T[:, place]
    elif flat.size * p <= 2 * _BLOCK_ENTRIES:
        products = (flat[:, None] * columns).reshape(-1, n) @ columns.T
    elif len(flat) >= p / 2:
        products = jax.lax.map(lambda column: flat @ (column * columns).T, columns).swapaxes(0, 1)
    else:
        products = jax.lax.map(lambda row: (row * columns) @ columns.T, flat)
    return products.reshape(*weight.shape[:-1], p, p)


def block_shape(n: int, p: int) -> tuple[int, int]:
    """The number of blocks and the rows in each, both from a short list of sizes."""
    limits = device.current()
    most = min(max(limits.block_entries // p, 512), limits.block_rows)
    # A lone block needs no loop and no copy, which is worth some overflow of the cache.
    blocks = (
        1
        if n <= min(8 * most, 2 * limits.block_rows) and n * p <= 128 * limits.block_entries
        else math.ceil(n / most)
    )
    return bucket(blocks, 2), bucket(math.ceil(n / blocks), 4 if blocks == 1 else 2, 64)


def dense_blocks(X: Array, basis: Basis, shape: tuple[int, int, int], dtype: np.dtype) -> Dense:
    """X in the basis, after a column for the intercept, padded with zeros to `(blocks, rows, p)`."""
    n, rows, p = len(X), shape[0] * shape[1], shape[2]
    if namespace(X) is not np:
        # Joining and then padding would make two copies.
        columns = shifted(X, basis.centre, basis.scale).astype(dtype)
        columns = jnp.pad(columns, [(0, rows - n), (1, p - 1 - X.shape[1])])
        is_intercept = (jnp.arange(rows) < n)[:, None] & (jnp.arange(p) == 0)
        return Dense(jnp.where(is_intercept, basis.ones, columns).astype(dtype).reshape(shape))
    out = aligned_zeros((rows, p), dtype)
    list(in_threads(lambda part: fill(out[part], X[part], basis), list(row_slices(X, 4 * _BLOCK_ENTRIES))))
    return Dense(out.reshape(shape))


def fill(out: np.ndarray, X: np.ndarray, basis: Basis, order: Any = "K") -> None:
    """Write X in the basis into the first rows of `out`, going through them in NumPy's `order`."""
    n, d = X.shape
    out[:n, 0] = basis.ones
    with np.errstate(over="ignore"):
        if basis.scale is None:
            np.subtract(X, basis.centre, out=out[:n, 1 : d + 1], casting="unsafe", order=order)
        else:
            moved = np.subtract(X, basis.centre, order=order)
            np.divide(moved, basis.scale, out=out[:n, 1 : d + 1], casting="unsafe", order=order)
