"""The second look that a host call gives to members whose first verdict may mislead."""

import functools
from collections.abc import Callable

import numpy as np

from jaxlogreg._arrays import Array, pick
from jaxlogreg._design.matrix import is_in_memory
from jaxlogreg._solvers import separation
from jaxlogreg._solvers.collinearity import FINEST_TOL, Columns, may_lose_digits
from jaxlogreg._solvers.plan import stages_for
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._solvers.separation import Flags
from jaxlogreg._solvers.shapes import solve_by_shape
from jaxlogreg._solvers.start import finish, starting_points
from jaxlogreg._task import Settings, Solution, Status, Task

_MOST_WHITENINGS = 4


def solve_safely(task: Task, tol: float, settings: Settings, progress: Progress) -> Solution:
    review, undecided = _Review(task, tol, settings, progress), False
    if task.model.can_separate:
        undecided = review.confirm_separation(review.solve_unless_separated())
    else:
        review.solution = solve_by_shape(task, tol, settings, progress)
    if task.model.penalty is None:
        review.untangle_columns()
    status = review.solution.status
    status[undecided & (status == Status.CONVERGED)] = Status.STALLED
    return finish(task, review.solution, review.lacks_class)


def unproven(task: Task, settings: Settings, status: Array) -> Flags:
    """The members that may have no optimum. Only a Newton step that moves no logit far proves one."""
    stages = stages_for(task, settings)
    is_estimated = any(stage.trust and stage.method.curvature != "full" for stage in stages)
    return (status != Status.CONVERGED.value) | is_estimated | has_light_rows(task)


def has_light_rows(task: Task) -> Flags:
    """A row this much lighter than another can be separated, or prevent separation, unnoticed."""
    light = np.finfo(task.weight.dtype).eps ** 0.5 * task.weight.max(1, keepdims=True)
    return pick(((task.weight > 0) & (task.weight < light)).any(1), task.lane)


class _Review:
    solution: Solution

    def __init__(self, task: Task, tol: float, settings: Settings, progress: Progress) -> None:
        self.task, self.tol, self.settings, self.progress = task, tol, settings, progress
        self.null_intercept, self.lacks_class = task.null_start()

    @property
    def singular(self) -> Flags:
        return self.solution.singular

    def solve_unless_separated(self) -> Flags:
        """Solve, and return the members that a missing class or one column is enough to separate."""
        task, count = self.task, len(self.task.lane)
        separated = np.zeros(count, bool) | pick(self.lacks_class, task.lane)
        separated |= separation.by_one_column(task, ~separated & is_in_memory(task.X))
        # Any method but plain Newton takes long to run off to infinity.
        if separated.any() and not stages_for(task, self.settings)[0].method.exact:
            theta = np.array(starting_points(task, np.arange(count), self.null_intercept))
            status, steps = np.full(count, Status.SEPARATED, np.int32), np.zeros(count, np.int32)
            self.solution = Solution(
                theta, np.full(count, np.nan), status, steps, None, np.zeros(count, bool)
            )
            self._resume(~separated, detect=True)
        else:
            self.solution = solve_by_shape(task, self.tol, self.settings, self.progress)
        return separated

    def confirm_separation(self, separated: Flags) -> Flags:
        """Return the members of which neither separation nor overlap could be shown."""
        task, solution = self.task, self.solution
        doubted = unproven(task, self.settings, solution.status)
        doubted |= self._clear_repeats(~doubted & ~separated)
        suspected = solution.status == Status.SEPARATED
        found, undecided = separation.by_any_direction(task, doubted & ~separated, solution.theta)
        separated |= found
        self._resume(suspected & ~separated, detect=False)
        solution.status[separated] = Status.SEPARATED
        return undecided

    def untangle_columns(self) -> None:
        """Solve again, on orthogonal columns, where nearly collinear ones may have hidden a lower point."""
        task, solution = self.task, self.solution
        blurred = self._is_blurred(solution.theta)
        if not ((solution.status != Status.CONVERGED) | self.singular | blurred).any():
            return
        bounded = ~pick(self.lacks_class, task.lane)
        stalled = bounded & (solution.status == Status.STALLED)
        converged = bounded & (solution.status == Status.CONVERGED)
        doubted = stalled | (converged & blurred) | self._clear_repeats(converged)
        for index in np.flatnonzero(doubted).tolist():
            self._whiten_from(index, solution.theta[index], self._solve)
            # Rows that an early step threw far out have no curvature to lead back. Start again, gently.
            if solution.status[index] == Status.STALLED and self.tol >= FINEST_TOL:
                null = starting_points(task.replace(start=None), np.array([index]), self.null_intercept)[0]
                self._whiten_from(index, null, self._solve_gently)

    def _is_blurred(self, theta: Array) -> Flags:
        return is_in_memory(self.task.X) and may_lose_digits(self.task.X, theta, self.tol)

    def _whiten_from(self, index: int, theta: Array, solve: Callable[..., Solution]) -> None:
        """Solve one member on orthogonal columns, and again while that gains but leaves doubt."""
        solution = self.solution
        for _ in range(_MOST_WHITENINGS):
            columns, spent = Columns(self.task, index, theta), solution.steps[[index]]
            new = columns.solve_whitened(functools.partial(solve, spent=spent), self.tol)
            before, after = solution.objective[index], np.inf if new is None else new.objective[0]
            gains = before - after > self.tol * abs(before)
            # A point that fits the rounding in X can be lower than the optimum without being better.
            holds = after - before <= 1e-3 * abs(before) or self._is_blurred(solution.theta[[index]])
            if new is None or not (gains or (holds and new.status[0] == Status.CONVERGED)):
                solution.status[index] = Status.STALLED
                return
            self.solution.write([index], new)
            if not (gains and (new.status[0] == Status.STALLED or self.singular[index])):
                return
            theta, solve = new.theta[0], self._solve

    def _solve_gently(self, task: Task, spent: Array) -> Solution:
        """Follow a whitened task's solution down a vanishing L2 penalty."""
        for ridge in 10.0 ** -np.arange(2, 40, 2):
            solution = self._solve(task.replace(l2_weight=task.l2_weight + ridge), spent)
            task, spent = task.replace(start=solution.theta), solution.steps
            if ridge * (solution.theta[..., 1:] ** 2).sum() <= 1e-6 * abs(solution.objective[0]):
                break
        return self._solve(task, spent)

    def _clear_repeats(self, chosen: Flags) -> Flags:
        """Unmark the chosen members that are singular only as columns repeat, and return the others."""
        singular = self.singular
        for index in np.flatnonzero(chosen & singular).tolist():
            singular[index] = not Columns(self.task, index, self.solution.theta[index]).only_repeats()
        return chosen & singular

    def _resume(self, chosen: Flags, detect: bool) -> None:
        """Carry on with some members from where they are."""
        if chosen.any():
            task = self.task.select(np.flatnonzero(chosen), self.solution.theta[chosen])
            self.solution.write(chosen, self._solve(task, self.solution.steps[chosen], detect))

    def _solve(self, task: Task, spent: Array, detect: bool = False) -> Solution:
        solution = solve_by_shape(task, self.tol, self.settings.after(spent), self.progress, detect)
        return solution._replace(steps=spent + solution.steps)
