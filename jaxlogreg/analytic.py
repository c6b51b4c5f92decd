"""The gradient and Hessian in closed form, in NumPy: a second copy on purpose, to check autodiff against."""

from typing import Any, Unpack

import numpy as np
import scipy.sparse
import scipy.special

from jaxlogreg._boundary.checks import refuse_traced
from jaxlogreg._boundary.point import LossKeywords, read_point
from jaxlogreg._design.matrix import on_host
from jaxlogreg._model.params import Params

__all__ = ["gradient", "hessian"]


class _Terms:
    """The arguments in float64, with the coefficients as `(d, C)` and the probabilities as `(n, C)`."""

    def __init__(self, params: Params, X: Any, y: Any, keywords: LossKeywords) -> None:
        refuse_traced("analytic", params, X, y, keywords)
        if keywords.get("row_loss") is not None or keywords.get("penalty") is not None:
            raise ValueError(
                "There is no closed form for row_loss or penalty. Use jl.gradient and jl.hessian."
            )
        self.params, task, _ = read_point(params, on_host(X), y, keywords)
        self.X, self.weight, y = task.X.astype(np.float64, copy=False), task.weight.T, task.y.T
        self.ridge, self.lasso = task.ridge().T, task.lasso().T
        self.coef = self.params.coef.reshape(task.X.shape[1], self.params.intercept.size)
        logits = self.X @ self.coef + self.params.intercept + (0 if task.offset is None else task.offset.T)
        # `rest` is 1 - p, found without the subtraction that would round it to 0.
        if self.params.coef.ndim == 1:
            self.p, self.rest, self.target = scipy.special.expit(logits), scipy.special.expit(-logits), y
        else:
            self.p, self.target = scipy.special.softmax(logits, 1), 1.0 * (y == np.arange(logits.shape[1]))
            self.rest = self.p @ (1 - np.eye(logits.shape[1]))


def gradient(params: Params, X: Any, y: Any, **keywords: Unpack[LossKeywords]) -> Params:
    """`X'(p - y) / n + 2 l2 coef + l1 sign(coef)`, with the arguments of `jl.gradient`."""
    terms = _Terms(params, X, y, keywords)
    residual = terms.weight * ((1 - terms.target) * terms.p - terms.target * terms.rest)
    coef = terms.X.T @ residual + 2 * terms.ridge * terms.coef + terms.lasso * np.sign(terms.coef)
    return Params(
        coef.reshape(terms.params.coef.shape), residual.sum(0).reshape(terms.params.intercept.shape)[()]
    )


def hessian(params: Params, X: Any, y: Any, **keywords: Unpack[LossKeywords]) -> np.ndarray:
    """`X'WX / n + 2 l2 I`, with the arguments of `jl.hessian`. W is `diag(p) - pp'` for each row."""
    terms = _Terms(params, X, y, keywords)
    (d, C), ones, sparse = terms.coef.shape, np.ones_like(terms.weight), scipy.sparse.issparse(terms.X)
    design = scipy.sparse.hstack([terms.X, ones], "csr") if sparse else np.hstack([terms.X, ones])
    result = np.zeros((d + 1, C, d + 1, C))
    for j, k in zip(*np.triu_indices(C), strict=True):
        curvature = terms.p[:, [j]] * (terms.rest[:, [j]] if j == k else -terms.p[:, [k]])
        block = design.T @ (design * (terms.weight * curvature))
        result[:, j, :, k] = result[:, k, :, j] = block.toarray() if sparse else block
    return result.reshape((d + 1) * C, -1) + np.diag(np.repeat(np.append(2 * terms.ridge, 0), C))
