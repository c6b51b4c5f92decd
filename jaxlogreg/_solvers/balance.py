"""Proofs for and against separation that need only products with X, for problems of any size.

With A as in `cone`, the classes overlap if positive pulls on the margins balance: `A.T @ pulls == 0`. A
solver's residuals nearly do, so least squares corrects them. The margins whose pulls that would cancel are
those that may be separated, and a direction that moves only these is the opposite proof. Either is checked on
X before it counts.
"""

import functools
from collections.abc import Callable

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
from jaxtyping import Float

from jaxlogreg._arrays import Array
from jaxlogreg._design import matrix
from jaxlogreg._design.centred import MOST_GRAM_COLUMNS, Centred
from jaxlogreg._design.statistics import column_moments, typical_row
from jaxlogreg._solvers.cone import Labelled, Undecided
from jaxlogreg._solvers.rank import rounding

# The least pull in each round, as a share of the largest. A pull far below these would be lost in rounding.
_FLOORS = np.geomspace(1e-3, 1e-8, 12)
_FEW_ITERATIONS, _MOST_ITERATIONS = 100, 3000
_EPS = np.finfo(float).eps

Direction = Float[Array, "K-1 1+d"]
# For each row and class of that row, one number for each other class, and 0 in its own place.
PerMargin = Float[Array, "entries K"]


@np.errstate(all="ignore")
def is_separated(data: Labelled, pulls: Float[Array, "n K"]) -> bool:
    """`pulls` are the rows' weighted probabilities near the optimum, or wherever a solver stopped."""
    margins = _Margins(data)
    pulls = np.nan_to_num(pulls[margins.row]) * margins.is_other * margins.length
    for floor in _FLOORS:
        pulls = np.maximum(pulls / (pulls.max() or 1), floor) * margins.is_other
        squares = _LeastSquares(margins, pulls)
        step = squares.fit(pulls, 1)
        moves = margins.of(step)
        if moves.max() < 0.5 and squares.balances(pulls * (1 - moves)):
            return False
        if moves.max() >= 0.5 and margins.separates(step - squares.fit(pulls * (moves < 0.05), moves)):
            return True
        pulls = pulls * (1 - moves)
    raise Undecided


class _Margins:
    """A, on centred columns. Its rows have equal lengths, so that an outlier hides no other."""

    def __init__(self, data: Labelled) -> None:
        place, own = np.nonzero(data.belongs[data.rows])
        self.data, self.row, (n, classes) = data, data.rows[place], data.belongs.shape
        self.is_other = ~np.eye(classes, dtype=bool)[own]
        self.by_row = scipy.sparse.csr_array((np.ones(len(own)), (self.row, range(len(own)))), (n, len(own)))
        present = self.by_row.sum(1)
        self.X = Centred(data.X, typical_row(data.X, present) * data.fit_intercept, data.fit_intercept)
        # A geometric mean is hardly moved by an outlier.
        logs = counts = np.zeros(1 + data.X.shape[1])
        for rows, part in self.X.parts():
            sizes = abs(matrix.values(part))
            logs = logs + present[rows] @ matrix.with_values(part, np.log(sizes + (sizes == 0)))
            counts = counts + present[rows] @ matrix.with_values(part, 1.0 * (sizes > 0))
        self.scale = np.exp(logs / counts.clip(1))
        # Centring each part first takes longer, but keeps the digits of a column that is far from zero.
        self.is_far = (abs(self.X.centre) > 100 * self.scale[1:]).any()
        length = self._sizes(1 / self.scale)
        self.length = length + (length == 0)

    def _sizes(self, coef: Float[Array, " 1+d"]) -> Float[Array, "entries 1"]:
        return np.concatenate([abs(part) @ coef for _, part in self.X.parts()])[self.row, None]

    def of(self, direction: Direction) -> PerMargin:
        if self.is_far:
            logits = np.concatenate([part @ direction.T for _, part in self.X.parts()])
        else:
            logits = matrix.product(self.data.X, direction[:, 1:].T)
            logits += direction[:, 0] * self.data.fit_intercept - direction[:, 1:] @ self.X.centre
        logits = np.c_[np.zeros(len(self.row)), logits[self.row]]
        return (logits[~self.is_other][:, None] - logits) / self.length

    def on_logits(self, amounts: PerMargin, sign: int) -> Float[Array, "K-1 n"]:
        """Each row's totals by class, with `sign` on the margins in which a class is the other one."""
        return (self.by_row @ np.where(self.is_other, sign * amounts, amounts.sum(1, keepdims=True))).T[1:]

    def transposed(self, pulls: PerMargin) -> Direction:
        rows = self.on_logits(pulls / self.length, -1)
        if self.is_far:
            return sum(rows[:, place] @ part for place, part in self.X.parts())
        total = rows.sum(1, keepdims=True)
        coef = matrix.transposed_product(self.data.X, rows) - total * self.X.centre
        return np.c_[total * self.data.fit_intercept, coef]

    def separates(self, direction: Direction) -> bool:
        size, moves = abs(direction).max(0), self.of(direction)
        terms = self._sizes(size) / self.length
        raw = terms + abs(self.X.centre) @ size[1:] / self.length
        tie = 4 * rounding(raw, terms / 10 + moves.max(), self.data.dtype)
        return bool((moves >= -tie).all() and (moves > np.maximum(16 * tie, 0.25)).any())


