"""The exact test for separation: is there a direction that moves no row against its label, and some with it?

Let A hold the margins of such moves, one for each row, class of that row and other class. The directions
with `A @ d >= 0` are a cone, and the projection of A's column sums on it is a non-negative least-squares
problem. Once A is whitened, that projection is either zero or at least 1 long, so no threshold is delicate.

Rows that overlap among themselves, and span all the others, settle the matter. So the test starts on a few
rows, and adds those that contradict its answer.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Bool, Float, Int
from numpy.typing import DTypeLike

from jaxlogreg._arrays import Array, patternless
from jaxlogreg._design import matrix
from jaxlogreg._design.statistics import column_reach
from jaxlogreg._solvers.rank import rounding, split_by_rank

_FEW_ROWS = 600
_MOST_ENTRIES = 1 << 23


class Undecided(Exception):
    """A test would be too large, or found no proof."""


class Labelled(NamedTuple):
    """All that separation depends on."""

    # The unpenalized columns, and the rows of them that have weight.
    X: matrix.Matrix
    rows: Int[Array, " m"]
    # The classes of each row of X. A proportion belongs to both.
    belongs: Bool[Array, "n K"]
    fit_intercept: bool
    # The precision of the call. Rows within its rounding of a boundary lie on it.
    dtype: DTypeLike = np.float64

    def logits(self, theta: Float[Array, "C 1+d"]) -> Float[Array, "m C"]:
        return matrix.product(self.X, theta[:, 1:].T)[self.rows] + theta[:, 0] * self.fit_intercept

    def dense(self, rows: Array) -> Float[Array, "rows 1+d"]:
        """Some rows in float64, after the intercept's column."""
        part = matrix.take_rows(self.X, rows)
        part = part.toarray() if matrix.is_sparse(part) else part
        return np.concatenate([np.full((len(part), 1), float(self.fit_intercept)), part], 1)

    def rows_by_class(self, most: int) -> list[Array]:
        """Up to `most` rows of each class, evenly spread."""
        return [_spread(self.rows[member], most) for member in self.belongs[self.rows].T]


