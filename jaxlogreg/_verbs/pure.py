"""The pure functions: the objective of one set of parameters, and its derivatives by autodiff."""

from collections.abc import Callable
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from jaxlogreg._arrays import Array, is_traced, numerics
from jaxlogreg._boundary.checks import as_numbers, require
from jaxlogreg._boundary.features import as_jax_matrix
from jaxlogreg._boundary.limits import check_hessian
from jaxlogreg._boundary.point import LossKeywords, read_point
from jaxlogreg._boundary.settings import refuse_unknown
from jaxlogreg._model import link
from jaxlogreg._model.params import Params
from jaxlogreg._objective import direct_loss
from jaxlogreg._task import Task, valid_members

_ENTRIES = 1 << 24


def sigmoid(z: Any) -> Array:
    """`1 / (1 + exp(-z))`, accurate at any `z`, as its derivatives are."""
    if isinstance(z, jax.Array) or is_traced(z):
        return link.sigmoid(_as_jax_floats(z))
    return scipy.special.expit(as_numbers("z", z).astype(np.float64))


def logit(p: Any) -> Array:
    """`log(p / (1 - p))`, the inverse of `sigmoid`."""
    numbers = as_numbers("p", p)
    require("p", numbers, (numbers >= 0) & (numbers <= 1), "a probability lies between 0 and 1")
    if isinstance(p, jax.Array) or is_traced(p):
        return jax.scipy.special.logit(_as_jax_floats(p))
    return scipy.special.logit(numbers.astype(np.float64))


def _as_jax_floats(values: Any) -> Array:
    with numerics(host=False):
        return jnp.asarray(values, jnp.result_type(jnp.asarray(values), float))


def loss(params: Params, X: Any, y: Any, **keywords: Unpack[LossKeywords]) -> Array:
    """The weighted mean negative log-likelihood, plus `l2 * sum(coef**2) + l1 * sum(abs(coef))`.

    Parameters
    ----------
    params : Params
        `coef` of shape (d,) means the sigmoid, and (d, K) the softmax.
    X : array or sparse matrix of shape (n, d)
    y : array of shape (n,)
        0/1, -1/1 or proportions for the sigmoid; 0 to K - 1 for the softmax.
    l2, l1, sample_weight, offset, penalty_weight, row_loss, penalty
        As for `fit`.

    Returns
    -------
    A scalar. It is NaN if a traced argument is invalid.
    """
    return _evaluate("loss", _loss, params, X, y, keywords)


def gradient(params: Params, X: Any, y: Any, **keywords: Unpack[LossKeywords]) -> Params:
    """`jax.grad` of `loss`, as `Params`. The derivative of the L1 penalty at 0 is 0."""
    return _evaluate("gradient", _gradient, params, X, y, keywords)


def hessian(params: Params, X: Any, y: Any, **keywords: Unpack[LossKeywords]) -> Array:
    """`jax.hessian` of `loss`, as one matrix ordered as `params.ravel()`."""
    return _evaluate("hessian", _hessian, params, X, y, keywords)


def _evaluate(verb: str, function: Callable, params: Any, X: Any, y: Any, keywords: Any) -> Any:
    refuse_unknown(verb, keywords, LossKeywords.__annotations__)
    params, task, host = read_point(params, X, y, keywords)
    with numerics(host):
        result = function(params, task.replace(X=as_jax_matrix(task.X, params.coef.dtype)))
        return jax.tree.map(lambda leaf: np.array(leaf)[()], result) if host else result


@jax.jit
def _loss(params: Params, task: Task) -> Array:
    value = direct_loss(task.model.likelihood.pack(params), task)
    return value * jnp.where(valid_members(task)[0], 1, jnp.nan)


_gradient = jax.jit(jax.grad(_loss))


@jax.jit
def _hessian(params: Params, task: Task) -> Array:
    check_hessian("hessian", params.ravel().size, "For products with it, use jax.jvp of gradient.")
    vector = params.ravel()
    product = jax.linearize(jax.grad(lambda vector: _loss(params.unravel(vector), task)), vector)[1]
    # Each column needs an array as large as the logits, so only some are made at once.
    batch = max(_ENTRIES // (task.X.shape[0] * task.model.likelihood.outputs), 1)
    return jax.lax.map(product, jnp.eye(len(vector), dtype=vector.dtype), batch_size=min(batch, len(vector)))
