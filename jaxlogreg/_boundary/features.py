"""Reading X into one of the four forms of `Matrix`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.experimental.sparse import BCOO, BCSR, JAXSparse

from jaxlogreg._arrays import is_traced
from jaxlogreg._boundary.checks import as_numbers
from jaxlogreg._design.matrix import Matrix, is_sparse, values, with_values


def is_jax_matrix(X: Any) -> bool:
    return isinstance(X, jax.Array | JAXSparse)


def read_features(X: Any) -> tuple[Matrix, Any]:
    """X, checked and perhaps still the caller's own array, and its columns' names and encodings, if any."""
    return read_matrix(X), None


def read_features_like(X: Any, columns: Any, d: int) -> Matrix:
    """X for a model that was fitted on `d` columns, described by `columns`."""
    X = read_matrix(X)
    if X.shape[1] != d:
        raise ValueError(f"X has {X.shape[1]} columns, but the model has {d}. Pass the same columns.")
    return X


def read_matrix(X: Any) -> Matrix:
    if not is_jax_matrix(X) and not scipy.sparse.issparse(X):
        X = as_numbers("X", X)
    if len(X.shape) != 2:
        raise ValueError(
            f"X has shape {X.shape}; it must be (rows, columns). "
            "Use X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one row."
        )
    if X.dtype.kind == "c":
        raise ValueError(f"X has dtype {X.dtype}; convert it to real numbers.")
    if scipy.sparse.issparse(X):
        X = _canonical_csr(X)
    elif isinstance(X, JAXSparse):
        X = _canonical_bcoo(X)
    _require_finite(X)
    return X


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
    return X if X.unique_indices else X.sum_duplicates(nse=X.nse)


def _require_finite(X: Matrix) -> None:
    data = values(X)
    if is_traced(data) or data.dtype.kind in "biu":
        return
    # A sum needs no temporary, and is finite in all but the case that matters and the odd overflow.
    with jax.core.eval_context(), np.errstate(all="ignore"):
        if np.isfinite(data.sum()):
            return
    data = np.asarray(data)
    for index in np.argwhere(~np.isfinite(data))[:1]:
        row, column = index if not is_sparse(X) else _entry_place(X, index[0])
        raise ValueError(
            f"X has {data[tuple(index)]} in row {row}, column {column}. "
            "Drop or fill in missing and infinite values first."
        )


def _entry_place(X: Matrix, entry: int) -> tuple[int, int]:
    if isinstance(X, BCOO):
        return tuple(np.asarray(X.indices)[entry])
    return int(np.searchsorted(X.indptr, entry, "right")) - 1, X.indices[entry]
