"""From a checked problem and its strengths to a `Fit`, with no warning or error about how it ended."""

import contextlib
import dataclasses
import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlogreg._arrays import Array, is_traced, namespace, numerics
from jaxlogreg._boundary import limits
from jaxlogreg._boundary.batch import Layout, layout_of, task_for
from jaxlogreg._boundary.classes import TracedLabels
from jaxlogreg._boundary.fusing import jit_for_jax
from jaxlogreg._boundary.problem import Problem
from jaxlogreg._boundary.schema import Schema
from jaxlogreg._boundary.settings import Solving
from jaxlogreg._boundary.solver import refuse_l1
from jaxlogreg._model.likelihood import Likelihood
from jaxlogreg._model.params import Params
from jaxlogreg._results.fit import Fit
from jaxlogreg._results.history import History
from jaxlogreg._solvers.history import history_rows, measure_trail
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._solvers.solve import solve
from jaxlogreg._task import Solution, Task, Trail


def run(problem: Problem, l1: Array, l2: Array, solving: Solving, progress: Progress | None = None) -> Fit:
    """A verb that runs several batches passes one `progress` for them all."""
    members = math.prod(layout_of(problem, l1, l2).shape)
    _check_request(problem, l1, members, solving)
    bar = Progress(members, solving.progress) if progress is None else contextlib.nullcontext(progress)
    with bar as progress, numerics(problem.host):
        task, layout = task_for(problem, l1, l2, solving.start)
        if problem.host and solving.reported is not None:
            task = task.replace(reported=layout.flatten(solving.reported))
        solution = solve(task, solving.tol, solving.settings, progress, problem.host, solving.key)
        return fit_of(problem, task, layout, solution)


def fit_of(problem: Problem, task: Task, layout: Layout, solution: Solution) -> Fit:
    history = None if solution.trail is None else _history(problem, task, layout, solution.trail)
    arrays = task.l1, task.l2, problem.penalty_weight, solution._replace(trail=None)
    fields = _fields(problem.schema.likelihood, layout, *arrays)
    return Fit(**fields, history=history, _schema=_schema(problem, layout))


@jit_for_jax("likelihood", "layout")
def _fields(
    likelihood: Likelihood, layout: Layout, l1: Array, l2: Array, penalty_weight: Array, solution: Solution
) -> dict[str, Any]:
    """The arrays of a `Fit`. Those that may be the caller's own are copied."""
    theta, restore = layout.restore(solution.theta), layout.restore
    coef, intercept = likelihood.unpack(theta)
    return {
        "params": Params(coef, intercept[()]),
        "objective": restore(solution.objective),
        "l1": restore(l1.copy()),
        "l2": restore(l2.copy()),
        "penalty_weight": namespace(theta).full(
            layout.shape + penalty_weight.shape, penalty_weight, theta.dtype
        ),
        "status": restore(solution.status),
        "steps": restore(solution.steps),
    }


def _schema(problem: Problem, layout: Layout) -> Schema:
    """Like any array of a fit, what is known of traced labels leads with the batch's axes."""
    labels = problem.schema.labels
    if not isinstance(labels, TracedLabels):
        return problem.schema
    signed = jnp.broadcast_to(labels.signed.reshape(problem.y.shape[:-1]), layout.shape)
    return dataclasses.replace(problem.schema, labels=TracedLabels(signed))


def _history(problem: Problem, task: Task, layout: Layout, trail: Trail) -> History:
    if problem.host:
        rows = max(np.isfinite(trail.passes).sum(1).max(), 1)
        trail = Trail(*(part[:, :rows] for part in trail))
    objective, grad_norm = map(layout.restore, measure_trail(task, trail, problem.host))
    params = problem.model.likelihood.unpack(layout.restore(trail.theta))
    return History(objective, grad_norm, params, layout.restore(trail.passes))


def _check_request(problem: Problem, l1: Array, members: int, solving: Solving) -> None:
    """Refuse what the solver cannot do, and what would not fit in memory."""
    (n, d), outputs, settings = problem.X.shape, problem.model.likelihood.outputs, solving.settings
    limits.check_fits(members, outputs, d)
    limits.check_size(
        "The labels and weights", (math.prod(problem.lane_shape), n), "Pass fewer of them in one call."
    )
    if settings.solver != "auto" and (is_traced(l1) or l1.any()):
        refuse_l1(settings.solver)
    if settings.solver == "newton":
        limits.check_hessian('solver="newton"', outputs * (1 + d), 'Use solver="auto", which needs none.')
    if settings.history:
        shape = members, history_rows(n, settings), outputs * (1 + d)
        limits.check_size("The history", shape, "Lower max_steps, or leave history out.")
