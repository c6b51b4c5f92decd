"""The host's tests for separation, for a JAX call. The solver's own signs can mislead, most of all in
float32."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from jaxlogreg._arrays import Array, is_traced, numerics, only_if, pick
from jaxlogreg._design import device, matrix
from jaxlogreg._objective import host_values
from jaxlogreg._solvers import separation
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._solvers.safeguards import has_light_rows, solve_safely, unproven
from jaxlogreg._solvers.separation import Flags
from jaxlogreg._task import Settings, Solution, Status, Task

# A program sets room aside for the X that it may gather from several devices.
_MOST_GATHERED_ENTRIES = 1 << 28


def with_second_look(task: Task, tol: Array, settings: Settings, solution: Solution) -> Solution:
    """For values that are at hand."""
    if is_traced(solution) or not matrix.values(task.X).is_fully_addressable:
        return with_traced_look(task, settings, solution)
    if not task.model.can_separate:
        return solution
    with numerics(host=True):
        task, seen = _apart_from_x(np.asarray, task), jax.tree.map(np.array, solution)
        doubted = _doubted(task, settings, seen)
        if not doubted.any():
            return solution
        task = task.replace(X=matrix.on_host(task.X))
        refuted = _correct_status(task, seen.theta, seen.status, doubted)
        # A history or a caller's optimizer has to show its own steps.
        if len(refuted) and isinstance(settings.solver, str) and not settings.history:
            seen.write(refuted, _solved_on_host(task.select(refuted), float(tol), settings))
    return jax.tree.map(
        lambda new, old: jax.device_put(new, old.sharding if old.committed else None), seen, solution
    )


def with_traced_look(task: Task, settings: Settings, solution: Solution) -> Solution:
    if not task.model.can_separate:
        return solution
    return solution._replace(status=_traced_status(task, settings, solution._replace(trail=None)))


@functools.partial(jax.jit, static_argnames="settings")
def _traced_status(task: Task, settings: Settings, solution: Solution) -> Array:
    def on_host(task: Task, theta: Array, status: Array, doubted: Array) -> Array:
        task = _apart_from_x(np.asarray, task).replace(X=matrix.on_host(task.X))
        status = np.array(status)
        _correct_status(task, np.asarray(theta), status, np.asarray(doubted))
        return status

    X, status, doubted = matrix.values(task.X), solution.status, _doubted(task, settings, solution)
    # A program that may call the host cannot be cached on disk, so traced strengths do without.
    if not (task.model.is_surely_free and device.has_cpu()):
        return _stalled(task, status, doubted & has_light_rows(task))
    if jax.typeof(X).sharding.mesh.size > 1 and X.size > _MOST_GATHERED_ENTRIES:
        return _stalled(task, status, doubted)
    return only_if(
        doubted.any(),
        lambda status: jax.pure_callback(
            on_host, status, task, solution.theta, status, doubted, vmap_method="sequential"
        ),
        status,
    )


def _doubted(task: Task, settings: Settings, solution: Solution) -> Flags:
    """The few rows that a direction separates can be lost in a singular Hessian, or missed by its sample."""
    doubted = unproven(task, settings, solution.status) | solution.singular
    return doubted & (solution.status != Status.INVALID.value) & separation.free_columns(task).any(1)


def _stalled(task: Task, status: Array, untested: Flags) -> Array:
    """Withdraw the verdicts that the solver's signs alone cannot give."""
    lacks_class = pick(task.null_start()[1], task.lane)
    return jnp.where(
        untested & ~lacks_class & (status != Status.MAX_STEPS.value), Status.STALLED.value, status
    )


def _apart_from_x(function: Callable[[Array], Array], task: Task) -> Task:
    return jax.tree.map(function, task.replace(X=None)).replace(X=task.X)


def _correct_status(task: Task, theta: Array, status: Array, doubted: Flags) -> Int[Array, " refuted"]:
    """Write the exact verdicts into `status`, and return the members that were wrongly suspected."""
    suspected = status == Status.SEPARATED
    separated = pick(task.null_start()[1], task.lane) & doubted
    separated |= separation.by_one_column(task, doubted & ~separated)
    found, undecided = separation.by_any_direction(task, doubted & ~separated, theta.astype(float))
    separated |= found
    refuted = np.flatnonzero(suspected & ~separated)
    status[undecided & (status == Status.CONVERGED)] = Status.STALLED
    status[separated], status[refuted] = Status.SEPARATED, Status.STALLED
    return refuted


def _solved_on_host(task: Task, tol: float, settings: Settings) -> Solution:
    """Half of `tol` is left for rounding the solution to the task's precision."""
    dtype = task.weight.dtype
    task = _apart_from_x(lambda leaf: leaf.astype(float) if leaf.dtype == dtype else leaf, task)
    closest = solve_safely(task, tol / 2, settings, Progress(len(task.lane), False))
    theta = closest.theta.astype(dtype).astype(float)
    objective = host_values(task, np.arange(len(theta)), theta)
    is_blurred = (closest.status == Status.CONVERGED) & (objective > closest.objective * (1 + tol / 2))
    return Solution(theta, objective, np.where(is_blurred, Status.STALLED, closest.status), closest.steps)
