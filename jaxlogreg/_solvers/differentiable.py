"""A JAX call's solve as a function that JAX can transform."""

from jaxlogreg._arrays import Array
from jaxlogreg._solvers.traced import solve_traced
from jaxlogreg._task import Settings, Solution, Task


def solve_differentiably(task: Task, tol: Array, settings: Settings) -> Solution:
    return solve_traced(task, tol, settings)
