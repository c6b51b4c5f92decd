"""The minimum as the automatic solver finds it, by which the points of other methods are judged.

A first-order method cannot tell how far it has to go: on badly scaled columns its gradient is tiny long
before its gap is. This costs about as much as a few dozen of its steps, and it shows separation too.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxlogreg._arrays import Array, namespace
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._solvers.safeguards import solve_safely
from jaxlogreg._solvers.traced import solve_traced
from jaxlogreg._solvers.unscaled import Unscaled, measure
from jaxlogreg._task import Settings, Solution, Task

# Separation shows only once a solve has gone about this far.
_LOOSEST = 1e-4


class Reference(NamedTuple):
    status: Int[Array, " members"]
    # The objectives that are within `tol` of the minimum lie between these.
    low: Float[Array, " members"]
    high: Float[Array, " members"]
    singular: Bool[Array, " members"]

    def accepts(self, objective: Array) -> Array:
        return (self.low <= objective) & (objective <= self.high)


def solve_closely(task: Task, tol: Array, host: bool) -> Solution:
    slack = _slack(task, tol)
    if host:
        return solve_safely(task, float(slack), Settings(), Progress(len(task.lane), False))
    return solve_traced(task, slack, Settings())


def reference_from(task: Task, tol: Array, solution: Solution, problem: Unscaled, host: bool) -> Reference:
    # A host solve may have summed its objective in float32; a traced one had better coordinates than these.
    minimum = measure(problem, solution.theta)[0] if host else solution.objective
    xp = np if host else jnp
    minimum, spare = xp.asarray(minimum), tol - _slack(task, tol)
    allowed = xp.where(spare > 0, spare * abs(minimum), -xp.inf).astype(minimum.dtype)
    # A caller's functions need not be convex, and then a lower point need not be stationary.
    low = minimum - allowed if task.model.is_custom else xp.full_like(minimum, -xp.inf)
    return Reference(solution.status, low, minimum + allowed, solution.singular)


def _slack(task: Task, tol: Array) -> Array:
    """The part of `tol` that is left to the reference. It is all of a `tol` too small to be shown."""
    xp, least = namespace(tol), 2 * float(jnp.finfo(task.weight.dtype).eps)
    return xp.where(tol > least, xp.clip(tol / 10, least, _LOOSEST), _LOOSEST)
