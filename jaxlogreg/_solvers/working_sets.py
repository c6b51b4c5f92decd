"""An L1 penalty on many columns: solve on the few that can matter, then check all the others."""

import itertools
import math
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxlogreg._arrays import Array, bucket, pick
from jaxlogreg._design import matrix
from jaxlogreg._objective import row_slopes
from jaxlogreg._solvers import schedule
from jaxlogreg._solvers.host import Driver
from jaxlogreg._solvers.start import starting_points
from jaxlogreg._task import Solution, Status, Task, empty_solution

# Each size of set is another program to compile, so there are few.
_SMALL_SETS = (63, 255)
_SMALL_BLOCK = 1 << 18
# The members that are solved between two choices of a set.
_TOGETHER = 10
# A column is worth including if a neighbouring member left it this close to entering.
_NEARLY = 0.97
_CHECKED_ENTRIES = 1 << 22


def suits(task: Task) -> bool:
    return task.model.has_lasso and task.X.shape[1] >= 2 * _set_size(_first_size(task))


def _first_size(task: Task) -> int:
    """With few rows a lasso has few nonzeros. With many, small sets would only add rounds."""
    return min(max(task.X.shape[0] // 40, _SMALL_SETS[0]), 511 if matrix.is_sparse(task.X) else 255)


def _set_size(wanted: int) -> int:
    return next((size for size in _SMALL_SETS if wanted <= size), bucket(wanted + 1, 1) - 1)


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
        self.unsolved = len(task.lane)
        self.driver: Driver | None = None

    def settle(self, index: Array, sources: Array | None, weights: Array | None) -> None:
        """Solve some members, starting from `weights` times the solutions of `sources`, or else afresh."""
        support, pressure = self._fresh(index) if sources is None else self._follow(index, sources, weights)
        support |= self.task.l1[index].min() == 0
        self.unsolved -= len(index)
        if not self._covers(support, pressure):
            self._choose(support, pressure)
        for retry in itertools.count():
            # Precision is wasted on a set that leaves out more pressing columns than it holds.
            rough = retry < 4 and (pressure > 1).sum() > len(self.columns)
            unsettled = self._solve_and_check(index, rough)
            index = index if rough else unsettled
            if not len(index):
                return
            support, pressure = self._support(index), self._pressure(index, self.task.l1[index])
            if len(unsettled):
                # A set that keeps swapping columns, as among copies of one, must grow instead.
                support[self.columns] |= retry >= 2
                self._choose(support, pressure, growth=4)

    def _support(self, members: Array) -> Bool[Array, " d"]:
        return self.is_free | self.solution.theta[members][..., 1:].any((0, 1))

    def _pressure(self, members: Array, strengths: Array) -> Float[Array, " d"]:
        """Above 1 for a column that would leave zero at these strengths."""
        return (self.pull[members] / np.maximum(strengths, 1e-200)[:, None]).max(0)

    def _fresh(self, index: Array) -> tuple[Array, Array]:
        self.solution.theta[index] = starting_points(self.task, index, self.task.null_start()[0])
        support = self._support(index)
        self._check(index, np.flatnonzero(support))
        return support, self._pressure(index, self.task.l1[index])

    def _follow(self, index: Array, sources: Array, weights: Array) -> tuple[Array, Array]:
        theta, l1, used = self.solution.theta, self.task.l1, np.unique(sources[weights != 0])
        support = self._support(used)
        kept = np.append(0, 1 + np.flatnonzero(support))
        starts = np.einsum("ms,mscp->mcp", weights, theta[:, :, kept][sources])
        theta[np.ix_(index, np.arange(theta.shape[1]), kept)] = starts
        # Between solved members the pull keeps its ratio to the strength. Beyond them it falls more slowly.
        fall = min(l1[index].min() / max(l1[used].min(), 1e-200), 1)
        return support, self._pressure(used, l1[used] * np.sqrt(fall))

    def _wanted(self, support: Array, pressure: Array, growth: int = 2) -> int:
        pressing = int((support | (pressure > _NEARLY)).sum())
        return min(pressing, max(growth * int(support.sum()), _first_size(self.task)))

    def _covers(self, support: Array, pressure: Array) -> bool:
        """Whether the set holds every column that a new one would want, and is not far too large."""
        wanted, ranks = self._wanted(support, pressure), np.where(support, np.inf, pressure)
        if self.driver is None or 4 * _set_size(wanted) < len(self.columns):
            return False
        outside = np.delete(ranks, self.columns).max(initial=0)
        return bool(outside <= _NEARLY or (ranks > outside).sum() >= max(wanted, 1))

    def _choose(self, support: Bool[Array, " d"], pressure: Float[Array, " d"], growth: int = 2) -> None:
        """Make a set of the support and the columns that press hardest to enter."""
        d, size = len(support), _set_size(self._wanted(support, pressure, growth))
        ranks = np.where(support, np.inf, np.nan_to_num(pressure))
        self.columns = np.arange(d) if 2 * size > d else np.sort(np.argpartition(-ranks, size)[:size])
        self.driver = None  # never two copies at once
        self.driver = self.driver_for(self._restricted(self.columns))

    def _restricted(self, columns: Array) -> Task:
        task = self.task
        if len(columns) == task.X.shape[1]:
            return task
        task = task.replace(start=None).on_columns(columns)
        # A block that is small, or this full, is faster as an array, and takes about as much memory.
        if matrix.is_sparse(task.X) and math.prod(task.X.shape) < max(8 * task.X.nnz, _SMALL_BLOCK):
            return task.replace(X=task.X.toarray())
        return task

    def _solve_and_check(self, index: Array, rough: bool) -> Array:
        """Solve on the set, and return the members that some column outside it would improve."""
        driver, solution, columns = self.driver, self.solution, self.columns
        assert driver is not None
        place = np.ix_(index, np.arange(solution.theta.shape[1]), np.append(0, 1 + columns))
        driver.solution.steps[index] = solution.steps[index]
        driver.rough = rough
        driver.begin(index, solution.theta[place])
        found = driver.complete()
        solution.theta[place] = found.theta[index]
        assert solution.at_stake is not None
        assert found.at_stake is not None
        solution.at_stake[index] = False
        solution.at_stake[*place[:2], columns] = found.at_stake[index]
        solution.write(
            index, jax.tree.map(lambda field: field[index], found._replace(theta=None, at_stake=None))
        )
        if len(columns) == self.task.X.shape[1] and not self.unsolved:
            return index[:0]
        outside = self._check(index, columns, driver.task)
        has_ended = np.isin(solution.status[index], [Status.CONVERGED, Status.STALLED])
        return index[has_ended & (outside > self.task.l1[index])]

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
            theta = self.solution.theta[np.ix_(part, np.arange(outputs), np.append(0, 1 + columns))]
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
