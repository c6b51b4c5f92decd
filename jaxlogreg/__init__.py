"""Logistic regression as pure, JIT-compiled JAX functions."""

from jaxlogreg import analytic
from jaxlogreg._boundary.errors import ConvergenceWarning, SeparationError
from jaxlogreg._model.params import Params
from jaxlogreg._results.fit import Fit
from jaxlogreg._task import Status
from jaxlogreg._verbs.bootstrap import bootstrap
from jaxlogreg._verbs.cross_validate import cross_validate
from jaxlogreg._verbs.fit import fit, sweep
from jaxlogreg._verbs.pure import gradient, hessian, logit, loss, sigmoid

__all__ = [
    "ConvergenceWarning",
    "Fit",
    "Params",
    "SeparationError",
    "Status",
    "analytic",
    "bootstrap",
    "cross_validate",
    "fit",
    "gradient",
    "hessian",
    "logit",
    "loss",
    "sigmoid",
    "sweep",
]
