"""The gradient and Hessian in closed form, in NumPy, with the arguments of `jl.gradient` and `jl.hessian`."""

from typing import Any, Unpack

import numpy as np

from jaxlogreg._boundary.checks import refuse_traced
from jaxlogreg._boundary.limits import check_hessian
from jaxlogreg._boundary.point import LossKeywords, read_point
from jaxlogreg._boundary.settings import refuse_unknown
from jaxlogreg._design.matrix import on_host
from jaxlogreg._model.params import Params
from jaxlogreg._verbs.checking.closed_form import ClosedForm

__all__ = ["gradient", "hessian"]


def gradient(params: Params, X: Any, y: Any, **keywords: Unpack[LossKeywords]) -> Params:
    """`X'(p - y) / n + 2 l2 coef + l1 sign(coef)`, with the arguments of `jl.gradient`."""
    params, form = _read("analytic.gradient", params, X, y, keywords)
    coef, intercept = params.unravel(form.gradient())
    return Params(coef, intercept[()])


def hessian(params: Params, X: Any, y: Any, **keywords: Unpack[LossKeywords]) -> np.ndarray:
    """`X'WX / n + 2 l2 I`, with the arguments of `jl.hessian`. W is `diag(p) - pp'` for each row."""
    form = _read("analytic.hessian", params, X, y, keywords)[1]
    check_hessian("analytic.hessian", form.size, "For products with it, use jax.jvp of jl.gradient.")
    return form.hessian()


def _read(verb: str, params: Params, X: Any, y: Any, keywords: LossKeywords) -> tuple[Params, ClosedForm]:
    refuse_unknown(verb, keywords, LossKeywords.__annotations__)
    refuse_traced(verb, params, X, y, keywords)
    if keywords.get("row_loss") is not None or keywords.get("penalty") is not None:
        raise ValueError("There is no closed form for row_loss or penalty. Use jl.gradient and jl.hessian.")
    params, task, _ = read_point(params, on_host(X), y, keywords)
    return params, ClosedForm(task, params.ravel())
