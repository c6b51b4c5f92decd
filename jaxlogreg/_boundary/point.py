"""Reading the arguments of the pure functions: one set of parameters, and the objective to take at them."""

from collections.abc import Mapping
from typing import Any, TypedDict

import jax
import numpy as np

from jaxlogreg._arrays import Array, is_traced
from jaxlogreg._boundary.checks import as_floats, as_jax_array, as_numbers, per_row, require, unkeyed
from jaxlogreg._boundary.classes import unsigned
from jaxlogreg._boundary.columns import require_aligned
from jaxlogreg._boundary.features import is_jax_matrix, read_features
from jaxlogreg._boundary.problem import jax_dtype, read_function, read_penalty_weight
from jaxlogreg._boundary.schema import read_offset, read_weight
from jaxlogreg._model.closures import closes_over_tracers
from jaxlogreg._model.likelihood import Likelihood, RowLoss, likelihood_of
from jaxlogreg._model.model import Model, Penalty
from jaxlogreg._model.params import Params
from jaxlogreg._task import Task


class LossKeywords(TypedDict, total=False):
    l2: Any
    l1: Any
    sample_weight: Any
    offset: Any
    penalty_weight: Any
    row_loss: RowLoss | None
    penalty: Penalty | None


def read_point(params: Any, X: Any, y: Any, keywords: Mapping[str, Any]) -> tuple[Params, Task, bool]:
    """The parameters, a task of one member whose X is as `read_features` left it, and whether this is a
    host call."""
    get, given = keywords.get, (params, unkeyed(keywords))
    host = not is_jax_matrix(X) and not is_traced(X, y, given)
    require_aligned(X=X, y=y, sample_weight=get("sample_weight"), offset=get("offset"))
    X, columns = read_features(X)
    n, d = X.shape
    if n == 0:
        raise ValueError("X has no rows, so there is no mean loss.")
    params = read_params(params, d)
    likelihood = likelihood_of(params, read_function("row_loss", get("row_loss")))
    y, weight = _read_codes(y, n, likelihood), read_weight(get("sample_weight"), n)
    weight = weight.astype(int) if weight.dtype == bool else weight
    l1, l2 = (as_floats(name, get(name, 0), non_negative=True) for name in ("l1", "l2"))
    for name, array, axes in [("y", y, 1), ("sample_weight", weight, 1), ("l1", l1, 0), ("l2", l2, 0)]:
        if array.ndim > axes:
            raise ValueError(f"{name} has shape {array.shape}, which makes a batch. Use jax.vmap for one.")
    penalty_weight = read_penalty_weight(get("penalty_weight"), d, columns)[None]
    offset = read_offset(get("offset"), n, likelihood)
    numbers = [params, y[None], weight[None] / abs(weight.sum()), offset, penalty_weight, l1[None], l2[None]]
    model = Model(likelihood, read_function("penalty", get("penalty")), has_lasso=True)
    host = host and not closes_over_tracers(model, d)
    if not host:
        dtype = jax_dtype(X, given)
        numbers = jax.tree.map(lambda array: as_jax_array(array, dtype), numbers)
    params, y, weight, offset, penalty_weight, l1, l2 = numbers
    task = Task(
        X, y, weight, offset, penalty_weight, penalty_weight, np.zeros(1, np.int32), l1, l2, None, model
    )
    return params, task, host


def read_params(params: Any, d: int) -> Params:
    if not isinstance(params, tuple) or len(params) != 2:
        raise ValueError(f"params is a {type(params).__name__}; pass Params(coef, intercept).")
    coef, intercept = as_floats("params.coef", params[0]), as_floats("params.intercept", params[1])
    if (
        coef.ndim not in (1, 2)
        or len(coef) != d
        or intercept.shape != coef.shape[1:]
        or coef.shape[1:] == (1,)
    ):
        raise ValueError(
            f"params has coef {coef.shape} and intercept {intercept.shape}. X has {d} columns, so they "
            f"must be ({d},) and () for the sigmoid, or ({d}, K) and (K,) for the softmax."
        )
    return Params(coef, intercept)


def _read_codes(y: Any, n: int, likelihood: Likelihood) -> Array:
    given = per_row("y", as_numbers("y", y), n)
    codes = unsigned(given.astype(float)) if likelihood.classes == 2 else given.astype(float)
    allowed = (
        f"a class from 0 to {likelihood.classes - 1}"
        if likelihood.class_shape
        else "0/1, -1/1 or a proportion"
    )
    require("y", given, likelihood.is_label(codes), f"it must be {allowed}")
    return codes
