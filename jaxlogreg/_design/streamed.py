"""Passes over a stream from inside compiled code: a callback fetches each slab that the caller's thread has
read ahead."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Generator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback

from jaxlogreg._arrays import Array, bucket, pad_to, widest_float
from jaxlogreg._design.basis import Basis
from jaxlogreg._design.blocks import Blocks, Rows, accumulate, blocks_in_memory, zeros_for
from jaxlogreg._design.relay import Stopped
from jaxlogreg._design.slabs import DenseSlabs, SparseSlabs, slabs_for

# What a fetch gives in place of its number of blocks.
_END, _STOPPED = 0, -1


class _Feed:
    """The host's side of one working copy."""

    def __init__(self, rows: Rows, slabs: DenseSlabs | SparseSlabs) -> None:
        self.rows, self.slabs = rows, slabs
        self.current: Generator | None = None

    @property
    def shapes(self) -> Rows:
        per_row = self._per_row(slice(0))
        return Rows(
            self.slabs.shapes, *jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), per_row)
        )

    def _per_row(self, place: slice) -> tuple:
        blocks, size = self.slabs.blocks, self.slabs.rows

        def split(array: np.ndarray, lanes: int) -> np.ndarray:
            array = pad_to(pad_to(array[:, place], blocks * size), lanes, 0)
            return np.ascontiguousarray(array.reshape(lanes, blocks, size).swapaxes(0, 1), np.float64)

        _, y, weight, offset = self.rows
        offset = None if offset is None else split(offset, len(offset))
        return split(y, bucket(len(y), 2)), split(weight, bucket(len(weight), 2)), offset

    def _one_pass(self) -> Generator[tuple[int, Rows]]:
        for place, X in self.slabs.cut(self.rows.X):
            yield -(-(place.stop - place.start) // self.slabs.rows), Rows(X, *self._per_row(place))

    def fetch(self, restart: bool) -> tuple[int, Rows | None]:
        if restart or self.current is None:
            self.current = self.rows.X.relay.iterate(self._one_pass())
        try:
            return next(self.current, (_END, None))
        except Stopped:
            return _STOPPED, None


# Compiled code names its feed by a number, so that one program serves every stream of its shape.
_FEEDS: dict[int, _Feed] = {}
_HANDLES = itertools.count()


def _fetch(words: tuple[jax.ShapeDtypeStruct, ...], handle: Array, restart: Array) -> tuple:
    used, slab = _FEEDS[int(handle)].fetch(bool(restart))
    if slab is None:
        return np.int32(used), tuple(np.zeros(leaf.shape, leaf.dtype) for leaf in words)
    pairs = zip(jax.tree.leaves(slab), words, strict=True)
    return np.int32(used), tuple(leaf.view(like.dtype).reshape(like.shape) for leaf, like in pairs)


def _as_words(leaf: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    """A callback may run in a thread where float64 is off, so that travels as pairs of 32-bit words."""
    return jax.ShapeDtypeStruct((*leaf.shape, 2), np.uint32) if leaf.dtype == np.float64 else leaf


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Streamed:
    """Like `Blocks`, for sums and reductions. If reading stops they give NaN, and `Relay.run` raises why."""

    handle: Array
    basis: Basis
    # The sample that is kept in memory.
    resident: Blocks
    slabs: DenseSlabs | SparseSlabs = dataclasses.field(metadata={"static": True})
    shapes: Rows = dataclasses.field(metadata={"static": True})

    @property
    def dtype(self) -> np.dtype:
        return self.resident.dtype

    def sum[T](self, function: Callable[[Rows], T]) -> T:
        return self.reduce(function, jnp.add)

    def reduce[T](self, function: Callable[[Rows], T], combine: Callable[[Array, Array], Array]) -> T:
        leaves, structure = jax.tree.flatten(self.shapes)
        words = tuple(map(_as_words, leaves))

        @jax.jit
        def of_block(slab: tuple[Array, ...], index: Array) -> T:
            pairs = zip(slab, leaves, strict=True)
            arrays = [jax.lax.bitcast_convert_type(sent[index], like.dtype) for sent, like in pairs]
            rows = jax.tree.unflatten(structure, arrays)
            return function(rows._replace(X=self.slabs.block(rows.X, self.basis, self.dtype)))

        def of_slab(carry: tuple[Array, Array, T]) -> tuple[Array, Array, T]:
            _, first, total = carry
            shapes = jax.ShapeDtypeStruct((), np.int32), words
            # Ordering keeps two passes from reading the source at once.
            used, slab = io_callback(
                functools.partial(_fetch, words), shapes, self.handle, first, ordered=True
            )
            total = accumulate(functools.partial(of_block, slab), combine, used, total)
            return used, jnp.asarray(False), total

        start = jnp.int32(1), jnp.asarray(True), zeros_for(of_block, words, np.int32(0))
        last, _, total = jax.lax.while_loop(lambda carry: carry[0] > 0, of_slab, start)
        return jax.tree.map(lambda part: jnp.where(last == _END, part, jnp.nan).astype(widest_float()), total)


def kept_rows(rows: Rows) -> Rows:
    """The rows of an open stream that are in memory, weighted to stand for all."""
    X, index, multiplier = rows.X.kept
    y, weight, offset = jax.tree.map(lambda array: array[:, index], rows[1:])
    return Rows(X, y, weight * multiplier, offset)


def streamed_blocks(rows: Rows, basis: Basis, dtype: np.dtype) -> Any:
    relay = rows.X.relay
    if relay is None:
        rows.X.refuse()
    feed, handle = _Feed(rows, slabs_for(rows.X)), next(_HANDLES)
    _FEEDS[handle] = feed
    relay.scope.callback(_FEEDS.pop, handle)
    resident = blocks_in_memory(kept_rows(rows), basis, dtype)
    return Streamed(np.int32(handle), basis, resident, feed.slabs, feed.shapes)
