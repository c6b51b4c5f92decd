"""The caller's X, in any of its forms: NumPy (perhaps mapped from a file), SciPy CSR, JAX, `BCOO` or
`Stream`."""

import functools
import mmap
import operator
from collections.abc import Iterator
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.experimental.sparse import BCOO, BCSR

from jaxlogreg._arrays import Array, in_threads, namespace
from jaxlogreg._design.mesh import by_device, row_axes, with_automatic_axes
from jaxlogreg._design.stream import Stream

Matrix: TypeAlias = Any

_CACHED_ENTRIES = 1 << 17
_TYPICAL_ROWS, _JOINED_ROWS = 9, 32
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


def typical_row(X: Matrix, weight: Array) -> Array:
    """A value in the thick of each column. Subtracting it keeps the digits of a timestamp.

    The median of a few rows is exact for constants and indicators, and ignores outliers. A sparse
    column is shifted only if it is full; any other is not far from zero for its spread.
    """
    if isinstance(X, Stream):
        return _typical_of_stream(X, weight)
    return (_typical_of_devices if row_axes(X) else _typical_of_rows)(X, weight)


def _typical_of_rows(X: Matrix, weight: Array) -> Array:
    xp, (n, d) = namespace(values(X), weight), X.shape
    if is_sparse(X):
        columns = entry_columns(X)
        if xp is not np:
            full = jnp.zeros(d, int).at[columns].add(1, mode="drop") == n
            return jnp.where(full, jnp.zeros(d, X.dtype).at[columns].max(X.data, mode="drop"), 0)
        # A few rows usually show that no column is full.
        for rows in (min(n, 256), n):
            full = np.bincount(columns[: X.indptr[rows]], minlength=d) == rows
            if not full.any():
                return np.zeros(d)
        return np.where(full, X[[int(weight.argmax())]].toarray()[0], 0.0)
    total = xp.cumsum(weight)
    rows = xp.searchsorted(total, total[-1] * (np.arange(_TYPICAL_ROWS) + 0.5) / _TYPICAL_ROWS)
    return xp.sort(X[rows], axis=0)[_TYPICAL_ROWS // 2].astype(weight.dtype)


def _typical_of_stream(X: Stream, weight: Array) -> Array:
    if X.kept is None:
        # The pass ends at the first rows that have weight.
        part, weight = next((part, weight[rows]) for rows, part in row_parts(X) if weight[rows].any())
    else:
        part, weight = X.kept.X, weight[X.kept.rows] * X.kept.multiplier
    return typical_row(part, weight) * (1 if X.sparsity is None else X.sparsity.full)


@jax.jit
def _typical_of_devices(X: Array, weight: Array) -> Array:
    """The typical row of the device that has the most weight."""
    X, weight = by_device(X, X), by_device(X, weight)
    heaviest = jnp.arange(len(X)) == weight.sum(1).argmax()
    return jnp.where(heaviest[:, None], jax.vmap(_typical_of_rows)(X, weight), 0).sum(0)


def shifted(X: Matrix, centre: Array, scale: Array | None = None) -> Matrix:
    """`(X - centre) / scale`, where a sparse X has a centre only in full columns."""
    if not is_sparse(X):
        return X - centre if scale is None else (X - centre) / scale
    if namespace(X.data) is np and scale is None and not centre.any():
        return X
    columns = entry_columns(X)
    data = X.data - centre[columns]
    return with_values(X, data if scale is None else data / scale[columns])


def column_reach(X: Matrix, centre: Array) -> Array:
    """The largest distance of each column from its centre, or 1 for a constant."""
    if isinstance(X, Stream):
        parts = (part for _, part in row_parts(X)) if X.kept is None else [X.kept.X]
        return functools.reduce(np.maximum, (column_reach(part, centre) for part in parts))
    xp = namespace(values(X), centre)
    if isinstance(X, BCOO):
        reach = jnp.zeros_like(centre).at[entry_columns(X)].max(abs(shifted(X, centre).data), mode="drop")
    elif is_sparse(X):
        reach = np.zeros_like(centre)
        np.maximum.at(reach, X.indices, abs(shifted(X, centre).data))
    elif xp is np:
        low, high = zip(*in_threads(_extremes, [part for _, part in row_parts(X, 1 << 20)]), strict=True)
        reach = np.maximum(np.max(high, 0) - centre, centre - np.min(low, 0))
    else:
        reach = xp.maximum(X.max(0) - centre, centre - X.min(0))
    return xp.where(reach > 0, reach, 1)


def _extremes(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's least and greatest value. NumPy pays for every row, so short rows are joined first."""
    (n, d), whole = X.shape, len(X) - len(X) % _JOINED_ROWS
    if X.flags.c_contiguous and d and n > 8 * _JOINED_ROWS:
        joined = X[:whole].reshape(-1, _JOINED_ROWS * d)
        X = np.vstack([joined.min(0).reshape(-1, d), joined.max(0).reshape(-1, d), X[whole:]])
    return X.min(0), X.max(0)


def column_moments(X: Matrix, weight: Array) -> tuple[Array, Array]:
    """Each column's weighted mean and standard deviation, for each row of `weight` `(lanes, n)`.

    A column that is constant to rounding has a standard deviation of exactly 0.
    """
    return with_automatic_axes(_moments, X)(X, weight)


def _moments(X: Matrix, weight: Array) -> tuple[Array, Array]:
    xp = namespace(values(X), weight)
    centre = typical_row(X, weight.sum(0))
    weight = weight / weight.sum(-1, keepdims=True)
    mean = square = xp.zeros((len(weight), X.shape[1]), weight.dtype)
    for rows, part in row_parts(X):
        part = shifted(part, centre)
        mean = mean + weight[:, rows] @ part
        square = square + weight[:, rows] @ with_values(part, values(part) ** 2)
    varies = square - mean**2 > 64 * xp.finfo(weight.dtype).eps * square
    return centre + mean, xp.where(varies, xp.sqrt(xp.where(varies, square - mean**2, 1)), 0)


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


def suits_float32(X: Matrix) -> bool:
    """Whether a spread of rows shows only magnitudes whose squares float32 holds with room to spare."""
    if isinstance(X, Stream):
        return X.kept is not None and suits_float32(X.kept.X)
    sizes = abs(X.data if is_sparse(X) else X[:: max(len(X) // 256, min(X.size >> 18, len(X) // 16), 1)])
    if is_sparse(X):
        return bool(sizes.max(initial=0) < 1e9 and sizes.min(initial=1, where=sizes > 0) > 1e-9)
    largest = sizes.max(0)
    # A rare column that these rows missed could underflow unnoticed.
    if len(unseen := np.flatnonzero(largest == 0)):
        parts = (abs(part[:, unseen]).max(0) for _, part in row_parts(X))
        largest[unseen] = functools.reduce(np.maximum, parts)
    return bool(((largest < 1e9) & ((largest > 1e-6) | (largest == 0))).all())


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
