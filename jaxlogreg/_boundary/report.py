"""Turning the statuses of a host call into warnings and errors."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlogreg._arrays import Array, numerics
from jaxlogreg._boundary.batch import task_for
from jaxlogreg._boundary.checks import listed
from jaxlogreg._boundary.errors import ConvergenceWarning, SeparationError
from jaxlogreg._boundary.problem import Problem
from jaxlogreg._model.params import Params
from jaxlogreg._solvers.separation import causes
from jaxlogreg._task import Status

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
    if status.any():
        warnings.warn(describe_failures(status), ConvergenceWarning, stacklevel=3)


def raise_if_separated(
    problem: Problem, l1: Array, l2: Array, params: Params, status: Array, remedy: str | None = None
) -> None:
    """For a single fit. `remedy` is a sentence, for a verb whose remedies are not those of `fit`."""
    if status != Status.SEPARATED.value:
        return
    with numerics(host=True):
        task, _ = task_for(problem, l1, l2)
    likelihood = problem.model.likelihood
    absent = np.flatnonzero(likelihood.class_totals(task.y, task.weight)[0] <= 0)
    if len(absent) and problem.model.fit_intercept:
        raise SeparationError(
            f"No row with a positive weight has the {_listed('label', problem.schema.labels.values, absent)}"
            ", so no finite intercept fits. Leave such a label out of y and classes=, or give it some weight."
            + (f" {remedy}" if remedy else "")
        )
    columns, alone = causes(task, likelihood.pack(params))
    raise SeparationError(
        f"The classes are separated by {_cause(problem, columns, alone)}: some rows can be predicted "
        "perfectly, so coefficients grow without bound and no finite optimum exists. "
        + (remedy or _remedy(bool(l1 or l2), len(columns)))
    )


def _cause(problem: Problem, columns: Array, alone: bool) -> str:
    if not len(columns):
        return "a combination of the unpenalized columns of X"
    how = "" if len(columns) == 1 else ", each on its own" if alone else ", taken together"
    return (
        f"{_listed('column', problem.schema.feature_names or range(problem.X.shape[1]), columns)} of X{how}"
    )


def _remedy(is_penalized: bool, columns: int) -> str:
    penalize = "make every penalty_weight positive" if is_penalized else "add a penalty such as l2=1e-4"
    drop = "" if not columns else ", or drop that column" if columns == 1 else ", or drop those columns"
    return f"To get a fit, {penalize}, or use firth=True{drop}."


def _listed(noun: str, names: Sequence[Any], chosen: Array) -> str:
    return f"{noun}{'s' * (len(chosen) > 1)} {listed([names[index] for index in chosen], 10)}"
