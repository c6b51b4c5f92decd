"""The driver of host calls: it runs the solver in rounds, and between them regroups the unfinished members,
moves them on to a stronger method or a higher precision, and shows progress."""

import jax
import numpy as np

from jaxlogreg._arrays import Array
from jaxlogreg._design import matrix, sample
from jaxlogreg._design.basis import Basis
from jaxlogreg._objective import Members, Objective, basis_for, members_of, objective_of
from jaxlogreg._solvers import schedule
from jaxlogreg._solvers.plan import Stage, stages_for
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._solvers.start import starting_points
from jaxlogreg._solvers.state import RUNNING, Limits, State, initial_state
from jaxlogreg._solvers.step import minimize
from jaxlogreg._task import Settings, Solution, Status, Task

# Float32 products resolve gaps down to about this.
_NARROW_TOL = 1e-9


class Driver:
    """Solves members of one task, in any order and from any starts, on one working copy of X."""

    def __init__(
        self, task: Task, tol: float, settings: Settings, progress: Progress, detect: bool = True
    ) -> None:
        self.task, self.tol, self.settings, self.progress, self.detect = task, tol, settings, progress, detect
        self.stages, count = stages_for(task, settings), len(task.lane)
        theta = np.zeros((count, task.model.likelihood.outputs, 1 + task.X.shape[1]))
        self.singular, (status, steps) = np.zeros(count, bool), np.zeros((2, count), np.int32)
        self.solution = Solution(theta, np.zeros(count), status, steps, singular=self.singular)
        self._copy: tuple[Basis, Objective] | None = None
        self._leverage: Array = None

    def working_copy(self, narrow: bool) -> tuple[Basis, Objective]:
        dtype = np.dtype(np.float32 if narrow else np.float64)
        if self._copy is None or self._copy[1].blocks.dtype != dtype:
            self._copy = self._leverage = None  # never two copies at once
            basis = basis_for(self.task, scaled=not narrow or not matrix.suits_float32(self.task.X))
            objective = objective_of(self.task, basis, dtype)
            self._copy = basis, jax.device_put(objective) if self.stages[0].narrow else objective
        return self._copy

    def solve_all(self, null_intercept: Array) -> None:
        task, (anchors, others) = self.task, schedule.waves(self.task)
        self.solve(anchors.ravel(), starting_points(task, anchors.ravel(), null_intercept))
        if others.size:
            starts = schedule.interpolated(task, anchors, others, self.solution.theta[anchors])
            self.solve(others.ravel(), starts.reshape(-1, *starts.shape[2:]))

    def solve(self, index: Array, theta: Array) -> None:
        """Take members through the stages, from starts in the caller's coordinates."""
        solution = self.solution
        for stage in self.stages:
            basis, _ = self.working_copy(stage.narrow)
            members = members_of(self.task, basis, index)
            with np.errstate(over="ignore"):
                start = basis.from_caller(theta).astype(np.float32 if stage.narrow else np.float64)
            state = self._run(stage, members, initial_state(start, solution.steps[index], True, np.float64))
            usable = state.status != Status.INVALID
            theta = (
                basis.to_caller(state.theta)
                if usable.all()
                else np.where(usable[:, None, None], basis.to_caller(state.theta), theta)
            )
            kinked = 0 if members.lasso is None else (members.lasso[:, None] * abs(state.theta)).sum((1, 2))
            solution.theta[index], solution.objective[index] = theta, state.value + kinked
            solution.status[index] = np.where(state.status == RUNNING, Status.STALLED, state.status)
            solution.steps[index], self.singular[index] = state.steps, state.singular
            doubted = stage.narrow & (state.singular | (self.tol < _NARROW_TOL))
            done = (state.status == Status.CONVERGED) & ~doubted
            done |= (state.status == Status.MAX_STEPS) | (state.status == Status.SEPARATED)
            index, theta = index[~done], theta[~done]
            if not len(index):
                break

    def _run(self, stage: Stage, members: Members, state: State) -> State:
        _, objective = self.working_copy(stage.narrow)
        if stage.method.sample and self._leverage is None:
            self._leverage = sample.leverage(objective.blocks)
        leverage = self._leverage if stage.method.sample else None
        width = stage.width(len(state.theta))
        tol = max(self.tol, _NARROW_TOL) if stage.narrow else self.tol
        state = State(*(np.array(field) for field in state))
        while len(active := np.flatnonzero((state.status == RUNNING) & (state.passes < stage.budget))):
            for first in range(0, len(active), width):
                chunk = active[first : first + width]
                padded = chunk[np.minimum(np.arange(width), len(chunk) - 1)]
                part = State(*(field[padded] for field in state))
                part.status[len(chunk) :] = Status.CONVERGED
                passes = min(stage.passes_in_two_seconds(width), stage.budget - part.passes.min())
                # Stragglers of several chunks are put together.
                few = len(chunk) // 4 if len(active) > width and stage.method.curvature == "full" else 0
                limits = Limits(
                    tol, self.settings.max_steps, passes, few, stage.period, stage.trust, self.detect
                )
                chosen = Members(*(None if field is None else field[padded] for field in members))
                part = minimize(stage.method, objective, leverage, chosen, part, np.array(limits, np.float64))
                for field, new in zip(state, part, strict=True):
                    field[chunk] = np.asarray(new)[: len(chunk)]
                finished = int((state.status[chunk] == Status.CONVERGED).sum())
                self.progress.update(finished, f"pass {state.passes[chunk].max()}")
        return state
