"""Reading an X that is not in memory in runs of a chosen size."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from jaxlogreg._arrays import Array
from jaxlogreg._design.matrix import Matrix, chosen_parts, entry_count, is_in_memory, row_slices, stacked
from jaxlogreg._design.stream import Stream

_MAPPED_ENTRIES = 1 << 24


def streamed_dtype(dtype: np.dtype) -> np.dtype:
    """The narrower of float32 and float64 that holds `dtype`."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def as_stream(X: Matrix) -> Stream:
    """A mapped file as the `Stream` that it is to the solvers."""
    if isinstance(X, Stream):
        return X
    return Stream(
        X.shape, streamed_dtype(X.dtype), lambda: (X[rows] for rows in row_slices(X, _MAPPED_ENTRIES))
    )


def rows_holding(X: Matrix, entries: int) -> int:
    """About how many rows have this many entries."""
    return max(entries * X.shape[0] // (entry_count(X) + X.shape[0]), 1)


def equal_parts(X: Stream, size: int) -> Iterator[tuple[slice, Matrix]]:
    """Like `row_parts`, with `size` rows in each run but the last, however the pieces were cut."""
    start, end, waiting = 0, 0, []
    for piece in X.pieces():
        first, end = end, end + piece.shape[0]
        while start < end:
            stop = min(start + size, X.shape[0])
            waiting.append(piece[max(start - first, 0) : min(stop, end) - first])
            if stop > end:
                break
            yield slice(start, stop), waiting[0] if len(waiting) == 1 else stacked(waiting)
            start, waiting = stop, []


def select_rows(X: Matrix, index: Array) -> Matrix:
    """The rows of a host X at the increasing `index`, in memory only if X is."""
    if is_in_memory(X):
        return X[index]
    shape = len(index), X.shape[1]
    return dataclasses.replace(as_stream(X), shape=shape, pieces=lambda: chosen_parts(X, index), kept=None)
