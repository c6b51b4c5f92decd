"""The driver of host calls: it runs the solver in rounds, and between them regroups the unfinished members,
moves them on to a stronger method or a higher precision, and shows progress."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxlogreg._arrays import Array, in_threads, numerics, quick_jit
from jaxlogreg._blas import quiet_blas
from jaxlogreg._design import matrix, sample
from jaxlogreg._design.basis import Basis
from jaxlogreg._design.statistics import suits_float32
from jaxlogreg._objective import Members, Objective, basis_for, host_values, members_of, objective_of
from jaxlogreg._solvers.plan import Stage, stages_for
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._solvers.state import RUNNING, Method, Packed, Trust, initial_state, pack
from jaxlogreg._solvers.step import minimize_with_scores, total_value
from jaxlogreg._task import Settings, Solution, Status, Task, empty_solution

# Float32 products resolve gaps down to about this.
_NARROW_TOL = 1e-9
# A start is worth no more than this, nor than so many passes with a Hessian.
_ROUGH_TOL, _ROUGH_PASSES = 1e-2, 10
# A zero whose slope is this share of its L1 strength may belong in the solution, as slopes are known to 1%.
_ENTERING = 0.98
_FEW_ROWS, _FEW_ENTRIES, _LITTLE_WORK = 1 << 16, 1 << 16, 2e8
_CONVERGED, _MAX_STEPS, _STALLED, _SEPARATED, _INVALID = map(int, Status)


def _minimize(
    method: Method, objective: Objective, sampling: tuple, members: Members, packed: Packed, limits: Array
) -> tuple[Packed, Array]:
    leverage, scores = sampling
    state, scores = minimize_with_scores(
        method, objective, leverage, scores, members, packed.unpack(), limits
    )
    return pack(state), scores


minimize_packed = quick_jit("method")(_minimize)
# A pass over a large sparse X is a few long loops, which are worth splitting between threads.
_minimize_sparse = quick_jit("method", splits_loops=True)(_minimize)


class Request(NamedTuple):
    tol: float
    settings: Settings
    progress: Progress
    # Whether signs of separation end a member.
    detect: bool
    # As in `stages_for`.
    trust: Trust | None = None


class Driver:
    """Solves members of one task, in any order and from any starts, on one working copy of X.

    `together` is how many members a call will usually bring. Every call runs at the width that suits that
    number, so that all share one compiled program.
    """

    def __init__(self, request: Request, task: Task, together: int) -> None:
        self.tol, self.settings, self.progress, self.detect, trust = request
        self.task, self.stages, self.together = task, stages_for(task, self.settings, trust), together
        self.solution = empty_solution(task)
        # While this is set, members are only brought near their minima, and their verdicts mean nothing.
        self.rough = False
        self._copy: tuple[bool, Basis, Objective] | None = None
        self._leverage: Array = None
        # The rows that mattered to the members so far, for those to come.
        self._scores: Array = None
        self._waiting: list[Array] = []
        self._blurred: list[Array] = []
        # How many members the last stage's budget was too short for.
        self._outlasted = 0

    def begin(self, index: Array, theta: Array) -> None:
        """Take members through the float32 stages, or the only stage, from starts in the caller's
        coordinates."""
        self.solution.theta[index] = theta
        if not self.stages[0].narrow:
            self._through(self.stages, index)
            return
        unsettled = self._through([stage for stage in self.stages if stage.narrow], index)
        if len(unsettled) and not self.rough:
            self._waiting.append(unsettled)
        self._measure_again(index[self.solution.status[index] == _CONVERGED])

    def _measure_again(self, index: Array) -> None:
        """Float32 rounding averages out of an objective over many rows. Over few, float64 costs little."""
        task, (n, d) = self.task, self.task.X.shape
        if self.rough or n > _FEW_ROWS or task.model.is_custom or not matrix.is_in_memory(task.X):
            return
        members = len(task.lane)
        if task.reported is not None:
            members, index = task.reported.sum(), index[task.reported[index]]
        work = members * task.model.likelihood.outputs * (matrix.entry_count(task.X) + 100 * (n + d))
        if len(index) and work < _LITTLE_WORK:
            self.solution.objective[index] = host_values(task, index, self.solution.theta[index])

    def complete(self) -> Solution:
        """Settle the members that float32 could not. They wait until now, as only one copy of X is kept."""
        if self._blurred:
            self._through(
                stages_for(self.task, self.settings, Trust.IF_FENCED), np.concatenate(self._blurred)
            )
        if self._waiting:
            self._through([stage for stage in self.stages if not stage.narrow], np.concatenate(self._waiting))
        self._waiting, self._blurred = [], []
        return self.solution

    def _through(self, stages: list[Stage], index: Array) -> Array:
        for stage in stages:
            if entered := len(index):
                index = self._advance(stage, index)
                # A method that is too weak for most members will be for those to come.
                if stage.narrow and stage is not stages[-1] and 2 * self._outlasted > entered:
                    self.stages = [other for other in self.stages if other is not stage]
        return index

    def _working_copy(self, narrow: bool) -> tuple[Basis, Objective]:
        if self._copy is None or self._copy[0] != narrow:
            self._copy = self._leverage = self._scores = None
            basis = basis_for(self.task, scaled=not narrow or not suits_float32(self.task.X))
            objective = objective_of(self.task, basis, np.dtype(np.float32 if narrow else np.float64))
            self._copy = narrow, basis, jax.device_put(objective) if len(self.stages) > 1 else objective
        return self._copy[1:]

    def _advance(self, stage: Stage, index: Array) -> Array:
        """Run one stage, write down where its members end, and return those that need another."""
        solution, (basis, _) = self.solution, self._working_copy(stage.narrow)
        members = members_of(self.task, basis, index)
        with np.errstate(over="ignore"):
            start = basis.from_caller(solution.theta[index]).astype(
                np.float32 if stage.narrow else np.float64
            )
        packed = pack(initial_state(start, solution.steps[index], True, np.float64))
        # Chunks side by side already fill the cores.
        with quiet_blas(self.task.X.shape[1] if len(index) <= stage.width(self.together) else 0):
            self._run(stage, members, packed)
        state = packed.unpack()
        usable = state.status != _INVALID
        solution.theta[index[usable]] = basis.to_caller(state.theta[usable])
        solution.objective[index], solution.steps[index] = total_value(state, members), state.steps
        solution.status[index] = np.where(state.status == RUNNING, _STALLED, state.status)
        self._outlasted = int((state.status == RUNNING).sum())
        assert solution.singular is not None
        solution.singular[index] = state.singular
        doubted = state.singular | (stage.narrow and self.tol < _NARROW_TOL)
        done = (state.status == _CONVERGED) & (self.rough | ~doubted)
        if solution.at_stake is not None and members.lasso is not None:
            solution.at_stake[index] = False
            if stage.trust == Trust.IF_FENCED and stage.method.curvature != "full":
                at_stake = (state.theta != 0) | (abs(state.gradient) > _ENTERING * members.lasso[:, None])
                solution.at_stake[index[done]] = at_stake[done, :, 1 : solution.theta.shape[2]]
        if stage.widens and not self.rough and (is_blurred := state.status == _STALLED).any():
            self._blurred.append(index[is_blurred])
            done |= is_blurred
        return index[~(done | (state.status == _MAX_STEPS) | (state.status == _SEPARATED))]

    def _run(self, stage: Stage, members: Members, packed: Packed) -> None:
        """Step the members in `packed`, in place, until they end or have spent the stage's budget."""
        width = stage.width(self.together)
        if self.rough and stage.method.curvature == "full":
            stage = stage._replace(budget=_ROUGH_PASSES)
        while len(active := np.flatnonzero((packed.status == RUNNING) & (packed.passes < stage.budget))):
            chunks = [active[first : first + width] for first in range(0, len(active), width)]
            # Stragglers of several chunks are put together.
            few = width // 4 if len(chunks) > 4 and stage.method.curvature == "full" else 0
            step = self._stepper(stage, members, packed, few)
            parts = in_threads(step, chunks) if matrix.is_in_memory(self.task.X) else map(step, chunks)
            for chunk, (part, scores) in zip(chunks, parts, strict=True):
                packed.vectors[chunk], packed.scalars[chunk] = part
                if scores is not None:
                    self._scores = scores if self._scores is None else (self._scores + scores) / 2
                finished = int((part.status == _CONVERGED).sum())
                self.progress.update(finished, f"pass {part.passes.max():.0f}")

    def _stepper(self, stage: Stage, members: Members, packed: Packed, few: int) -> Callable:
        objective, width = self._working_copy(stage.narrow)[1], stage.width(self.together)
        if stage.method.sample and self._leverage is None:
            self._leverage = np.asarray(_leverage(objective.blocks))
        leverage, scores = self._leverage if stage.method.sample else None, None
        if leverage is not None and stage.method.curvature == "full":
            shape = (self.task.model.likelihood.outputs, len(leverage))
            scores = (
                np.broadcast_to(leverage / leverage.sum(), shape) if self._scores is None else self._scores
            )
        is_long = matrix.is_sparse(self.task.X) and self.task.X.nnz > _FEW_ENTRIES
        solve = functools.partial(
            _minimize_sparse if is_long else minimize_packed, stage.method, objective, (leverage, scores)
        )
        tol = max(self.tol, _NARROW_TOL) if stage.narrow else self.tol
        device = jax.default_device.value

        def step(chunk: Array) -> tuple[Packed, Array]:
            padded = chunk[np.minimum(np.arange(width), len(chunk) - 1)]
            part = Packed(packed.vectors[padded], packed.scalars[padded])
            part.status[len(chunk) :] = _CONVERGED
            passes = min(stage.passes_in_two_seconds(width), stage.budget - part.passes.min())
            limits = stage.limits(tol, self.settings.max_steps, passes)
            limits = limits._replace(few=min(few, len(chunk) - 1), detect=self.detect)
            limits = limits._replace(tol=max(tol, _ROUGH_TOL), trust=Trust.ALWAYS) if self.rough else limits
            chosen = Members(*(None if field is None else field[padded] for field in members))
            # JAX's settings belong to a thread.
            with numerics(host=True), jax.default_device(device):
                part, latest = solve(chosen, part, np.array(limits, np.float64))
            part = Packed(*(np.asarray(field)[: len(chunk)] for field in part))
            return part, None if latest is None else np.asarray(latest)

        return step


_leverage = quick_jit()(sample.leverage)
