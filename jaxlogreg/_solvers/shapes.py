"""Choosing, by the shape of a host task, the space in which to solve it."""

from jaxlogreg._solvers.host import Driver
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._task import Settings, Solution, Task


def solve_by_shape(
    task: Task, tol: float, settings: Settings, progress: Progress, detect: bool = True
) -> Solution:
    """`detect` says whether signs of separation end a member."""
    driver = Driver(task, tol, settings, progress, detect)
    driver.solve_all(task.null_start()[0])
    return driver.solution
