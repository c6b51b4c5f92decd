"""Where the columns of the caller's X lie, and how far they spread."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO

from jaxlogreg._arrays import Array, in_threads, namespace
from jaxlogreg._design.matrix import Matrix, entry_columns, is_sparse, row_parts, shifted, values, with_values
from jaxlogreg._design.mesh import by_device, row_axes, with_automatic_axes
from jaxlogreg._design.stream import Stream

_TYPICAL_ROWS, _JOINED_ROWS = 9, 32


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
            heaviest = jnp.where(X.indices[:, 0] == weight.argmax(), X.data, 0)
            return jnp.where(full, jnp.zeros(d, X.dtype).at[columns].add(heaviest, mode="drop"), 0)
        # A few rows usually show that no column is full.
        for rows in (min(n, 256), n):
            full = np.bincount(columns[: X.indptr[rows]], minlength=d) == rows
            if not full.any():
                return np.zeros(d)
        return np.where(full, X[[int(weight.argmax())]].toarray()[0], 0.0)
    total = xp.cumsum(weight)
    rows = xp.searchsorted(total, total[-1] * (np.arange(_TYPICAL_ROWS) + 0.5) / _TYPICAL_ROWS)
    # The median of nine, by three threes. Sorting would take as long as several passes over a wide X.
    a, b, c = X[rows].reshape(3, 3, d)
    low, high = xp.minimum(xp.minimum(a, b), c), xp.maximum(xp.maximum(a, b), c)
    return _middle(low.max(0), _middle(*_middle(a, b, c)), high.min(0)).astype(weight.dtype)


def _middle(a: Array, b: Array, c: Array) -> Array:
    xp = namespace(a)
    return xp.maximum(xp.minimum(a, b), xp.minimum(xp.maximum(a, b), c))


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
        reach = jnp.maximum(X.max(0) - centre, centre - X.min(0))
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
