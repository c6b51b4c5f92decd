"""The way into the solvers."""

import functools

import jax

from jaxlogreg._arrays import Array
from jaxlogreg._blas import quiet_blas, quiet_blas_for
from jaxlogreg._design import device
from jaxlogreg._design.matrix import entry_count, is_in_memory
from jaxlogreg._design.mesh import with_automatic_axes
from jaxlogreg._solvers.differentiable import solve_differentiably
from jaxlogreg._solvers.history import solve_recorded
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._solvers.safeguards import solve_safely
from jaxlogreg._solvers.streaming import solve_streamed
from jaxlogreg._task import Settings, Solution, Task
lazy from jaxlogreg._solvers.supplied import solve_supplied, solve_supplied_traced


def solve(
    task: Task, tol: Array, settings: Settings, progress: Progress, host: bool, key: Array = None
) -> Solution:
    """Every member's solution: in NumPy from a task of NumPy or SciPy arrays if `host`, else in JAX.

    `key` shuffles minibatches.
    """
    chosen = functools.partial(_solve, tol=tol, settings=settings, host=host, key=key)
    if not is_in_memory(task.X):
        return solve_streamed(chosen, task, settings, progress)
    return with_automatic_axes(lambda task: chosen(task, progress), task.X)(task)


def _solve(
    task: Task, progress: Progress, tol: Array, settings: Settings, host: bool, key: Array
) -> Solution:
    if not isinstance(settings.solver, str):
        if host:
            try:
                return solve_supplied(task, float(tol), settings, key, progress)
            except jax.errors.UnexpectedTracerError as error:
                raise ValueError(
                    "solver holds a traced value, such as its learning rate. Pass X as a jax.Array, "
                    "to make this a JAX call."
                ) from error
        return solve_differentiably(task, tol, settings, solve_supplied_traced, (key,))
    if not host:
        return solve_differentiably(task, tol, settings)
    if settings.history:
        return solve_recorded(task, float(tol), settings)
    # With few rows, the solvers work on about as few columns.
    entries = min(entry_count(task.X), task.X.shape[0] ** 2) * task.model.likelihood.outputs * len(task.lane)
    # A working set's products are small, and come between the solver's rounds.
    quiet = quiet_blas() if task.model.has_lasso else quiet_blas_for(task.X)
    # A caller's function may hold arrays on the accelerator.
    with quiet, device.suited_to(entries, is_pinned=task.model.is_custom):
        return solve_safely(task, float(tol), settings, progress)
