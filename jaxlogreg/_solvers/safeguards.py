"""The second look that a host call gives to members whose first verdict may mislead."""

from jaxlogreg._solvers.progress import Progress
from jaxlogreg._solvers.shapes import solve_by_shape
from jaxlogreg._solvers.start import finish
from jaxlogreg._task import Settings, Solution, Task


def solve_safely(task: Task, tol: float, settings: Settings, progress: Progress) -> Solution:
    return finish(task, solve_by_shape(task, tol, settings, progress), task.null_start()[1])
