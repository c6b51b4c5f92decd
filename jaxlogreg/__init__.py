"""Logistic regression as pure, JIT-compiled JAX functions."""

import importlib
from typing import Any

from jaxlogreg import analytic
from jaxlogreg._boundary.errors import ConvergenceWarning, SeparationError
from jaxlogreg._design.chunks import Chunks
from jaxlogreg._model.params import Params
from jaxlogreg._results.fit import Fit
from jaxlogreg._saving import load, save
from jaxlogreg._task import Status
from jaxlogreg._verbs.bootstrap import bootstrap
from jaxlogreg._verbs.check_gradients import check_gradients
from jaxlogreg._verbs.cross_validate import cross_validate
from jaxlogreg._verbs.fit import fit, sweep
from jaxlogreg._verbs.infer import infer
from jaxlogreg._verbs.posterior import laplace, sample
from jaxlogreg._verbs.pure import gradient, hessian, logit, loss, sigmoid
from jaxlogreg._verbs.shard import shard
from jaxlogreg._verbs.threshold import choose_threshold
from jaxlogreg._verbs.tune import tune

__all__ = [
    "Chunks",
    "ConvergenceWarning",
    "Fit",
    "Params",
    "SeparationError",
    "Status",
    "analytic",
    "bootstrap",
    "check_gradients",
    "choose_threshold",
    "cross_validate",
    "fit",
    "gradient",
    "hessian",
    "infer",
    "laplace",
    "load",
    "logit",
    "loss",
    "sample",
    "save",
    "shard",
    "sigmoid",
    "sweep",
    "tune",
]


def __getattr__(name: str) -> Any:
    """What would slow the import down: the version, and the modules behind extras."""
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name in ("plot", "sklearn"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
