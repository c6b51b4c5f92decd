"""Turning the statuses of a host call into warnings and errors."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlogreg._arrays import Array, numerics
from jaxlogreg._boundary.batch import task_for
from jaxlogreg._boundary.errors import ConvergenceWarning, SeparationError
from jaxlogreg._boundary.problem import Problem
from jaxlogreg._model.params import Params
from jaxlogreg._solvers.separation import causes
from jaxlogreg._task import Status

_MOST_NAMES = 10
_REMEDIES = {
    Status.MAX_STEPS: "ran out of steps (raise max_steps)",
    Status.STALLED: "could not get within tol at this precision (raise tol or l2)",
    Status.SEPARATED: "had no finite optimum (add l2, or leave out any class that has no weight)",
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
    if status != Status.SEPARATED:
        return
    with numerics(host=True):
        task, _ = task_for(problem, l1, l2)
    likelihood = problem.model.likelihood
    absent = np.flatnonzero(likelihood.class_totals(task.y, task.weight)[0] <= 0)
    if len(absent) and problem.model.fit_intercept:
        raise SeparationError(
            f"No row with a positive weight has the {_listed('label', problem.schema.labels.values, absent)}"
            ", so no finite intercept fits. Leave such a label out of y and classes=, or give it some weight."
        )
    names = problem.schema.feature_names or range(problem.X.shape[1])
    columns, alone = causes(task, likelihood.pack(params))
    cause = "a combination of the unpenalized columns of X"
    if len(columns):
        cause = f"{_listed('column', names, columns)} of X"
        cause += "" if len(columns) == 1 else ", each on its own" if alone else ", taken together"
    remedies = ["add a penalty such as l2=1e-4" if not (l1 or l2) else "make every penalty_weight positive"]
    remedies += ["use firth=True"]
    remedies += [f"drop {'that column' if len(columns) == 1 else 'those columns'}"] * (len(columns) > 0)
    raise SeparationError(
        f"The classes are separated by {cause}: some rows can be predicted perfectly, so coefficients grow "
        f"without bound and no finite optimum exists. To get a fit, {', or '.join(remedies)}."
    )


def _listed(noun: str, names: Sequence[Any], chosen: Array) -> str:
    shown = ", ".join(repr(names[index]) for index in chosen[:_MOST_NAMES])
    rest = f" and {len(chosen) - _MOST_NAMES:,} more" if len(chosen) > _MOST_NAMES else ""
    return f"{noun}{'s' * (len(chosen) > 1)} {shown}{rest}"
