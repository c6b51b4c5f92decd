"""An L1 penalty on many columns: solve on the few that can matter, then check all the others."""

import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float

from jaxlogreg._arrays import Array, bucket, pick
from jaxlogreg._design import matrix
from jaxlogreg._objective import row_slopes
from jaxlogreg._solvers import schedule
from jaxlogreg._solvers.host import Driver
from jaxlogreg._solvers.start import starting_points
from jaxlogreg._task import Solution, Status, Task, empty_solution

_FEWEST_COLUMNS = 128
# Each size of set is another program to compile, so there are few.
_SMALL_SETS = (63, 255)
_SMALL_BLOCK = 1 << 18
# The members that are solved between two choices of a set.
_TOGETHER = 8
# A column is worth including if a neighbouring member left it this close to entering.
_NEARLY = 0.97
_CHECKED_ENTRIES = 1 << 22


def suits(task: Task) -> bool:
    return task.model.has_lasso and task.X.shape[1] >= _FEWEST_COLUMNS


def solve(task: Task, driver_for: Callable[[Task, int], Driver]) -> Solution:
    waves = schedule.Waves(task, _TOGETHER, threads=1)
    sets = _Sets(task, lambda subtask: driver_for(subtask, waves.together))
    for index, sources, weights in waves:
        sets.settle(index, sources, weights)
    return sets.solution


class _Sets:
    def __init__(self, task: Task, driver_for: Callable[[Task], Driver]) -> None:
        self.task, self.driver_for, self.solution = task, driver_for, empty_solution(task)
        self.is_free = (task.l1_weight == 0).any(0)
        with np.errstate(divide="ignore"):
            self.inverse_weight = (
                None if (task.l1_weight == 1).all() else np.where(self.is_free, 0, 1 / task.l1_weight)
            )
        # For each solved member, the L1 strength below which each column would leave zero.
        self.pull = np.zeros((len(task.lane), task.X.shape[1]), np.float32)
        self.columns: Array = np.arange(0)
        self.driver: Driver | None = None

    def settle(self, index: Array, sources: Array | None, weights: Array | None) -> None:
        """Solve some members, starting from `weights` times the solutions of `sources`, or else afresh."""
        task, solution = self.task, self.solution
        l1 = task.l1[index, None]
        if sources is None:
            solution.theta[index] = starting_points(task, index, task.null_start()[0])
            support = self.is_free | solution.theta[index][..., 1:].any((0, 1))
            self._check(index, np.flatnonzero(support))
            pressure = (self.pull[index] / np.maximum(l1, 1e-300)).max(0)
        else:
            used = np.unique(sources[weights != 0])
            support = self.is_free | solution.theta[used][..., 1:].any((0, 1))
            kept = np.append(0, 1 + np.flatnonzero(support))
            known = np.nan_to_num(solution.theta[:, :, kept])[sources]
            solution.theta[np.ix_(index, range(known.shape[2]), kept)] = np.einsum(
                "ms,mscp->mcp", weights, known
            )
            # Between solved members the pull keeps its ratio to the strength; beyond them it falls more
            # slowly.
            strengths = task.l1[used] * np.sqrt(min(l1.min() / max(task.l1[used].min(), 1e-300), 1))
            pressure = (self.pull[used] / np.maximum(strengths, 1e-300)[:, None]).max(0)
        while len(index):
            self._choose(support | (l1.min() == 0), pressure)
            index, support, pressure = self._solve_and_check(index)

    def _choose(self, support: Bool[Array, " d"], pressure: Float[Array, " d"]) -> None:
        """Make the set hold the support and the columns that press hardest to enter."""
        d, held = len(support), int(support.sum())
        pressure = np.where(support, np.inf, pressure)
        wanted = min(int((pressure > _NEARLY).sum()), max(2 * held, self._first_size()))
        size = next((size for size in _SMALL_SETS if wanted <= size), bucket(wanted + 1, 1) - 1)
        if self.driver is not None and size >= len(self.columns) / 4 and self._covers(pressure, wanted):
            return
        self.columns = np.arange(d) if 2 * size > d else np.sort(np.argpartition(-pressure, size)[:size])
        self.driver = None  # never two copies at once
        self.driver = self.driver_for(self._restricted(self.columns))

    def _first_size(self) -> int:
        return int(np.clip(self.task.X.shape[0] // 40, _SMALL_SETS[0], 511))

    def _covers(self, pressure: Array, wanted: int) -> bool:
        outside = np.delete(pressure, self.columns).max(initial=0)
        return (
            bool(outside < np.inf and (pressure[self.columns] > outside).sum() >= wanted)
            or outside <= _NEARLY
        )

    def _restricted(self, columns: Array) -> Task:
        task = self.task
        if len(columns) == task.X.shape[1]:
            return task
        task = task.replace(start=None).on_columns(columns)
        # A block that is small, or this full, is faster as an array, and takes about as much memory.
        if matrix.is_sparse(task.X) and math.prod(task.X.shape) < max(8 * task.X.nnz, _SMALL_BLOCK):
            return task.replace(X=task.X.toarray())
        return task

    def _solve_and_check(self, index: Array) -> tuple[Array, Array, Array]:
        """The members that some column outside the set would improve, and what their next set needs."""
        driver, solution, columns = self.driver, self.solution, self.columns
        assert driver is not None
        place = np.ix_(index, range(solution.theta.shape[1]), np.append(0, 1 + columns))
        driver.solution.steps[index] = solution.steps[index]
        driver.begin(index, solution.theta[place])
        found = driver.complete()
        solution.theta[place] = found.theta[index]
        for field, values in zip(solution[1:], found[1:], strict=True):
            if field is not None:
                field[index] = values[index]
        if len(columns) == self.task.X.shape[1]:
            self.pull[index] = np.inf
            return index[:0], columns, columns
        outside = self._check(index, columns, driver.task)
        unfinished = np.isin(solution.status[index], [Status.CONVERGED, Status.STALLED])
        index = index[unfinished & (outside > self.task.l1[index])]
        support = self.is_free.copy()
        support[columns] |= found.theta[index][..., 1:].any((0, 1))
        return index, support, (self.pull[index] / self.task.l1[index, None]).max(0, initial=0)

    def _check(
        self, index: Array, columns: Array, restricted: Task | None = None
    ) -> Float[Array, " members"]:
        """Record the pull on every column, and return each member's largest outside `columns`."""
        task, (n, d) = self.task, self.task.X.shape
        restricted = restricted or self._restricted(columns)
        outputs, largest = task.model.likelihood.outputs, []
        for part in np.array_split(
            index, min(-(-len(index) * outputs * max(n, d) // _CHECKED_ENTRIES), len(index))
        ):
            theta = self.solution.theta[np.ix_(part, range(outputs), np.append(0, 1 + columns))]
            slopes = row_slopes(restricted, task.lane[part], theta)
            pull = matrix.transposed_product(task.X, slopes.reshape(-1, n))
            np.abs(pull, out=pull)
            pull = pull if outputs == 1 else pull.reshape(len(part), outputs, d).max(1)
            if self.inverse_weight is not None:
                pull *= pick(self.inverse_weight, task.lane[part])
            self.pull[part] = pull
            pull[:, columns] = 0
            largest.append(pull.max(1))
        return np.concatenate(largest)
