"""Slabs: a stream's rows in the one shape that compiled code takes them in.

A slab holds X as the caller has it. Shifting, scaling and padding it is left to the compiled code, which
does that a block at a time, while the block is in the cache.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxlogreg._arrays import Array, bucket, pad_to
from jaxlogreg._design import device
from jaxlogreg._design.basis import Basis, padded_width
from jaxlogreg._design.dense import Dense, block_shape, dense_blocks
from jaxlogreg._design.parts import equal_parts
from jaxlogreg._design.stream import Stream

_PAGE_BYTES = 4096


@dataclasses.dataclass(frozen=True)
class DenseSlabs:
    blocks: int
    rows: int
    d: int
    dtype: np.dtype

    @property
    def shapes(self) -> Any:
        return jax.ShapeDtypeStruct((self.blocks, self.rows, self.d), self.dtype)

    def cut(self, X: Stream) -> Iterator[tuple[slice, Any]]:
        size = self.blocks * self.rows
        for place, part in equal_parts(X, size):
            # A real row as padding cannot overflow when it is shifted and scaled.
            part = np.pad(part, ((0, size - len(part)), (0, 0)), "edge") if len(part) < size else part
            part = np.ascontiguousarray(part, self.dtype)
            # Touching each page of a mapped file makes this thread the one that waits for the disk.
            part.reshape(-1).view(np.uint8)[::_PAGE_BYTES].sum()
            yield place, part.reshape(self.shapes.shape)

    def block(self, X: Array, basis: Basis, dtype: np.dtype) -> Dense:
        stack = dense_blocks(X, basis, (1, self.rows, padded_width(self.d)), dtype)
        return jax.tree.map(lambda leaf: leaf[0], stack)


class Entries(NamedTuple):
    """A sparse block as a list of entries. It is used once, so no faster layout would repay its making."""

    row: Int[jax.Array, " entries"]
    column: Int[jax.Array, " entries"]
    value: Float[jax.Array, " entries"]
    # The intercept's column, and a row that picks it out.
    ones: Float[jax.Array, " n"]
    first: Float[jax.Array, " p"]

    @property
    def dtype(self) -> np.dtype:
        return self.value.dtype

    def _times(self, vectors: Array, source: Array, owner: Array, owners: int) -> Array:
        table = vectors.reshape(-1, vectors.shape[-1]).astype(self.dtype).T
        sums = jax.ops.segment_sum(self.value[:, None] * table[source], owner, owners)
        return sums.T.reshape(*vectors.shape[:-1], -1)

    def apply(self, theta: Float[jax.Array, "*batch p"]) -> Float[jax.Array, "*batch n"]:
        intercept = self.ones * theta[..., :1].astype(self.dtype)
        return self._times(theta, self.column, self.row, len(self.ones)) + intercept

    def transpose(self, rows: Float[jax.Array, "*batch n"]) -> Float[jax.Array, "*batch p"]:
        total = (self.ones * rows).sum(-1, keepdims=True).astype(self.dtype)
        return self._times(rows, self.row, self.column, len(self.first)) + self.first * total

    def squared(self) -> "Entries":
        return self._replace(value=self.value**2)

    def gram(self, weight: Float[jax.Array, "*batch n"]) -> Float[jax.Array, "*batch p p"]:
        return Dense(jnp.outer(self.ones, self.first).at[self.row, self.column].add(self.value)).gram(weight)


@dataclasses.dataclass(frozen=True)
class SparseSlabs:
    """One block a slab, which ends where its rows or its entries run out."""

    rows: int
    entries: int
    d: int
    blocks: int = 1

    @property
    def shapes(self) -> Any:
        return tuple(jax.ShapeDtypeStruct((1, self.entries), dtype) for dtype in ("i4", "i4", "f8"))

    def cut(self, X: Stream) -> Iterator[tuple[slice, Any]]:
        for place, part in equal_parts(X, self.rows):
            first, starts = 0, part.indptr.astype(np.int64)
            while first < part.shape[0]:
                last = int(np.searchsorted(starts, starts[first] + self.entries, "right")) - 1
                row = np.repeat(np.arange(last - first, dtype=np.int32), np.diff(starts[first : last + 1]))
                span = slice(starts[first], starts[last])
                # Padding lies in the intercept's column, which `block` empties.
                arrays = row, part.indices[span].astype(np.int32) + 1, part.data[span]
                slab = tuple(pad_to(array, self.entries)[None] for array in arrays)
                yield slice(place.start + first, place.start + last), slab
                first = last

    def block(self, X: tuple[Array, Array, Array], basis: Basis, dtype: np.dtype) -> Entries:
        row, column, value = X
        value = value - basis.centre[column - 1]
        value = value if basis.scale is None else value / basis.scale[column - 1]
        ones = jnp.full(self.rows, basis.ones, dtype)
        first = jax.nn.one_hot(0, padded_width(self.d), dtype=dtype)
        return Entries(row, column, jnp.where(column > 0, value, 0).astype(dtype), ones, first)


def slabs_for(X: Stream) -> DenseSlabs | SparseSlabs:
    (n, d), limits = X.shape, device.current()
    if X.sparsity is None:
        blocks, rows = block_shape(n, padded_width(d))
        most = max(limits.slab_entries // max(d, 1), 64)
        return DenseSlabs(min(blocks, max(most // rows, 1)), min(rows, most), d, X.dtype)
    per_row = X.sparsity.entries / n + 1
    # With fewer entries than columns, adding up the blocks' results would be most of the work.
    rows = bucket(min(n, max(limits.block_rows, min(math.ceil(d / per_row), 8 * limits.block_rows))), 1, 64)
    entries = min(1.1 * rows * per_row, max(limits.block_entries, d))
    return SparseSlabs(rows, bucket(max(math.ceil(entries), X.sparsity.longest_row), 4), d)
