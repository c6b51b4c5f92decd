"""Choosing, by the shape of a host task, the space in which to solve it."""

import functools

import numpy as np

from jaxlogreg._solvers import row_space, schedule, working_sets
from jaxlogreg._solvers.apartness import apartness
from jaxlogreg._solvers.host import Driver, Request
from jaxlogreg._solvers.occupied import without_empty_columns
from jaxlogreg._solvers.plan import stages_for
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._solvers.start import starting_points
from jaxlogreg._solvers.state import Trust
from jaxlogreg._task import Settings, Solution, Task

# Below this, the `tol` that would make up for it is finer than a line search resolves.
_LEAST_APARTNESS = 1e-3


def solve_by_shape(
    task: Task, tol: float, settings: Settings, progress: Progress, detect: bool = True
) -> Solution:
    """`detect` says whether signs of separation end a member."""
    solve = functools.partial(_solve_and_check, Request(tol, settings, progress, detect))
    return without_empty_columns(task, solve) if task.has_plain_columns else solve(task)


def _solve_and_check(request: Request, task: Task) -> Solution:
    """Where columns are close, go on to a `tol` that makes up for it, or else to rounding."""
    solution, doubted, allowed_for = _solve(request, task), np.arange(len(task.lane)), 1.0
    while allowed_for and solution.at_stake is not None:
        found = apartness(task.select(doubted), solution.at_stake[doubted])
        if not len(doubted := doubted[found < allowed_for]):
            break
        allowed_for = found.min() / 4 if found.min() > _LEAST_APARTNESS else 0
        spent = solution.steps[doubted]
        wary = request._replace(
            tol=request.tol * (allowed_for or 1),
            settings=request.settings.after(spent),
            trust=Trust.IF_FENCED if allowed_for else Trust.IF_ROUNDING,
        )
        again = _solve(wary, task.select(doubted, solution.theta[doubted]))
        solution.write(doubted, again._replace(steps=spent + again.steps))
    return solution._replace(at_stake=None)


def _solve(request: Request, task: Task) -> Solution:
    solve_whole = functools.partial(_solve_whole, request)
    if not task.has_plain_columns:
        return solve_whole(task)
    if working_sets.suits(task):
        return working_sets.solve(task, functools.partial(Driver, request))
    return row_space.solve(task, solve_whole) if row_space.suits(task) else solve_whole(task)


def _solve_whole(request: Request, task: Task) -> Solution:
    if len(task.lane) == 1:
        driver, only = Driver(request, task, 1), np.zeros(1, int)
        driver.begin(only, starting_points(task, only, task.null_start()[0]))
        return driver.complete()
    waves = schedule.Waves(task, stages_for(task, request.settings)[0].most_members)
    driver = Driver(request, task, waves.together)
    for index, start in waves.with_starts(driver.solution.theta):
        driver.begin(index, start)
    return driver.complete()
