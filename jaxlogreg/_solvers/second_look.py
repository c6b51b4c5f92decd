"""The host's exact test for separation, for a JAX call. The solver's own signs can mislead, most of all in
float32. An X on several devices is not gathered for it."""

import functools
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Int

from jaxlogreg._arrays import Array, is_traced, numerics, only_if, pick
from jaxlogreg._design import device, matrix
from jaxlogreg._objective import host_values
from jaxlogreg._solvers import separation
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._solvers.safeguards import solve_safely, unproven
from jaxlogreg._solvers.separation import Flags
from jaxlogreg._task import Settings, Solution, Status, Task


def with_second_look(task: Task, tol: Array, settings: Settings, solution: Solution) -> Solution:
    """For values that are at hand."""
    if not task.model.can_separate or is_traced(solution) or len(matrix.values(task.X).devices()) > 1:
        return solution
    with numerics(host=True):
        task = _apart_from_x(np.asarray, task)
        doubted = _doubted(task, settings, np.asarray(solution.status))
        if not doubted.any():
            return solution
        task, solution = task.replace(X=matrix.on_host(task.X)), jax.tree.map(np.array, solution)
        refuted = _correct_status(task, solution.theta, solution.status, doubted)
        # A history or a caller's optimizer has to show its own steps.
        if len(refuted) and isinstance(settings.solver, str) and not settings.history:
            solution.write(refuted, _solved_on_host(task.select(refuted), float(tol), settings))
    return jax.device_put(solution)


def with_traced_look(task: Task, settings: Settings, solution: Solution) -> Solution:
    """A program that may call the host cannot be cached on disk, so traced strengths do without."""
    is_whole = jax.typeof(matrix.values(task.X)).sharding.mesh.size <= 1
    if not (task.model.can_separate and task.model.is_surely_free and is_whole and device.has_cpu()):
        return solution
    return solution._replace(status=_traced_status(task, settings, solution.theta, solution.status))


@functools.partial(jax.jit, static_argnames="settings")
def _traced_status(task: Task, settings: Settings, theta: Array, status: Array) -> Array:
    def on_host(task: Task, theta: Array, status: Array, doubted: Array) -> Array:
        task = _apart_from_x(np.asarray, task).replace(X=matrix.on_host(task.X))
        status = np.array(status)
        _correct_status(task, np.asarray(theta), status, np.asarray(doubted))
        return status

    doubted = _doubted(task, settings, status)
    return only_if(
        doubted.any(),
        lambda status: jax.pure_callback(
            on_host, status, task, theta, status, doubted, vmap_method="sequential"
        ),
        status,
    )


def _doubted(task: Task, settings: Settings, status: Array) -> Flags:
    return unproven(task, settings, status) & (status != Status.INVALID.value)


def _apart_from_x(function: Callable[[Array], Array], task: Task) -> Task:
    return jax.tree.map(function, task.replace(X=None)).replace(X=task.X)


def _correct_status(task: Task, theta: Array, status: Array, doubted: Flags) -> Int[Array, " refuted"]:
    """Write the exact verdicts into `status`, and return the members that were wrongly suspected."""
    suspected = status == Status.SEPARATED
    separated = pick(task.null_start()[1], task.lane) & doubted
    separated |= separation.by_one_column(task, doubted & ~separated)
    separated |= separation.by_any_direction(
        task, doubted & ~separated, theta.astype(float), lambda alike: suspected[alike].any()
    )
    refuted = np.flatnonzero(suspected & ~separated)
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