class _LeastSquares:
    """Weighted fits by conjugate gradients, down to the rounding in a sum of these `pulls`."""

    def __init__(self, margins: _Margins, pulls: PerMargin) -> None:
        self.margins, X = margins, margins.data.X
        forces = margins.on_logits(pulls / margins.length, 1)
        (mean, spread), centre = column_moments(X, forces), margins.X.centre
        size = np.hypot(mean - centre, spread) + (0 if margins.is_far else abs(centre))
        size = np.c_[np.ones(len(forces)), size]
        self.noise = 4 * _EPS * forces.sum(1, keepdims=True) * np.where(size > 0, size, margins.scale)
        self.weight = margins.on_logits(pulls / margins.length**2, 1)
        self.total = self.weight.sum(1, keepdims=True)

    def balances(self, pulls: PerMargin) -> bool:
        return bool(np.mean((self.margins.transposed(pulls) / self.noise) ** 2) <= 1)

    def fit(self, weight: PerMargin, target: Array) -> Direction:
        margins, noise = self.margins, self.noise

        solve = functools.partial(
            scipy.sparse.linalg.cg,
            _operator(lambda direction: margins.transposed(weight * margins.of(direction)), 1 / noise),
            (margins.transposed(weight * target) / noise).ravel(),
            rtol=0,
            atol=noise.size**0.5 / 2,
        )
        # Most problems are solved long before a Gram matrix would be made.
        tries = [(self._by_diagonal, _FEW_ITERATIONS), (self._by_gram, _MOST_ITERATIONS)]
        is_wide, found = margins.data.X.shape[1] > MOST_GRAM_COLUMNS, None
        for guess, most in [(self._by_diagonal, _MOST_ITERATIONS)] if is_wide else tries:
            found, has_failed = solve(found, maxiter=most, M=_operator(guess, noise))
            if not has_failed:
                return found.reshape(noise.shape) / noise
        raise Undecided

    @functools.cached_property
    def _moments(self) -> tuple[Array, Array]:
        mean, spread = column_moments(self.margins.data.X, self.weight)
        if not self.margins.data.fit_intercept:
            return 0 * mean, np.hypot(mean, spread)
        return mean - self.margins.X.centre, spread

    def _by_diagonal(self, slope: Direction) -> Direction:
        mean, spread = self._moments
        coef = np.where(spread > 0, (slope[:, 1:] - mean * slope[:, :1]) / spread / spread, 0)
        return np.c_[slope[:, 0] - (mean * coef).sum(1), coef] / self.total

    @functools.cached_property
    def _factor(self) -> tuple[tuple, Array]:
        gram, unit = self.margins.X.unit_gram((self.weight / self.total).mean(0))
        np.fill_diagonal(gram, 1 + 1e-11)
        return scipy.linalg.cho_factor(gram, overwrite_a=True, check_finite=False), unit

    def _by_gram(self, slope: Direction) -> Direction:
        factor, unit = self._factor
        return scipy.linalg.cho_solve(factor, (slope / unit).T, check_finite=False).T / unit / self.total


def _operator(
    function: Callable[[Direction], Direction], scale: Direction
) -> scipy.sparse.linalg.LinearOperator:
    """A linear function between two scalings, on flat vectors."""
    return scipy.sparse.linalg.LinearOperator(
        (scale.size,) * 2,
        lambda flat: (function(flat.reshape(scale.shape) * scale) * scale).ravel(),
        dtype=float,
    )
