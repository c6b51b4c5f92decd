"""Whether a member of a host task has a finite optimum, by the cheapest test that can tell."""

import contextlib
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxlogreg._arrays import Array, pick
from jaxlogreg._design import matrix
from jaxlogreg._design.statistics import column_reach, typical_row
from jaxlogreg._objective import host_proba
from jaxlogreg._solvers import balance, cone
from jaxlogreg._solvers.cone import Labelled, Undecided, least_margins
from jaxlogreg._task import Task

_MOST_JOINT_CAUSES = 6
# The test on the cone takes under a second up to the first size, and up to minutes at the second.
_FEW_PARAMETERS, _MOST_PARAMETERS = 512, 2048

Flags = Bool[Array, " members"]


def free_columns(task: Task, members: Array = slice(None)) -> Bool[Array, "members d"]:
    return task.ridge(members) + task.lasso(members) == 0


def _cases(task: Task, chosen: Flags) -> Iterator[tuple[Int[Array, " alike"], Labelled]]:
    """The chosen members that have unpenalized columns, in groups that are separated alike."""
    if not chosen.any():
        return
    groups: dict[tuple, list[int]] = {}
    free, present = free_columns(task), np.packbits(task.weight > 0, 1)
    for member in np.flatnonzero(chosen & free.any(1)).tolist():
        lane = task.lane[member]
        key = (free[member].tobytes(), lane % len(task.y), present[lane % len(present)].tobytes())
        groups.setdefault(key, []).append(member)
    last: tuple = (None, None)
    for key, members in sorted(groups.items()):
        columns, lane = free[members[0]], task.lane[members[0]]
        if key[:2] != last:
            X = task.X if columns.all() else matrix.take_columns(task.X, np.flatnonzero(columns))
            belongs, last = task.model.likelihood.shares(pick(task.y, [lane])[0]) > 0, key[:2]
        rows = np.flatnonzero(pick(task.weight, [lane])[0])
        yield np.array(members), Labelled(X, rows, belongs, task.model.fit_intercept, task.weight.dtype)


def lone_causes(data: Labelled) -> Int[Array, " causes"]:
    """The columns in which one threshold has some classes on one side, and the rest on the other.

    A few rows rule out most columns, so only rare ones are read in full.
    """
    columns, most = np.arange(data.X.shape[1]), 16
    while matrix.is_in_memory(data.X) and 8 * most < len(data.rows):
        ranges = np.stack([_ranges(data.X[rows]) for rows in data.rows_by_class(most)], 1)
        columns, most = columns[_splits(ranges[0], ranges[1], data.fit_intercept)[columns]], 16 * most
        if not len(columns):
            return columns
    counted, low, high = np.zeros_like(data.belongs), np.array(np.inf), np.array(-np.inf)
    counted[data.rows] = data.belongs[data.rows]
    for rows, part in matrix.row_parts(data.X):
        part = part[:, columns]
        ranges = np.stack([_ranges(part[member]) for member in counted[rows].T], 1)
        low, high = np.minimum(low, ranges[0]), np.maximum(high, ranges[1])
    varies = low.min(0) < high.max(0) if data.fit_intercept else (low.min(0) < 0) | (high.max(0) > 0)
    return columns[_splits(low, high, data.fit_intercept) & varies]


def _ranges(part: matrix.Matrix) -> Float[Array, "2 d"]:
    if not part.shape[0]:
        return np.outer([np.inf, -np.inf], np.ones(part.shape[1]))
    if matrix.is_sparse(part):
        part = part.tocsc()
        return np.stack([part.min(0).toarray().ravel(), part.max(0).toarray().ravel()])
    return np.array([part.min(0), part.max(0)], np.float64)


def _splits(low: Array, high: Array, fit_intercept: bool) -> Bool[Array, " columns"]:
    """Whether the classes' ranges `(K, columns)` lie on both sides of a threshold, with none across it."""
    if not fit_intercept:
        return ((low >= 0) | (high <= 0)).all(0) & (low >= 0).any(0) & (high <= 0).any(0)
    order = np.lexsort((high, low), 0), np.arange(low.shape[1])
    return (np.maximum.accumulate(high[order])[:-1] <= low[order][1:]).any(0)


def by_one_column(task: Task, chosen: Flags) -> Flags:
    """The chosen members that some column separates on its own."""
    separated = np.zeros_like(chosen)
    for members, data in _cases(task, chosen):
        separated[members] = len(lone_causes(data)) > 0
    return separated


def by_any_direction(task: Task, chosen: Flags, theta: Float[Array, "members C 1+d"]) -> tuple[Flags, Flags]:
    """The chosen members that are separated, and those that no test decides. A solver stopped at `theta`."""
    separated, undecided = np.zeros((2, len(chosen)), bool)
    for members, data in _cases(task, chosen):
        try:
            separated[members] = _is_separated(task, members[0], theta[members[0]], data)
        except Undecided:
            undecided[members] = True
    return separated, undecided


def _is_separated(task: Task, member: int, theta: Float[Array, "C 1+d"], data: Labelled) -> bool:
    if _classifies(data, theta[:, np.append(True, free_columns(task, [member]))]):
        return True
    with contextlib.suppress(Undecided):
        return cone.is_separated(data, _FEW_PARAMETERS)
    with contextlib.suppress(Undecided):
        weight = pick(task.weight, task.lane[[member]])[0]
        return balance.is_separated(data, weight[:, None] * host_proba(task, theta))
    return cone.is_separated(data, _MOST_PARAMETERS)


def _classifies(data: Labelled, theta: Float[Array, "C 1+free"]) -> bool:
    relative = theta if len(theta) == 1 else theta[1:] - theta[0]
    return bool(least_margins(data.logits(relative), data.belongs[data.rows]).min() > 1)


def causes(task: Task, theta: Float[Array, "C 1+d"]) -> tuple[Int[Array, " causes"], bool]:
    """The columns that separate a task's one member, if a few do, and whether each does so alone."""
    free = np.flatnonzero(free_columns(task)[0])
    for _, data in _cases(task, np.ones(1, bool)):
        if len(alone := lone_causes(data)):
            return free[alone], True
        if not matrix.is_in_memory(data.X):
            break
        spread = column_reach(data.X, typical_row(data.X, pick(task.weight, task.lane)[0]))
        with contextlib.suppress(Undecided):
            return free[_joint_causes(data, abs(theta[:, 1 + free]).max(0) * spread)], False
    return free[:0], False


def _joint_causes(data: Labelled, effect: Array) -> Int[Array, " causes"]:
    """A few columns that separate together, none of them idle, from those whose coefficients ran furthest."""

    def separate(columns: Array) -> bool:
        few = data._replace(X=matrix.take_columns(data.X, columns))
        return len(columns) > 0 and cone.is_separated(few, _FEW_PARAMETERS)

    columns = np.argsort(-effect)[: 3 * _MOST_JOINT_CAUSES]
    if not separate(columns):
        return columns[:0]
    for column in columns[::-1]:
        columns = rest if separate(rest := columns[columns != column]) else columns
    return np.sort(columns) if len(columns) <= _MOST_JOINT_CAUSES else columns[:0]
