"""Logits of a batch of parameters on the caller's rows."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from jaxlogreg._arrays import Array, is_traced, numerics
from jaxlogreg._boundary.features import as_jax_matrix, is_jax_matrix, read_features_like
from jaxlogreg._boundary.problem import jax_dtype
from jaxlogreg._boundary.schema import Schema, read_offset
from jaxlogreg._design.matrix import Matrix, product
from jaxlogreg._model.likelihood import Likelihood
from jaxlogreg._model.params import Params


def read_rows(schema: Schema, d: int, X: Any, offset: Any) -> tuple[Matrix, Array | None]:
    """New rows for a model of `d` coefficients, and their offset as `(C, n)`."""
    X = read_features_like(X, schema.columns, d)
    if offset is None and schema.has_offset:
        raise ValueError("This model was fitted with an offset, so pass offset= for these rows (0 for none).")
    return X, read_offset(offset, X.shape[0], schema.likelihood)


def logits_of(likelihood: Likelihood, params: Params, X: Matrix, offset: Array | None) -> Array:
    """`(*batch, n)`, or `(*batch, n, K)`, for checked rows."""
    coef = likelihood.from_caller(params.coef)
    flat = coef.reshape(math.prod(coef.shape[:-1]), coef.shape[-1])
    if is_jax_matrix(X) or isinstance(coef, jax.Array) or is_traced(offset):
        with numerics(host=False):
            dtype = jax_dtype(X, (coef, offset))
            logits = (as_jax_matrix(X, dtype) @ jnp.asarray(flat, dtype).T).T
            offset, intercept = jax.tree.map(
                lambda part: jnp.asarray(part, dtype), (offset, params.intercept)
            )
            return _completed(likelihood, logits, intercept, offset, coef.shape[:-1])
    return _completed(likelihood, product(X, flat.T).T, params.intercept, offset, coef.shape[:-1])


def _completed(likelihood: Likelihood, logits: Array, intercept: Array, offset: Array, shape: tuple) -> Array:
    logits += intercept.reshape(-1, 1)
    logits = logits.reshape(*shape, logits.shape[-1])
    return likelihood.for_caller(logits if offset is None else logits + offset)
