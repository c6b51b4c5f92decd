"""The second look that a host call gives to members whose first verdict may mislead."""

import dataclasses

import numpy as np
from jaxtyping import Bool

from jaxlogreg._arrays import Array, pick
from jaxlogreg._design.matrix import is_in_memory
from jaxlogreg._solvers import separation
from jaxlogreg._solvers.plan import stages_for
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._solvers.shapes import solve_by_shape
from jaxlogreg._solvers.start import finish, starting_points
from jaxlogreg._task import Settings, Solution, Status, Task

# A row lighter than this share of the total can be separated, or prevent separation, unnoticed.
_LIGHT = 1e-8


def solve_safely(task: Task, tol: float, settings: Settings, progress: Progress) -> Solution:
    review = _Review(task, tol, settings, progress)
    if task.model.can_separate:
        solution = review.solve_with_free_columns()
    else:
        solution = solve_by_shape(task, tol, settings, progress)
    return finish(task, solution, review.lacks_class)


@dataclasses.dataclass
class _Review:
    task: Task
    tol: float
    settings: Settings
    progress: Progress

    def __post_init__(self) -> None:
        self.null_intercept, self.lacks_class = self.task.null_start()

    def solve_with_free_columns(self) -> Solution:
        task, stages = self.task, stages_for(self.task, self.settings)
        separated = np.zeros(len(task.lane), bool) | pick(self.lacks_class, task.lane)
        for members, data in separation.cases(task, ~separated & is_in_memory(task.X)):
            separated[members] = len(separation.lone_causes(data)) > 0
        # Any method but plain Newton takes long to run off to infinity.
        if separated.any() and not stages[0].method.exact:
            solution = self._unsolved()
            self._resume(solution, ~separated, detect=True)
        else:
            solution = solve_by_shape(task, self.tol, self.settings, self.progress)

        suspected, refuted = solution.status == Status.SEPARATED, np.zeros_like(separated)
        # A Newton step that moves no logit far proves that an optimum exists. No other ending does.
        doubted = (solution.status != Status.CONVERGED) | solution.singular
        doubted |= any(stage.trust and stage.method.curvature != "full" for stage in stages)
        doubted |= pick(((task.weight > 0) & (task.weight < _LIGHT)).any(1), task.lane)
        free = separation.free_columns(task)
        for members, data in separation.cases(task, doubted & ~separated):
            point = solution.theta[members[0]][:, np.append(True, free[members[0]])]
            verdict = separation.verdict_on(data, point)
            separated[members] = suspected[members].any() if verdict is None else verdict
            refuted[members] = suspected[members] & ~separated[members]
        self._resume(solution, refuted, detect=False)
        solution.status[separated] = Status.SEPARATED
        return solution

    def _unsolved(self) -> Solution:
        count = len(self.task.lane)
        theta = np.array(starting_points(self.task, np.arange(count), self.null_intercept))
        status, steps = np.full(count, Status.SEPARATED, np.int32), np.zeros(count, np.int32)
        return Solution(theta, np.full(count, np.nan), status, steps, singular=np.zeros(count, bool))

    def _resume(self, solution: Solution, chosen: Bool[Array, " members"], detect: bool) -> None:
        """Carry on with some members from where they are, and write down where they end."""
        if not chosen.any():
            return
        task = self.task.select(np.flatnonzero(chosen), solution.theta[chosen])
        spent = solution.steps[chosen]
        settings = dataclasses.replace(self.settings, max_steps=self.settings.max_steps - int(spent.max()))
        new = solve_by_shape(task, self.tol, settings, self.progress, detect)
        for field, values in zip(solution, new._replace(steps=spent + new.steps), strict=True):
            if field is not None:
                field[chosen] = values
