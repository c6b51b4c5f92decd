"""Choosing, by the shape of a host task, the space in which to solve it."""

import numpy as np

from jaxlogreg._design import matrix
from jaxlogreg._solvers import row_space, schedule, working_sets
from jaxlogreg._solvers.host import Driver
from jaxlogreg._solvers.occupied import without_empty_columns
from jaxlogreg._solvers.plan import stages_for
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._solvers.start import starting_points
from jaxlogreg._solvers.twins import TwinsDriver
from jaxlogreg._task import Settings, Solution, Task


def solve_by_shape(
    task: Task, tol: float, settings: Settings, progress: Progress, detect: bool = True
) -> Solution:
    """`detect` says whether signs of separation end a member."""

    def driver_for(task: Task, together: int) -> Driver:
        return TwinsDriver(task, tol, settings, progress, detect, together)

    def solve_whole(task: Task) -> Solution:
        if len(task.lane) == 1:
            driver, only = driver_for(task, 1), np.zeros(1, int)
            driver.begin(only, starting_points(task, only, task.null_start()[0]))
            return driver.complete()
        waves = schedule.Waves(task, stages_for(task, settings)[0].most_members)
        driver = driver_for(task, waves.together)
        for index, start in waves.with_starts(driver.solution.theta):
            driver.begin(index, start)
        return driver.complete()

    def solve_occupied(task: Task) -> Solution:
        if working_sets.suits(task):
            return working_sets.solve(task, driver_for)
        return row_space.solve(task, solve_whole) if row_space.suits(task) else solve_whole(task)

    # A caller's penalty is a function of all the coefficients, so it needs them all.
    if not matrix.is_in_memory(task.X) or task.model.penalty is not None:
        return solve_whole(task)
    return without_empty_columns(task, solve_occupied)
