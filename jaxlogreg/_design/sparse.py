"""A sparse working copy: X by rows and by columns, each cut into runs of equal length.

Gathering runs in an unrolled sum and then adding them by owner is several times faster than `BCOO`.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO
from jaxtyping import Float, Int

from jaxlogreg._arrays import Array, bucket, pad_to
from jaxlogreg._design.basis import Basis
from jaxlogreg._design.matrix import Matrix, shifted, with_values

_RUN = 8
_GRAM_COLUMNS = 16


class Runs(NamedTuple):
    source: Int[jax.Array, "run runs"]
    value: Float[jax.Array, "run runs"]
    owner: Int[jax.Array, " runs"]
    # Its length is the number of owners, which `segment_sum` needs while tracing.
    lengths: Int[jax.Array, " owners"]

    def squared(self) -> "Runs":
        return self._replace(value=self.value**2)

    def times(self, vectors: Float[jax.Array, "*batch m"]) -> Float[jax.Array, "*batch owners"]:
        # With the batch last, each entry reads one contiguous row.
        table = vectors.reshape(-1, vectors.shape[-1]).astype(self.value.dtype).T
        terms = (
            self.value[k][:, None]
            * table.at[self.source[k]].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for k in range(_RUN)
        )
        sums = jax.ops.segment_sum(
            functools.reduce(jnp.add, terms), self.owner, len(self.lengths), indices_are_sorted=True
        )
        return sums.T.reshape(*vectors.shape[:-1], -1)


class Sparse(NamedTuple):
    by_row: Runs
    by_column: Runs
    ones: Float[Array, ""]

    @property
    def dtype(self) -> np.dtype:
        return self.by_row.value.dtype

    def apply(self, theta: Float[jax.Array, "*batch p"]) -> Float[jax.Array, "*batch n"]:
        return self.by_row.times(theta) + self.ones * theta[..., :1].astype(self.dtype)

    def transpose(self, rows: Float[jax.Array, "*batch n"]) -> Float[jax.Array, "*batch p"]:
        total = self.ones * rows.sum(-1, keepdims=True).astype(self.dtype)
        return jnp.where(jnp.arange(len(self.by_column.lengths)) == 0, total, self.by_column.times(rows))

    def squared(self) -> "Sparse":
        return Sparse(self.by_row.squared(), self.by_column.squared(), self.ones)

    def gram(self, weight: Float[jax.Array, "*batch n"]) -> Float[jax.Array, "*batch p p"]:
        p = len(self.by_column.lengths)
        groups = jnp.arange(-(-p // _GRAM_COLUMNS) * _GRAM_COLUMNS).reshape(-1, _GRAM_COLUMNS)

        def one(row: Array) -> Array:
            parts = jax.lax.map(
                lambda group: self.transpose(row * self.apply(jax.nn.one_hot(group, p))), groups
            )
            return parts.reshape(-1, p)[:p]

        return jax.lax.map(one, weight.reshape(-1, weight.shape[-1])).reshape(*weight.shape[:-1], p, p)


def sparse_blocks(X: Matrix, basis: Basis, shape: tuple[int, int, int], dtype: np.dtype) -> Sparse:
    """X in the basis as one block of shape `(1, rows, p)`. Column 0 is left empty for the intercept."""
    X, (_, rows, p) = shifted(X, basis.centre, basis.scale), shape
    if isinstance(X, BCOO):
        inside = (X.indices < np.array(X.shape)).all(1)
        data, (row, column) = jnp.where(inside, X.data, 0).astype(dtype), jnp.where(inside, X.indices.T, 0)
        by_row, by_column = (
            _from_entries(data, row, column + 1, rows),
            _from_entries(data, column + 1, row, p),
        )
    else:
        with np.errstate(over="ignore"):
            X = with_values(X, X.data.astype(dtype))
        by_row = _from_compressed(X.data, X.indices + 1, np.diff(X.indptr), rows)
        X = X.tocsc()
        by_column = _from_compressed(X.data, X.indices, np.diff(X.indptr, prepend=0), p)
    return Sparse(by_row, by_column, np.full(1, basis.ones, dtype))


def _from_entries(data: Array, owner: Array, index: Array, owners: int) -> Runs:
    _, data, index = jax.lax.sort((owner, data, index), num_keys=1)
    return _cut(data, index, jnp.bincount(owner, length=owners), len(data) // _RUN + min(owners, len(data)))


def _from_compressed(data: Array, index: Array, lengths: Array, owners: int) -> Runs:
    runs = bucket(int((-(-lengths // _RUN)).sum()), 8, 64)
    data, index = pad_to(data, runs * _RUN), pad_to(index.astype(np.int32, copy=False), runs * _RUN)
    return _cut(data, index, pad_to(lengths.astype(np.int32), owners), runs)


@functools.partial(jax.jit, static_argnames="runs")
def _cut(data: Array, index: Array, lengths: Array, runs: int) -> Runs:
    """Cut entries that are sorted by owner into runs, with a leading axis for the one block."""
    counts = -(-lengths // _RUN)
    owner = jnp.repeat(jnp.arange(len(lengths), dtype=np.int32), counts, total_repeat_length=runs)
    end, first_run = jnp.cumsum(lengths), jnp.cumsum(counts) - counts
    position = (end - lengths - _RUN * first_run)[owner] + _RUN * jnp.arange(runs) + jnp.arange(_RUN)[:, None]
    used = position < end[owner]
    index, data = (jnp.where(used, pad_to(array, max(len(array), 1))[position], 0) for array in (index, data))
    return Runs(index[None], data[None], owner[None], lengths[None])
