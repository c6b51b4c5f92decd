"""Reading X into a `Matrix`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.experimental.sparse import BCOO, BCSR, JAXSparse

from jaxlogreg._arrays import THREADS, Array, in_threads, is_traced
from jaxlogreg._boundary.checks import as_numbers
from jaxlogreg._boundary.columns import Columns
from jaxlogreg._design.entries import without_duplicates
from jaxlogreg._design.matrix import Matrix, first_non_finite, is_sparse, values, with_values
lazy from jaxlogreg._boundary import encoding

_THREADED_ENTRIES = 1 << 22


def is_jax_matrix(X: Any) -> bool:
    return isinstance(X, jax.Array | JAXSparse)


def is_frame(X: Any) -> bool:
    # Asking the type runs no query on a lazy frame.
    return hasattr(type(X), "columns")


def read_features(X: Any) -> tuple[Matrix, Columns | None]:
    """X, checked and perhaps still the caller's own array, and its columns' names and encodings, if any."""
    X, columns = encoding.read_frame(X) if is_frame(X) else (X, None)
    X = _as_matrix(X)
    require_finite(X, columns)
    return X, columns


def read_features_like(X: Any, columns: Columns | None, d: int, check_finite: bool = True) -> Matrix:
    """X for a model that was fitted on `d` columns, described by `columns`."""
    if is_frame(X):
        X, columns = encoding.read_frame_like(X, columns)
    elif columns is not None and not columns.is_numeric and not is_traced(X):
        _refuse_ambiguous(columns)
    X = _as_matrix(X)
    if X.shape[1] != d:
        encodes = columns is not None and not columns.is_numeric
        remedy = "Pass a data frame, as in the fit" if encodes else "Pass the same columns"
        raise ValueError(f"X has {X.shape[1]} columns, but the model has {d}. {remedy}.")
    if check_finite:
        require_finite(X, columns)
    return X


def _refuse_ambiguous(columns: Columns) -> None:
    """An array stands for the encoded features, unless it could as well be the frame's own values."""
    if len(columns.names) != len(columns.feature_names):
        return
    for name, levels in zip(columns.names, columns.levels, strict=True):
        if levels and levels != ("0", "1") and levels[0].lstrip("-")[:1].isdigit():
            raise ValueError(
                f"X has no column names, so it is unclear whether it holds the levels of {name!r} or their "
                "indicators. Pass a data frame, as in the fit."
            )


def _as_matrix(X: Any) -> Matrix:
    if not is_jax_matrix(X) and not scipy.sparse.issparse(X):
        X = as_numbers("X", X)
    if len(X.shape) != 2:
        raise ValueError(
            f"X has shape {X.shape}; it must be (rows, columns). Use X.reshape(-1, 1) or frame[[name]] for "
            "one column, and X.reshape(1, -1) or a frame of one row for one row."
        )
    if X.dtype.kind == "c":
        raise ValueError(f"X has dtype {X.dtype}; convert it to real numbers.")
    if scipy.sparse.issparse(X):
        return _canonical_csr(X)
    return _canonical_bcoo(X) if isinstance(X, JAXSparse) else X


def as_jax_matrix(X: Matrix, dtype: np.dtype) -> Matrix:
    if scipy.sparse.issparse(X):
        X = BCOO.from_scipy_sparse(X)
    return with_values(X, jnp.asarray(values(X), dtype))


def _canonical_csr(X: Any) -> scipy.sparse.csr_array:
    X = scipy.sparse.csr_array(X.astype(np.float64, copy=False))
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def _canonical_bcoo(X: Any) -> BCOO:
    if not isinstance(X, BCOO | BCSR):
        raise ValueError(f"X is a {type(X).__name__}; convert it to BCOO or BCSR.")
    X = X.to_bcoo() if isinstance(X, BCSR) else X
    if X.n_batch or X.n_dense:
        X = X.update_layout(n_batch=0, n_dense=0, on_inefficient=None)
    return X if X.unique_indices else without_duplicates(X)


def require_finite(X: Matrix, columns: Columns | None = None) -> None:
    data = values(X)
    if is_traced(data) or data.dtype.kind in "biu":
        return
    if all(in_threads(_has_finite_sum, _shares(data))):
        return
    if found := _first_non_finite_entry(X) if is_sparse(X) else first_non_finite(X):
        row, column, value = found
        where = column if columns is None else repr(columns.feature_names[column])
        raise ValueError(
            f"X has {value} in row {row}, column {where}. Drop or fill in missing and infinite values first."
        )


def _shares(data: Array) -> list[Array]:
    """A large array in one part for each thread, cut along the axis that keeps each part contiguous."""
    if not isinstance(data, np.ndarray) or data.size < _THREADED_ENTRIES:
        return [data]
    return np.array_split(data.T if data.flags.f_contiguous else data, THREADS)


def _has_finite_sum(data: Array) -> bool:
    # A sum needs no temporary, and is finite in all but the case that matters and the odd overflow.
    with jax.core.eval_context() if isinstance(data, jax.Array) else np.errstate(all="ignore"):
        return bool(np.isfinite(data.sum()))


def _first_non_finite_entry(X: Matrix) -> tuple[int, int, float] | None:
    data = np.asarray(X.data)
    for entry in np.flatnonzero(~np.isfinite(data))[:1]:
        if isinstance(X, BCOO):
            row, column = np.asarray(X.indices)[entry]
            return row, column, data[entry]
        return int(np.searchsorted(X.indptr, entry, "right")) - 1, X.indices[entry], data[entry]
    return None
