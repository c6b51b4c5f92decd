"""The search for the L2 strengths that minimize a criterion."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float
lazy import scipy.optimize

from jaxlogreg._arrays import numerics
from jaxlogreg._boundary.problem import Problem
from jaxlogreg._boundary.settings import Solving
from jaxlogreg._inference.expansion import Spans
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._verbs.criteria import Criteria
from jaxlogreg._verbs.firth import NO_PENALTY
from jaxlogreg._verbs.leave_one_out import validate_rows
from jaxlogreg._verbs.refits import estimate_of
from jaxlogreg._verbs.run import run

SCANNED, _MOST_VALLEYS = 16, 3
# How far, in the logarithm, a strength may go past the automatic grid, or past the common strength.
_BEYOND_GRID, _BEYOND_COMMON = np.log(1e6), np.log(1e6)
# Left free, a strength for every column overfits the criterion. Their logarithms get a prior this wide.
_PRIOR_SCALE = 3.0
MOST_ITERATIONS = 200
# Refits give no gradient, so their strengths are scanned, this far apart in the logarithm.
_REFITTED_STEP = 0.5


@dataclasses.dataclass
class Search:
    """Each fit starts from the one before."""

    problem: Problem
    solving: Solving
    criterion: str
    progress: Progress
    # The logarithms of the automatic grid's strongest and weakest strength.
    ends: np.ndarray
    spans: Spans | None = None

    def _criteria(self, l2: np.ndarray, multiplier: Any = 1.0) -> Criteria:
        problem = self.problem.replace(penalty_weight=self.problem.penalty_weight * multiplier)
        fits = run(problem, NO_PENALTY, np.asarray(l2), self.solving, self.progress)
        criteria = Criteria(problem, fits, "tune", self.spans)
        self.spans = criteria.spans
        return criteria

    def _evaluate(self, l2: np.ndarray, multiplier: Any = 1.0) -> tuple[float, Float[np.ndarray, " d"]]:
        """The criterion, summed over the rows, and its gradient in the logarithm of each strength."""
        with numerics(host=True):
            criteria = self._criteria(l2, multiplier)
            if not criteria.converged[0]:
                return np.inf, np.zeros(self.problem.X.shape[1])
            self.solving = self.solving._replace(start=criteria.theta[0])
            result, frequency = next(getattr(criteria, self.criterion)([0])), criteria.frequency(0)
            rows = np.maximum(frequency, frequency > 0).sum()
            return rows * result.value, rows * result.gradient()

    def common(self) -> tuple[float, np.ndarray]:
        """The least criterion of a single strength, and that strength. A coarse scan finds the valleys."""
        scan = np.linspace(self.ends[0], self.ends[1], SCANNED)
        with numerics(host=True):
            criteria = self._criteria(np.exp(scan))
            values, converged = np.full(SCANNED, np.inf), np.flatnonzero(criteria.converged)
            values[converged] = [result.value for result in getattr(criteria, self.criterion)(converged)]
        values = np.nan_to_num(np.pad(values, 1, constant_values=np.inf), nan=np.inf, posinf=np.inf)
        valleys = np.flatnonzero((values[1:-1] < values[:-2]) & (values[1:-1] <= values[2:]))
        edges = np.r_[scan[0] + _BEYOND_GRID, scan, scan[-1] - _BEYOND_GRID]

        def along(position: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self._evaluate(np.exp(position[0]))
            return value, gradient.sum(keepdims=True)

        # If no fit converged, the last one will say why.
        found = [(np.inf, scan[:1], self.solving)]
        for at in valleys[np.argsort(values[1 + valleys])][:_MOST_VALLEYS]:
            self.solving = self.solving._replace(start=criteria.theta[at])
            found.append((*_minimize(along, scan[[at]], edges[at + 2], edges[at]), self.solving))
        value, position, self.solving = min(found, key=lambda each: each[0])
        return value, np.exp(position).reshape(())

    def confirmed(self, l2: np.ndarray) -> np.ndarray:
        """The best strength once doubtful rows are refitted. One step flatters weak penalties, so that
        search reaches up to the strongest."""
        with numerics(host=True):
            criteria = self._criteria(l2)
            steps = criteria.loo(np.flatnonzero(criteria.converged))
            if not any(estimate_of(step, criteria.labels(0)).is_doubtful for step in steps):
                return l2
        grid = l2 * np.exp(np.arange(max(np.ceil(self.ends[0] - np.log(l2)), 2), -2, -_REFITTED_STEP))
        solving = self.solving._replace(start=None, progress=False)
        scores = validate_rows(self.problem, NO_PENALTY, grid, solving, "log_loss").mean
        return np.asarray(grid[np.nan_to_num(scores, nan=np.inf).argmin()])

    def separate(self, l2: np.ndarray) -> tuple[np.ndarray, Float[np.ndarray, " d"]]:
        """A common strength, and multipliers of it whose geometric mean is 1."""
        penalized = self.problem.penalty_weight > 0

        def multiplier_at(position: np.ndarray) -> np.ndarray:
            multiplier = np.ones(len(penalized))
            multiplier[penalized] = np.exp(position)
            return multiplier

        def with_prior(position: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self._evaluate(l2, multiplier_at(position))
            apart = (position - position.mean()) / _PRIOR_SCALE
            return value + apart @ apart / 2, gradient[penalized] + apart / _PRIOR_SCALE

        position = _minimize(with_prior, np.zeros(penalized.sum()), -_BEYOND_COMMON, _BEYOND_COMMON, 1e-3)[1]
        return np.asarray(l2 * np.exp(position.mean())), multiplier_at(position - position.mean())


def _minimize(
    function: Any, start: np.ndarray, low: float, high: float, slope: float = 1e-6
) -> tuple[float, np.ndarray]:
    """The least value seen, and where. A point at which the fit failed has the value inf."""
    seen = [(np.inf, start)]

    def recorded(position: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = function(position)
        if np.isfinite(value) and np.isfinite(gradient).all():
            seen.append((value, position.copy()))
            return value, gradient
        # The line search can back away from a high value, but not from an infinite one.
        return seen[min(1, len(seen) - 1)][0] + 1, np.zeros_like(position)

    options = {"maxfun": MOST_ITERATIONS, "gtol": slope, "ftol": 1e-3 * slope**1.5, "maxls": 6}
    scipy.optimize.minimize(
        recorded, start, jac=True, method="L-BFGS-B", bounds=scipy.optimize.Bounds(low, high), options=options
    )
    return min(seen, key=lambda each: each[0])
