"""A sparse working copy: X by rows and by columns, each padded to runs of equal length.

For a few vectors, gathering runs and adding them by owner is several times faster than any of JAX's sparse
products. For more, `BCSR` on the same arrays is, as long as the vectors come in eights.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO, BCSR
from jaxtyping import Float, Int

from jaxlogreg._arrays import Array, aligned_zeros, apart, bucket, in_threads, on_cpu, pad_to
from jaxlogreg._design.basis import Basis
from jaxlogreg._design.dense import Dense
from jaxlogreg._design.entries import order_by
from jaxlogreg._design.matrix import Matrix, shifted, with_values

_RUN = 8
_GRAM_COLUMNS = 32
# XLA does not vectorize a gather of fewer vectors. With more, or more runs, their sums take too much memory.
_LEAST_VECTORS, _MOST_VECTORS, _MOST_RUNS = 16, 32, 1 << 20


class Runs(NamedTuple):
    """The entries of each owner, a row or a column, in order. `source` is their place on the other axis."""

    source: Int[Array, "runs run"]
    value: Float[Array, "runs run"]
    owner: Int[Array, " runs"]
    # Where each owner's entries start, as in a CSR matrix.
    pointer: Int[Array, " owners+1"]

    def squared(self) -> "Runs":
        return self._replace(value=self.value**2)

    def times(self, vectors: Float[jax.Array, "*batch m"]) -> Float[jax.Array, "*batch owners"]:
        flat, owners = vectors.reshape(-1, vectors.shape[-1]).astype(self.value.dtype), len(self.pointer) - 1
        width = -(-len(flat) // 8) * 8
        if len(flat) <= 2:
            sums = jnp.stack([apart(Runs._gathered)(self, vector) for vector in flat])
        elif on_cpu() and width <= _MOST_VECTORS and len(self.owner) <= _MOST_RUNS:
            sums = apart(Runs._gathered)(self, _side_by_side(flat, max(width, _LEAST_VECTORS))).T
        else:
            matrix = BCSR(
                (self.value.ravel(), self.source.ravel(), self.pointer), shape=(owners, flat.shape[1])
            )
            sums = (matrix @ _side_by_side(flat, width)).T
        return jax.lax.optimization_barrier(sums[: len(flat)]).reshape(*vectors.shape[:-1], owners)

    def _gathered(self, table: Float[jax.Array, "m *width"]) -> Float[jax.Array, "owners *width"]:
        terms = (
            self.value[:, k, *[None] * (table.ndim - 1)]
            * table.at[self.source[:, k]].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for k in range(_RUN)
        )
        of_runs = jax.lax.optimization_barrier(functools.reduce(jnp.add, terms))
        return jax.ops.segment_sum(
            of_runs, self.owner, len(self.pointer) - 1, indices_are_sorted=True, mode="promise_in_bounds"
        )


def _side_by_side(vectors: Float[jax.Array, "k m"], width: int) -> Float[jax.Array, "m width"]:
    return jax.lax.optimization_barrier(pad_to(vectors, width, 0).T)


class Sparse(NamedTuple):
    by_row: Runs
    by_column: Runs
    ones: Float[Array, ""]

    @property
    def dtype(self) -> np.dtype:
        return self.by_row.value.dtype

    @property
    def width(self) -> int:
        return self.by_column.pointer.shape[-1] - 1

    def apply(self, theta: Float[jax.Array, "*batch p"]) -> Float[jax.Array, "*batch n"]:
        return self.by_row.times(theta) + self.ones * theta[..., :1].astype(self.dtype)

    def transpose(self, rows: Float[jax.Array, "*batch n"]) -> Float[jax.Array, "*batch p"]:
        total = self.ones * rows.sum(-1, keepdims=True).astype(self.dtype)
        return jnp.where(jnp.arange(self.width) == 0, total, self.by_column.times(rows))

    def squared(self) -> "Sparse":
        return Sparse(self.by_row.squared(), self.by_column.squared(), self.ones)

    def gram(self, weight: Float[jax.Array, "*batch n"]) -> Float[jax.Array, "*batch p p"]:
        p = self.width
        groups = jnp.arange(-(-p // _GRAM_COLUMNS) * _GRAM_COLUMNS).reshape(-1, _GRAM_COLUMNS)

        def one(row: Array) -> Array:
            def columns(group: Array) -> Array:
                return self.transpose(row * self.apply(jax.nn.one_hot(group, p, dtype=self.dtype)))

            return jax.lax.map(columns, groups).reshape(-1, p)[:p]

        return jax.lax.map(one, weight.reshape(-1, weight.shape[-1])).reshape(*weight.shape[:-1], p, p)

    def take(self, block: Int[Array, " m"], row: Int[Array, " m"]) -> Dense:
        """Of a stack of blocks: some rows, as a stack of one dense block."""
        runs, places = self.by_row, jnp.arange(len(row))[:, None]
        first, end = runs.pointer[block, row] // _RUN, runs.pointer[block, row + 1] // _RUN

        def add_run(k: Array, matrix: Array) -> Array:
            value = jnp.where((first + k < end)[:, None], runs.value[block, first + k], 0)
            return matrix.at[places, runs.source[block, first + k]].add(value)

        matrix = jnp.broadcast_to(self.ones[0] * (jnp.arange(self.width) == 0), (len(row), self.width))
        return Dense(jax.lax.fori_loop(0, (end - first).max(), add_run, matrix)[None])


def sparse_blocks(X: Matrix, basis: Basis, shape: tuple[int, int, int], dtype: np.dtype) -> Sparse:
    """X in the basis as one block of shape `(1, rows, p)`. Column 0 is left empty for the intercept."""
    X, (_, rows, p) = shifted(X, basis.centre, basis.scale), shape
    if isinstance(X, BCOO):
        inside = (X.indices < np.array(X.shape)).all(1)
        data, (row, column) = jnp.where(inside, X.data, 0).astype(dtype), jnp.where(inside, X.indices.T, 0)
        sides = [_cut_in_jax(data, row, column + 1, rows), _cut_in_jax(data, column + 1, row, p)]
    else:
        with np.errstate(over="ignore"):
            X = with_values(X, X.data.astype(dtype))

        def side(by_row: bool) -> Runs:
            if by_row:
                X_rows = X.tocsr()
                return _cut(X_rows.data, X_rows.indices + 1, pad_to(np.diff(X_rows.indptr), rows))
            X_columns = X.tocsc()
            return _cut(X_columns.data, X_columns.indices, pad_to(np.diff(X_columns.indptr, prepend=0), p))

        sides = list(in_threads(side, [True, False]))
    by_row, by_column = jax.tree.map(lambda leaf: leaf[None], sides)
    return Sparse(by_row, by_column, np.full(1, basis.ones, dtype))


def _cut(data: np.ndarray, source: np.ndarray, lengths: np.ndarray) -> Runs:
    counts = -(-lengths // _RUN)
    used = int(counts.sum())
    # Unused runs cost a product next to nothing, so they can round the size up generously.
    runs = bucket(used, 1 if used < 1 << 17 else 4, 64)
    is_entry = np.repeat(
        np.tile([True, False], len(lengths)), np.stack([lengths, -lengths % _RUN], 1).ravel()
    )
    padded = aligned_zeros((runs, _RUN), np.dtype(np.int32)), aligned_zeros((runs, _RUN), data.dtype)
    for out, entries in zip(padded, (source, data), strict=True):
        out.ravel()[: len(is_entry)][is_entry] = entries
    owner = pad_to(np.repeat(np.arange(len(lengths), dtype=np.int32), counts), runs, fill=len(lengths) - 1)
    pointer = np.append(0, _RUN * np.cumsum(counts))
    return Runs(*padded, owner, pointer.astype(np.int32))


def _cut_in_jax(data: Array, owner: Array, source: Array, owners: int) -> Runs:
    runs = len(data) // _RUN + min(owners, len(data)) + 1
    order, lengths = order_by(owner, owners), jnp.bincount(owner, length=owners)
    end, pointer = jnp.cumsum(lengths), jnp.append(0, _RUN * jnp.cumsum(-(-lengths // _RUN)))
    place = (pointer[:-1] - end + lengths)[owner[order]] + jnp.arange(len(data))

    def spread(entries: Array) -> Array:
        return jnp.zeros(runs * _RUN, entries.dtype).at[place].set(entries[order]).reshape(runs, _RUN)

    owner = jnp.searchsorted(pointer[1:-1], _RUN * jnp.arange(runs), "right")
    return Runs(
        spread(source.astype(np.int32)), spread(data), owner.astype(np.int32), pointer.astype(np.int32)
    )
