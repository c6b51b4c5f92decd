"""Logits of a batch of parameters on the caller's rows."""

import math
from typing import Any

import jax
import numpy as np

from jaxlogreg._arrays import Array, is_traced
from jaxlogreg._boundary.columns import require_aligned
from jaxlogreg._boundary.features import as_jax_matrix, is_jax_matrix, read_features_like, require_finite
from jaxlogreg._boundary.fusing import jit_for_jax
from jaxlogreg._boundary.problem import jax_dtype
from jaxlogreg._boundary.schema import Schema, read_offset
from jaxlogreg._design.matrix import Matrix, is_in_memory, product
from jaxlogreg._model.likelihood import Likelihood
from jaxlogreg._model.params import Params


def read_rows(
    schema: Schema, d: int, X: Any, offset: Any, check_finite: bool = True
) -> tuple[Matrix, Array | None]:
    """New rows for a model of `d` coefficients, and their offset as `(C, n)`."""
    require_aligned(X=X, offset=offset)
    X = read_features_like(X, schema.columns, d, check_finite)
    if offset is None and schema.has_offset:
        raise ValueError("This model was fitted with an offset, so pass offset= for these rows (0 for none).")
    return X, read_offset(offset, X.shape[0], schema.likelihood)


def predicted_logits(schema: Schema, params: Params, X: Any, offset: Any, by_class: bool) -> Array:
    """`logits_of` the caller's rows."""
    likelihood = schema.likelihood
    d = params.coef.shape[-1 - len(likelihood.class_shape)]
    X, offset = read_rows(schema, d, X, offset, check_finite=False)
    with np.errstate(invalid="ignore"):
        logits = logits_of(likelihood, params, X, offset, by_class)
        # A value that is not finite shows in its row's logits, which saves a pass over X. A BLAS may skip
        # a coefficient of zero, though.
        finite = isinstance(logits, np.ndarray) and params.coef.all() and math.isfinite(logits.sum())
    if not finite:
        require_finite(X, schema.columns)
    return logits


def logits_of(
    likelihood: Likelihood, params: Params, X: Matrix, offset: Array | None, by_class: bool = True
) -> Array:
    """`(*batch, n)`, or `(*batch, n, K)`, for checked rows.

    `by_class` keeps each class's logits together in memory, where NumPy sums over classes several times
    faster. Its `argmax` is faster without.
    """
    if not (is_jax_matrix(X) or isinstance(params.coef, jax.Array) or is_traced(offset)):
        flat = _flat(likelihood, params)
        logits = _contiguous_product(X, flat) if by_class and likelihood.class_shape else product(X, flat.T).T
        return _completed(likelihood, logits, params, offset)
    dtype = jax_dtype(X, (params.coef, offset))
    return _jax_logits(likelihood, params, as_jax_matrix(X, dtype), offset)


@jit_for_jax("likelihood")
def _jax_logits(likelihood: Likelihood, params: Params, X: Matrix, offset: Array | None) -> Array:
    params, offset = jax.tree.map(lambda array: array.astype(X.dtype), (params, offset))
    return _completed(likelihood, (X @ _flat(likelihood, params).T).T, params, offset)


def _flat(likelihood: Likelihood, params: Params) -> Array:
    """The coefficients of each logit of each member, as the rows of a matrix."""
    coef = likelihood.from_caller(params.coef)
    return coef.reshape(params.intercept.size, coef.shape[-1])


def _contiguous_product(X: Matrix, flat: np.ndarray) -> np.ndarray:
    """`flat @ X.T`, in C order."""
    if isinstance(X, np.ndarray) and X.dtype == flat.dtype and is_in_memory(X):
        return flat @ X.T
    return np.ascontiguousarray(product(X, flat.T).T)


def _completed(likelihood: Likelihood, logits: Array, params: Params, offset: Array | None) -> Array:
    logits += params.intercept.reshape(-1, 1)
    batch = params.intercept.shape[: params.intercept.ndim - len(likelihood.class_shape)]
    logits = logits.reshape(*batch, likelihood.outputs, logits.shape[-1])
    return likelihood.for_caller(logits if offset is None else logits + offset)


@jit_for_jax("likelihood", "log")
def proba_of(likelihood: Likelihood, logits: Array, log: bool = False) -> Array:
    return likelihood.proba(logits, log)