def _spread(rows: Array, most: int) -> Array:
    return rows if len(rows) <= most else rows[np.arange(most) * len(rows) // most]


def is_separated(data: Labelled, most_parameters: int) -> bool:
    (_, classes), p = data.belongs.shape, 1 + data.X.shape[1]
    if min(p, len(data.rows)) * (classes - 1) > most_parameters:
        raise Undecided
    batch = max(4 * p, _FEW_ROWS)
    held, reach = np.unique(np.concatenate(data.rows_by_class(batch // classes + 1))), None
    held = data.rows if len(data.rows) <= 2 * len(held) else held
    while True:
        if max(len(held), p) * p > _MOST_ENTRIES:
            raise Undecided
        if reach is None:
            reach = column_reach(data.X, np.zeros(p - 1))
        separated, contradicts = _judge(data, held, np.append(1.0, reach))
        others = np.setdiff1d(data.rows[contradicts], held, assume_unique=True)
        if not len(others):
            return separated
        held = np.union1d(held, _spread(others, max(batch, len(held)) // 2))


def _judge(data: Labelled, held: Array, reach: Array) -> tuple[bool, Bool[Array, " m"]]:
    """Whether the rows in `held` are separated, and the rows to which that answer may not carry over."""
    raw = data.dense(held)
    centre, scale = _typical(raw, reach)
    # A row's length does not matter to separation, and at length 1 an outlier hides no other row.
    rows = (raw - centre) / scale
    length = np.linalg.norm(rows, axis=1, keepdims=True)
    length[length == 0] = 1
    rows, noise = rows / length, rounding(raw / scale, rows, data.dtype) / length
    split = split_by_rank(rows, noise)

    def logits(directions: Array) -> Array:
        theta = directions / scale
        theta[:, 0] -= theta @ centre
        return data.logits(theta)

    found = _direction(rows, noise, split.whitening, data.belongs[held])
    if found is not None:
        tie = 4 * (noise @ abs(found).T).max()
        return True, least_margins(logits(found), data.belongs[data.rows]) < -tie
    # Two patternless mixtures stand for all the directions that these rows leave open.
    open_ = patternless(2, split.null.shape[1]) @ split.null.T
    if not open_.any():
        return False, np.zeros(len(data.rows), bool)
    return False, (abs(logits(open_)) > 4 * (noise @ abs(open_).T).max(0)).any(1)


def _typical(raw: Array, reach: Array) -> tuple[Array, Array]:
    """Each column's median, if the intercept can take it up, and the median of its other distances."""
    middle = len(raw) // 2
    centre = np.partition(raw, middle, 0)[middle] * raw[0, 0]
    centre[0] = 0
    distance = np.sort(abs(raw - centre), 0)
    scale = distance[-1 - np.count_nonzero(distance, 0) // 2, np.arange(len(centre))]
    return centre, np.where(scale > 0, scale, reach)


def least_margins(logits: Float[Array, "m K-1"], belongs: Bool[Array, "m K"]) -> Float[Array, " m"]:
    """How far each row's classes lead every other class, given logits relative to the first class."""
    logits = np.concatenate([np.zeros((len(logits), 1)), logits], 1)
    ranked = np.sort(logits, 1)
    lowest = np.where(belongs, logits, np.inf).min(1)
    return lowest - np.where(lowest == ranked[:, -1], ranked[:, -2], ranked[:, -1])


def _direction(rows: Array, noise: Array, whitening: Array, belongs: Array) -> Float[Array, "K-1 p"] | None:
    """A separating direction if there is one, by Lawson and Hanson's active-set method."""
    (row, own), classes = np.nonzero(belongs), belongs.shape[1]
    white, everyone = (rows @ whitening)[row], np.arange(len(row))
    signs, largest_noise = np.eye(classes)[:, 1:], noise.max(0)
    total = ((classes * signs[own] - 1).T @ white).ravel()
    binding = _Binding(total)
    for _ in range(30 * len(total) + 30):
        step = binding.projection().reshape(classes - 1, -1)
        if np.linalg.norm(step) < 0.25:
            return None
        direction, logits = step @ whitening.T, white @ step.T @ signs.T
        margins = logits[everyone, own, None] - logits
        tie = 2 * (abs(direction) @ largest_noise).max()
        while True:
            worst, other = divmod(int(margins.argmin()), classes)
            if margins[worst, other] >= -tie:
                return direction
            margin = np.outer(signs[own[worst]] - signs[other], white[worst]).ravel()
            if margins[worst, other] < -binding.blur(margin) * np.linalg.norm(step):
                break
            margins[worst, other] = 0
        binding.add(margin)
    raise Undecided


class _Binding:
    """The margins that are held at zero, as a QR factorization, and their multipliers, all positive."""

    def __init__(self, total: Array) -> None:
        self.total, self.multipliers = total, np.zeros(0)
        self.q, self.r = np.eye(len(total), order="F"), np.zeros((len(total), 0), order="F")

    def projection(self) -> Array:
        # Multipliers are huge where the classes barely overlap, so a sum with them would lose the answer.
        free = self.q[:, len(self.multipliers) :]
        return free @ (self.total @ free)

    def blur(self, margin: Array) -> float:
        """The rounding in a margin along a unit direction, which is large if the held ones nearly repeat."""
        if not (count := len(self.multipliers)):
            return 0
        parts = scipy.linalg.lapack.dtrtrs(self.r[:count], margin @ self.q[:, :count])[0]
        return float(np.finfo(float).eps * abs(parts).sum())

    def add(self, margin: Array) -> None:
        """Hold one more margin, and release those that then no longer bind."""
        count = len(self.multipliers)
        self.q, self.r = scipy.linalg.qr_insert(self.q, self.r, margin, count, "col", check_finite=False)
        held = np.append(self.multipliers, 0)
        while count := len(held):
            wanted = scipy.linalg.lapack.dtrtrs(self.r[:count], -self.total @ self.q[:, :count])[0]
            if (wanted > 0).all():
                held = wanted
                break
            falling = np.flatnonzero(wanted <= 0)
            rates = held[falling] / (held[falling] - wanted[falling] + np.finfo(float).tiny)
            first = int(falling[rates.argmin()])
            held = np.delete(held + rates.min() * (wanted - held), first).clip(0)
            self.q, self.r = scipy.linalg.qr_delete(self.q, self.r, first, 1, "col", check_finite=False)
        self.multipliers = held
