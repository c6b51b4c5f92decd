"""A JAX call's solve as a function that JAX can transform. The solver itself is never differentiated."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxlogreg._arrays import Array, is_traced, where_members
from jaxlogreg._model.closures import closes_over_tracers, hoisted
from jaxlogreg._solvers.implicit import Inputs, Rebuild, as_function_of, task_of
from jaxlogreg._solvers.plan import stages_for
from jaxlogreg._solvers.second_look import with_second_look, with_traced_look
from jaxlogreg._solvers.traced import solve_traced
from jaxlogreg._solvers.validity import is_valid, made_valid
from jaxlogreg._solvers.workspace import Workspace, lay_out
from jaxlogreg._task import Settings, Solution, Status, Task


def solve_differentiably(
    task: Task, tol: Array, settings: Settings, solver: Callable | None = None, extra: tuple = ()
) -> Solution:
    """The named solvers, or `solver(task, tol, settings, *extra)`, with invalid members set aside and
    implicit derivatives."""
    rebuild, closed_over, d = None, None, task.X.shape[1]
    if closes_over_tracers(task.model, d):
        rebuild, closed_over = hoisted(task.model, d, task.weight.dtype)
    inputs = (task, closed_over)
    if not is_traced(inputs):
        return with_second_look(task, tol, settings, _solve(inputs, tol, extra, settings, solver, rebuild)[0])
    # As programs of their own, one compiled solver serves a fit and every derivative of it.
    fixed = jax.lax.stop_gradient((inputs, tol, extra))
    solution, workspace = _solve(*fixed, settings, solver, rebuild)
    solution = with_traced_look(fixed[0][0], settings, solution)
    # Damped Newton ends on an exact step, which leaves nothing to sharpen.
    sharp = solver is None and stages_for(task, settings)[0].method.exact
    found, converged = (solution.theta, solution.objective), solution.status == Status.CONVERGED.value
    theta, objective = as_function_of(rebuild, sharp, inputs, found, converged, workspace)
    return solution._replace(theta=theta, objective=objective)


@functools.partial(jax.jit, static_argnames=("settings", "solver", "rebuild"))
def _solve(
    inputs: Inputs, tol: Array, extra: tuple, settings: Settings, solver: Callable | None, rebuild: Rebuild
) -> tuple[Solution, Workspace | None]:
    # Without the barrier, XLA would check a captured X and y while it compiles, slowly.
    task, closed_over = jax.lax.optimization_barrier(inputs)
    valid, task = is_valid(task), task_of(rebuild, (made_valid(task), closed_over))
    if solver is None:
        workspace = lay_out(task, settings)
        solution = solve_traced(task, tol, settings, workspace)
    else:
        solution, workspace = solver(task, tol, settings, *extra), None
    status = jnp.where(valid, solution.status, Status.INVALID.value)
    theta, objective, trail = jax.tree.map(
        lambda leaf: where_members(status == Status.INVALID.value, jnp.nan, leaf),
        (solution.theta, solution.objective, solution.trail),
    )
    steps = jnp.where(valid, solution.steps, 0)
    return Solution(theta, objective, status, steps, trail, solution.singular), workspace
