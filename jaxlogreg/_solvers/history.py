"""Recording the steps of a host call's named solver, and reading any trail of steps."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO
from jaxtyping import Float

from jaxlogreg._arrays import Array, bucket, pad_to
from jaxlogreg._design.matrix import is_sparse
from jaxlogreg._design.mesh import with_automatic_axes
from jaxlogreg._solvers.reference import reference_from, solve_closely
from jaxlogreg._solvers.traced import solve_traced
from jaxlogreg._solvers.unscaled import Unscaled, measure, unscaled
from jaxlogreg._task import Settings, Solution, Status, Task, Trail


def history_rows(n: int, settings: Settings) -> int:
    """The most rows that a history can have: the start, then each step, or each epoch of minibatches."""
    period = n // (settings.batch_size or n)
    return (1 + -(-settings.max_steps // period)) * settings.history


def solve_recorded(task: Task, tol: float, settings: Settings) -> Solution:
    """The traced driver in float64, held to the verdict of the host's, which has more safeguards."""
    X = BCOO.from_scipy_sparse(task.X) if is_sparse(task.X) else jnp.asarray(task.X, np.float64)
    solution = jax.tree.map(np.array, solve_traced(task.replace(X=X), tol, settings))
    if not task.model.is_custom:
        _overrule(task, tol, settings, solution)
    rows = solution.steps.max() + 1
    return solution._replace(trail=Trail(*(part[:, :rows].copy() for part in solution.trail)))


def _overrule(task: Task, tol: float, settings: Settings, solution: Solution) -> None:
    """Where the recorded method stopped short by itself, one last step goes to the minimum."""
    assert solution.trail is not None
    closest, problem = solve_closely(task.replace(start=None), tol, True), unscaled(task)
    reference, found = reference_from(task, tol, closest, problem, True), closest.status == Status.CONVERGED
    arrived = reference.accepts(np.asarray(measure(problem, solution.theta)[0]))
    judged = found & (reference.high > -np.inf) & (solution.status != Status.INVALID)
    jumps = np.flatnonzero(judged & ~arrived & (solution.steps < settings.max_steps))
    solution.status[judged] = np.where(arrived, Status.CONVERGED, Status.MAX_STEPS)[judged]
    solution.status[jumps], solution.steps[jumps] = Status.CONVERGED, solution.steps[jumps] + 1
    solution.theta[jumps], solution.objective[jumps] = closest.theta[jumps], closest.objective[jumps]
    (theta, passes), rows = solution.trail, solution.steps[jumps]
    theta[jumps, rows] = closest.theta[jumps]
    passes[jumps, rows] = passes[jumps, rows - 1] + closest.steps[jumps]
    solution.status[closest.status == Status.SEPARATED] = Status.SEPARATED


def measure_trail(task: Task, trail: Trail, host: bool) -> tuple[Array, Array]:
    """The objective and the gradient's length in each row, as `(members, rows)`."""
    if not host:
        return with_automatic_axes(_measure_traced, task.X)(*jax.lax.stop_gradient((task, trail.theta)))
    rows = trail.theta.shape[1]
    padded = pad_to(trail.theta, bucket(rows, 1, 64), 1, np.nan)
    objective, length = (np.array(part)[:, :rows] for part in _measure_rows(unscaled(task), padded))
    return objective, length


@jax.jit
def _measure_traced(task: Task, theta: Array) -> tuple[Array, Array]:
    return _measure_rows(unscaled(jax.lax.optimization_barrier(task)), theta)


@jax.jit
def _measure_rows(problem: Unscaled, theta: Float[Array, "members rows C 1+d"]) -> tuple[Array, Array]:
    def fill(row: Array, table: Array) -> Array:
        return table.at[:, :, row].set(jnp.stack(measure(problem, theta[:, row])))

    used = ~jnp.isnan(theta[:, :, 0, 0])
    table = jnp.full((2, *used.shape), jnp.nan, theta.dtype)
    table = jnp.where(used, jax.lax.fori_loop(0, used.sum(1).max(), fill, table), jnp.nan)
    return table[0], table[1]
