"""The host's exact test for separation, for a JAX call whose values are at hand."""

from collections.abc import Callable

import jax
import numpy as np

from jaxlogreg._arrays import Array, is_traced, numerics, pick
from jaxlogreg._design import matrix
from jaxlogreg._objective import host_values
from jaxlogreg._solvers import separation
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._solvers.safeguards import solve_safely, unproven
from jaxlogreg._task import Settings, Solution, Status, Task


def with_second_look(task: Task, tol: Array, settings: Settings, solution: Solution) -> Solution:
    """The solver's own signs can mislead, most of all in float32. An X on several devices is not gathered."""
    if not task.model.can_separate or is_traced(solution) or len(matrix.values(task.X).devices()) > 1:
        return solution
    with numerics(host=True):
        task, status = _apart_from_x(np.asarray, task), np.asarray(solution.status)
        doubted = unproven(task, settings, status) & (status != Status.INVALID)
        if not doubted.any():
            return solution
        solution = jax.tree.map(np.array, solution)
        _correct(task.replace(X=matrix.on_host(task.X)), float(tol), settings, solution, doubted)
    return jax.device_put(solution)


def _apart_from_x(function: Callable[[Array], Array], task: Task) -> Task:
    return jax.tree.map(function, task.replace(X=None)).replace(X=task.X)


def _correct(task: Task, tol: float, settings: Settings, solution: Solution, doubted: Array) -> None:
    suspected, theta = solution.status == Status.SEPARATED, solution.theta.astype(float)
    separated = pick(task.null_start()[1], task.lane) & doubted
    separated |= separation.by_one_column(task, doubted & ~separated)
    separated |= separation.by_any_direction(task, doubted & ~separated, theta, suspected)
    refuted = np.flatnonzero(suspected & ~separated)
    solution.status[separated], solution.status[refuted] = Status.SEPARATED, Status.STALLED
    # A history or a caller's optimizer has to show its own steps.
    if len(refuted) and isinstance(settings.solver, str) and not settings.history:
        solution.write(refuted, _solved_on_host(task.select(refuted), tol, settings))


def _solved_on_host(task: Task, tol: float, settings: Settings) -> Solution:
    """Half of `tol` is left for rounding the solution to the task's precision."""
    dtype = task.weight.dtype
    task = _apart_from_x(lambda leaf: leaf.astype(float) if leaf.dtype == dtype else leaf, task)
    closest = solve_safely(task, tol / 2, settings, Progress(len(task.lane), False))
    theta = closest.theta.astype(dtype).astype(float)
    objective = host_values(task, np.arange(len(theta)), theta)
    is_blurred = (closest.status == Status.CONVERGED) & (objective > closest.objective * (1 + tol / 2))
    return Solution(theta, objective, np.where(is_blurred, Status.STALLED, closest.status), closest.steps)
