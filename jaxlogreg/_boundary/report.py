"""Turning the statuses of a host call into warnings and errors."""

import warnings

import numpy as np

from jaxlogreg._arrays import Array
from jaxlogreg._boundary.errors import ConvergenceWarning, SeparationError
from jaxlogreg._boundary.problem import Problem
from jaxlogreg._model.params import Params
from jaxlogreg._task import Status

_REMEDIES = {
    Status.MAX_STEPS: "ran out of steps (raise max_steps)",
    Status.STALLED: "could not get within tol at this precision (raise tol or l2)",
    Status.SEPARATED: "had no finite optimum (add l2)",
    Status.INVALID: "had no finite objective at the start (check init, row_loss and penalty)",
}


def describe_failures(status: Array) -> str:
    status = np.asarray(status)
    counts = {remedy: int((status == kind).sum()) for kind, remedy in _REMEDIES.items()}
    if status.ndim == 0:
        return f"The fit {_REMEDIES[Status(int(status))]}."
    parts = ", and ".join(f"{count:,} {remedy}" for remedy, count in counts.items() if count)
    return f"Of {status.size:,} fits, {parts}."


def warn_of_failures(status: Array) -> None:
    """To be called by a public verb, so that the warning points at its caller."""
    if np.any(status):
        warnings.warn(describe_failures(status), ConvergenceWarning, stacklevel=3)


def raise_if_separated(problem: Problem, l1: Array, l2: Array, params: Params, status: Array) -> None:
    """For a single fit."""
    if status == Status.SEPARATED:
        raise SeparationError(
            "The classes are separated, so no finite optimum exists. Add l2, or firth=True."
        )
