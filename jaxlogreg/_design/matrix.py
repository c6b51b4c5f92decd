"""The caller's X, in any of its forms: NumPy (perhaps mapped from a file), SciPy CSR, JAX, `BCOO` or
`Stream`."""

import mmap
import operator
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import scipy.sparse
from jax.experimental.sparse import BCOO, BCSR

from jaxlogreg._arrays import Array, namespace
from jaxlogreg._design.mesh import with_automatic_axes
from jaxlogreg._design.stream import Stream

type Matrix = Any

_CACHED_ENTRIES = 1 << 17
# A mapped file this small takes less memory than the buffers that would stream it.
_SMALL_FILE_BYTES = 1 << 22


def is_sparse(X: Matrix) -> bool:
    return isinstance(X, BCOO) or scipy.sparse.issparse(X)


def is_in_memory(X: Matrix) -> bool:
    """False for a `Stream` and for any view of a mapped file: these must be read through `row_parts`."""
    if not isinstance(X, np.ndarray):
        return not isinstance(X, Stream)
    owner: Any = X
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return X.nbytes <= _SMALL_FILE_BYTES or not isinstance(owner, mmap.mmap)


def entry_count(X: Matrix) -> int:
    if not isinstance(X, Stream):
        return values(X).size
    return X.shape[0] * X.shape[1] if X.sparsity is None else X.sparsity.entries


def values(X: Matrix) -> Array:
    """The stored numbers: all of a dense X, the entries of a sparse one."""
    return X.data if is_sparse(X) else X


def with_values(X: Matrix, data: Array) -> Matrix:
    if isinstance(X, BCOO):
        return BCOO((data, X.indices), shape=X.shape)
    return type(X)((data, X.indices, X.indptr), shape=X.shape) if is_sparse(X) else data


def entry_columns(X: Matrix) -> Array:
    """The column of each entry of a sparse X."""
    return X.indices[:, 1] if isinstance(X, BCOO) else X.indices


def row_slices(X: Matrix, entries: int = _CACHED_ENTRIES) -> Iterator[slice]:
    """Runs of rows small enough that NumPy's temporaries stay in the cache. Other forms come whole."""
    step = max(entries // max(X.shape[1], 1), 16) if isinstance(X, np.ndarray) else max(X.shape[0], 1)
    return (slice(start, start + step) for start in range(0, max(X.shape[0], 1), step))


def row_parts(X: Matrix, entries: int = _CACHED_ENTRIES) -> Iterator[tuple[slice, Matrix]]:
    """One pass over any X: runs of rows in memory, each with its place."""
    start = 0
    for piece in X.pieces() if isinstance(X, Stream) else [X]:
        is_numpy = isinstance(piece, np.ndarray)
        for part in (piece[rows] for rows in row_slices(piece, entries)) if is_numpy else [piece]:
            yield slice(start, start + part.shape[0]), part
            start += part.shape[0]


def stacked(parts: list[Matrix]) -> Matrix:
    """NumPy or SciPy runs of rows as one matrix."""
    return scipy.sparse.vstack(parts, format="csr") if is_sparse(parts[0]) else np.concatenate(parts)


def chosen_parts(X: Matrix, index: Array) -> Iterator[Matrix]:
    """One pass over the rows of a host X at the increasing `index`."""
    for rows, part in row_parts(X):
        if len(inside := index[slice(*np.searchsorted(index, [rows.start, rows.stop]))]):
            yield part[inside - rows.start]


def take_rows(X: Matrix, index: Array) -> Matrix:
    """The rows of a host X at the increasing `index`, in memory."""
    return stacked(list(chosen_parts(X, index))) if isinstance(X, Stream) else X[index]


def take_columns(X: Matrix, columns: Array) -> Matrix:
    """Some columns of a host X, by their numbers. They are in memory only if X is."""
    if is_in_memory(X):
        return X.take(columns, 1) if isinstance(X, np.ndarray) and X.flags.c_contiguous else X[:, columns]
    sparsity, kept = (X.sparsity, X.kept) if isinstance(X, Stream) else (None, None)
    return Stream(
        (X.shape[0], len(columns)),
        X.dtype,
        lambda: (part[:, columns] for _, part in row_parts(X)),
        sparsity and sparsity._replace(full=sparsity.full[columns]),
        kept and kept._replace(X=kept.X[:, columns]),
        X.relay if isinstance(X, Stream) else None,
    )


def first_non_finite(X: Matrix) -> tuple[int, int, float] | None:
    """The row, column and value of the first NaN or infinity of a dense X, with no copy or gather of X."""
    xp = namespace(X)
    for rows, part in row_parts(X):
        bad = ~xp.isfinite(part)
        if bad.any():
            row = int(bad.any(1).argmax())
            entries = np.asarray(xp.where(xp.arange(len(part))[:, None] == row, part, 0).sum(0), float)
            column = int(np.isfinite(entries).argmin())
            return rows.start + row, column, entries[column]
    return None


def shifted(X: Matrix, centre: Array, scale: Array | None = None) -> Matrix:
    """`(X - centre) / scale`, where a sparse X has a centre only in full columns."""
    if not is_sparse(X):
        return X - centre if scale is None else (X - centre) / scale
    if namespace(X.data) is np and scale is None and not centre.any():
        return X
    columns = entry_columns(X)
    data = X.data - centre[columns]
    return with_values(X, data if scale is None else data / scale[columns])


def product(X: Matrix, coef: Array) -> Array:
    """`X @ coef` for `coef` of shape `(d, m)`. NumPy converts X to float64 a few rows at a time."""
    if _multiplies_whole(X, coef):
        return X @ coef
    out = np.empty((X.shape[0], *coef.shape[1:]), np.result_type(X.dtype, coef))
    for rows, part in row_parts(X):
        out[rows] = part @ coef
    return out


def transposed_product(X: Matrix, rows: Array) -> Array:
    """`rows @ X` for `rows` of shape `(m, n)`."""
    if _multiplies_whole(X, rows):
        return with_automatic_axes(operator.matmul, X)(rows, X)
    return sum(rows[:, place] @ part for place, part in row_parts(X))


def _multiplies_whole(X: Matrix, other: Array) -> bool:
    return is_in_memory(X) and (not isinstance(X, np.ndarray) or X.dtype == other.dtype)


def on_host(X: Any) -> Any:
    """A concrete JAX matrix as a NumPy or SciPy one. Anything else stays as it is."""
    X = X.to_bcoo() if isinstance(X, BCSR) else X
    if isinstance(X, BCOO):
        X = X.update_layout(n_batch=0, n_dense=0) if X.n_batch or X.n_dense else X
        indices = np.asarray(X.indices)
        inside = (indices < X.shape).all(1)
        return scipy.sparse.csr_array((np.asarray(X.data, np.float64)[inside], indices[inside].T), X.shape)
    if isinstance(X, jax.Array) and not (X.is_fully_addressable or X.is_fully_replicated):
        raise ValueError(
            "X is spread over several processes, and this call needs all its rows in one. "
            "Use fit, sweep or cross_validate with a number of folds."
        )
    return np.asarray(X) if isinstance(X, jax.Array) else X
