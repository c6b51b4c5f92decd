"""Solving with an optax optimizer that the caller supplies: in rounds on the host, in one loop in JAX."""

import functools
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogreg._arrays import Array, namespace, quick_jit
from jaxlogreg._design.matrix import is_sparse
from jaxlogreg._design.minibatch import compressed
from jaxlogreg._solvers import descent
from jaxlogreg._solvers.curvature import centred
from jaxlogreg._solvers.descent import Course, Plan, Run
from jaxlogreg._solvers.history import history_rows
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._solvers.reference import Reference, reference_from, solve_closely
from jaxlogreg._solvers.separation import free_columns
from jaxlogreg._solvers.unscaled import unscaled
from jaxlogreg._task import Settings, Solution, Status, Task, Trail

_ROUND_SECONDS = 0.25
# The most rows of a history that one round writes.
_ROUND_ROWS = 256


class _Programs(NamedTuple):
    begin: Callable[..., Run]
    advance: Callable[..., tuple[Run, Trail]]


@functools.lru_cache(16)
def _programs(plan: Plan) -> _Programs:
    """Each optimizer object has its own. As static arguments, those of a loop would all be kept alive."""
    return _Programs(
        quick_jit()(functools.partial(descent.begin, plan)),
        quick_jit("rows")(functools.partial(descent.advance, plan)),
    )


def solve_supplied_traced(task: Task, tol: Array, settings: Settings, key: Array) -> Solution:
    plan, rows, max_steps = _plan(task, settings), history_rows(task.X.shape[0], settings), settings.max_steps
    # Without the barrier, XLA would spend minutes folding a captured X into constants.
    task = jax.lax.optimization_barrier(task)
    course = _course(plan, task, tol, _first_reference(task, tol, False), max_steps, key, False)
    first = descent.begin(plan, course, _starts(task))
    run, trail = descent.advance(plan, max(rows - 1, 0), course, first, max_steps)
    return _solution(task, tol, course, run, _joined(first, [trail]) if rows else None, False)


def solve_supplied(task: Task, tol: float, settings: Settings, key: Array, progress: Progress) -> Solution:
    plan, closest = _plan(task, settings), _first_reference(task, tol, True)
    if (closest.status == Status.SEPARATED).all() and not settings.history:
        # There is nothing to converge to, and no record of the attempt is wanted.
        return closest
    course = jax.device_put(_course(plan, task, tol, closest, settings.max_steps, key, True))
    programs, rows = _programs(plan), _ROUND_ROWS * settings.history
    run = first = programs.begin(course, _starts(task))
    trails, checks, running = [], 1, len(task.lane)
    while np.any(run.running):
        began, before = time.monotonic(), int(run.checks)
        run, trail = programs.advance(rows, course, run, min(checks, rows or checks))
        trails.append(Trail(*(np.asarray(part)[:, : int(run.checks) - before] for part in trail)))
        pace = (int(run.checks) - before) / max(time.monotonic() - began, 1e-6)
        checks, stopped = max(int(pace * _ROUND_SECONDS), 1), running - int(np.count_nonzero(run.running))
        running -= stopped
        progress.update(stopped, f"step {np.asarray(run.steps).max():,} of {settings.max_steps:,}")
    first, run = (_without_state(run) for run in (first, run))
    return _solution(task, tol, course, run, _joined(first, trails) if rows else None, True)


def _without_state(run: Run) -> Run:
    """In NumPy, for which an optimizer's state, which may hold random keys, has to go."""
    point = run.point._replace(walker=run.point.walker._replace(state=None))
    return jax.tree.map(np.array, run._replace(point=point))


def _plan(task: Task, settings: Settings) -> Plan:
    return Plan(settings.solver, task.X.shape[0], settings.batch_size)


def _starts(task: Task) -> Array:
    shape = (len(task.lane), task.model.likelihood.outputs, 1 + task.X.shape[1])
    start = np.zeros((), task.weight.dtype) if task.start is None else task.start
    return namespace(task.weight).broadcast_to(start, shape)


def _first_reference(task: Task, tol: Array, host: bool) -> Solution:
    """Only where there may be several minima does it matter that the search starts where the optimizer
    does."""
    return solve_closely(task.replace(start=_starts(task) if task.model.is_custom else None), tol, host)


def _course(
    plan: Plan, task: Task, tol: Array, closest: Solution, max_steps: Array, key: Array, host: bool
) -> Course:
    problem = unscaled(task)
    entries = compressed(task.X) if plan.batch_size and is_sparse(task.X) else None
    return Course(problem, reference_from(task, tol, closest, problem, host), max_steps, key, entries)


def _joined(first: Run, trails: list[Trail]) -> Trail:
    start = Trail(first.point.theta[:, None], first.point.walker.passes[:, None])
    return jax.tree.map(lambda *parts: namespace(*parts).concatenate(parts, 1), start, *trails)


def _solution(task: Task, tol: Array, course: Course, run: Run, trail: Trail | None, host: bool) -> Solution:
    xp, theta, objective = np if host else jnp, run.point.theta, run.point.objective
    reference = Reference(*map(xp.asarray, course.reference))
    if task.model.is_custom:
        # The optimizer may have gone to another minimum than the first reference did.
        nearest = solve_closely(task.replace(start=theta), tol, host)
        reference = reference_from(task, tol, nearest, course.problem, host)
    status = xp.where(run.steps >= xp.asarray(course.max_steps), Status.MAX_STEPS, Status.STALLED)
    proven = reference.accepts(objective) & (reference.status == Status.CONVERGED)
    status = xp.where(proven, Status.CONVERGED, status)
    status = xp.where(reference.status == Status.SEPARATED, Status.SEPARATED, status)
    status = xp.where(xp.isfinite(objective) & (reference.status != Status.INVALID), status, Status.INVALID)
    if task.model.has_gauge:
        free = xp.concatenate([xp.ones((len(theta), 1), bool), free_columns(task)], 1)
        theta = centred(theta, free[:, None])
    return Solution(theta, objective, status.astype("int32"), run.steps, trail, reference.singular)
