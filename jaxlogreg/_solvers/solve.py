"""The way into the solvers."""

from jaxlogreg._arrays import Array
from jaxlogreg._solvers.differentiable import solve_differentiably
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._solvers.safeguards import solve_safely
from jaxlogreg._task import Settings, Solution, Task


def solve(task: Task, tol: Array, settings: Settings, progress: Progress, host: bool) -> Solution:
    """Every member's solution: in NumPy from a task of NumPy or SciPy arrays if `host`, else in JAX."""
    if host:
        return solve_safely(task, float(tol), settings, progress)
    return solve_differentiably(task, tol, settings)
