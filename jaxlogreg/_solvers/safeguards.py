"""The second look that a host call gives to members whose first verdict may mislead."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Bool

from jaxlogreg._arrays import Array, pick
from jaxlogreg._design.matrix import is_in_memory
from jaxlogreg._solvers import separation
from jaxlogreg._solvers.collinearity import Member, may_lose_digits
from jaxlogreg._solvers.plan import stages_for
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._solvers.shapes import solve_by_shape
from jaxlogreg._solvers.start import finish, starting_points
from jaxlogreg._task import Settings, Solution, Status, Task

# A row lighter than this share of the total can be separated, or prevent separation, unnoticed.
_LIGHT = 1e-8
_MOST_WHITENINGS = 4

Flags = Bool[Array, " members"]


def solve_safely(task: Task, tol: float, settings: Settings, progress: Progress) -> Solution:
    review = _Review(task, tol, settings, progress)
    if task.model.can_separate:
        review.confirm_separation(review.solve_unless_separated())
    else:
        review.solution = solve_by_shape(task, tol, settings, progress)
    if task.model.penalty is None:
        review.untangle_columns()
    return finish(task, review.solution, review.lacks_class)


class _Review:
    solution: Solution

    def __init__(self, task: Task, tol: float, settings: Settings, progress: Progress) -> None:
        self.task, self.tol, self.settings, self.progress = task, tol, settings, progress
        self.null_intercept, self.lacks_class = task.null_start()

    @functools.cached_property
    def stages(self) -> list:
        return stages_for(self.task, self.settings)

    def solve_unless_separated(self) -> Flags:
        """Solve, and return the members that a missing class or one column is enough to separate."""
        task, count = self.task, len(self.task.lane)
        separated = np.zeros(count, bool) | pick(self.lacks_class, task.lane)
        for members, data in separation.cases(task, ~separated & is_in_memory(task.X)):
            separated[members] = len(separation.lone_causes(data)) > 0
        # Any method but plain Newton takes long to run off to infinity.
        if separated.any() and not self.stages[0].method.exact:
            theta = np.array(starting_points(task, np.arange(count), self.null_intercept))
            status, steps = np.full(count, Status.SEPARATED, np.int32), np.zeros(count, np.int32)
            self.solution = Solution(
                theta, np.full(count, np.nan), status, steps, None, np.zeros(count, bool)
            )
            self._resume(~separated, detect=True)
        else:
            self.solution = solve_by_shape(task, self.tol, self.settings, self.progress)
        return separated

    def confirm_separation(self, separated: Flags) -> None:
        task, solution = self.task, self.solution
        # A Newton step that moves no logit far proves that an optimum exists. No other ending does.
        doubted = solution.status != Status.CONVERGED
        doubted |= any(stage.trust and stage.method.curvature != "full" for stage in self.stages)
        doubted |= pick(((task.weight > 0) & (task.weight < _LIGHT)).any(1), task.lane)
        doubted |= self._clear_repeats(~doubted & ~separated)
        suspected, refuted = solution.status == Status.SEPARATED, np.zeros_like(separated)
        for members, data in separation.cases(task, doubted & ~separated):
            free = np.append(True, separation.free_columns(task, members[:1]))
            verdict = separation.verdict_on(data, solution.theta[members[0]][:, free])
            separated[members] = suspected[members].any() if verdict is None else verdict
            refuted[members] = suspected[members] & ~separated[members]
        self._resume(refuted, detect=False)
        solution.status[separated] = Status.SEPARATED

    def untangle_columns(self) -> None:
        """Solve again, on orthogonal columns, where nearly collinear ones may have hidden a lower point."""
        task, solution = self.task, self.solution
        ended = (solution.status <= Status.STALLED) & (solution.status != Status.MAX_STEPS)
        ended &= ~pick(self.lacks_class, task.lane)
        blurred = is_in_memory(task.X) and may_lose_digits(task.X, solution.theta, self.tol)
        stalled = solution.status == Status.STALLED
        for index in np.flatnonzero(ended & (stalled | blurred | self._clear_repeats(ended & ~stalled))):
            for _ in range(_MOST_WHITENINGS):
                if not self._whiten(index):
                    break

    def _whiten(self, index: int) -> bool:
        """Solve one member on orthogonal columns, and say whether doing so again may help."""
        solution, solve = self.solution, functools.partial(self._solve, spent=self.solution.steps[[index]])
        new = Member(self.task, index, solution.theta[index]).solve_whitened(solve, self.tol)
        gains = new is not None and new.objective[0] < solution.objective[index] * (1 - self.tol)
        if new is None or (new.status[0] and not gains):
            solution.status[index] = Status.STALLED
            return False
        self._write([index], new)
        return bool(gains and (new.status[0] == Status.STALLED or solution.singular[index]))

    def _clear_repeats(self, chosen: Flags) -> Flags:
        """Unmark the chosen members that are singular only as columns repeat, and return the others."""
        singular: Array = self.solution.singular
        for index in np.flatnonzero(chosen & singular):
            singular[index] = not Member(self.task, index, self.solution.theta[index]).only_repeats()
        return chosen & singular

    def _resume(self, chosen: Flags, detect: bool) -> None:
        """Carry on with some members from where they are."""
        if chosen.any():
            task = self.task.select(np.flatnonzero(chosen), self.solution.theta[chosen])
            self._write(chosen, self._solve(task, self.solution.steps[chosen], detect))

    def _solve(self, task: Task, spent: Array, detect: bool = False) -> Solution:
        settings = dataclasses.replace(self.settings, max_steps=self.settings.max_steps - int(spent.max()))
        solution = solve_by_shape(task, self.tol, settings, self.progress, detect)
        return solution._replace(steps=spent + solution.steps)

    def _write(self, members: Array, new: Solution) -> None:
        for field, values in zip(self.solution, new, strict=True):
            if isinstance(field, np.ndarray):
                field[members] = values
