"""`tune`: L2 strengths found by the gradient of a criterion."""

import dataclasses
from typing import Any, Unpack

import numpy as np
from jaxtyping import Float

from jaxlogreg._arrays import numerics
from jaxlogreg._boundary.batch import layout_of
from jaxlogreg._boundary.checks import as_flag, refuse_traced
from jaxlogreg._boundary.problem import Problem, read_problem
from jaxlogreg._boundary.report import raise_if_separated, warn_of_failures
from jaxlogreg._boundary.settings import Keywords, Solving, read_solving, refuse_unknown
from jaxlogreg._design.matrix import column_moments
from jaxlogreg._inference.expansion import Spans
from jaxlogreg._results.fit import Fit
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._verbs.criteria import Criteria, as_host, as_trials
from jaxlogreg._verbs.grids import read_grid
from jaxlogreg._verbs.run import run

_NO_L1 = np.array(0.0)
_SCANNED, _MOST_VALLEYS = 16, 3
# How far, in the logarithm, a strength may go past the automatic grid, or past the common strength.
_BEYOND_GRID, _BEYOND_COMMON = np.log(1e6), np.log(1e6)
# Left free, a strength for every column overfits the criterion. Their logarithms get a prior this wide.
_PRIOR_SCALE = 3.0
_MOST_ITERATIONS = 200
# Columns whose spreads are this close, in the logarithm, are on one scale.
_ALIKE = np.log(4)


def tune(
    X: Any, y: Any = None, *, criterion: str = "loo", per_feature: bool = False, **keywords: Unpack[Keywords]
) -> Fit:
    """The fit whose `l2` is best by a criterion that needs no held-out rows.

    Parameters
    ----------
    criterion : "loo" or "evidence"
        The approximate leave-one-out log loss, or the Laplace approximation to the marginal likelihood.
    per_feature : bool
        Give each column its own strength, `fit.l2 * fit.penalty_weight`.
    **keywords
        As for `fit`, but for the strengths, `firth`, `history` and optax solvers. The evidence takes no
        `class_weight`, `row_loss` or `penalty`. A `penalty_weight` of 0 stays 0.
    """
    refuse_unknown("tune", keywords, Keywords.__annotations__.keys() - {"history", "batch_size"})
    refuse_traced("tune", X, y, keywords)
    per_feature, problem = as_flag("per_feature", per_feature), read_problem(X, y, keywords)
    _check(problem, criterion, keywords)
    host = as_trials(as_host(problem))[0]
    solving = read_solving(host, keywords)
    starts = _starting_multipliers(host, per_feature)
    fits = (_SCANNED + _MOST_ITERATIONS) * len(starts) + _MOST_ITERATIONS * per_feature
    with Progress(fits, solving.progress) as progress:
        found = []
        for multiplier in starts:
            scaled = host.replace(penalty_weight=host.penalty_weight * multiplier)
            search = _Search(scaled, solving, criterion, progress)
            found.append((*search.common(), multiplier, dataclasses.replace(search, spans=None)))
        _, l2, multiplier, search = min(found, key=lambda each: each[0])
        if per_feature:
            l2, apart = search.separate(l2)
            multiplier = multiplier * apart
    problem = problem.replace(penalty_weight=problem.penalty_weight * multiplier)
    result = run(problem, _NO_L1, l2, read_solving(problem, keywords)._replace(start=search.solving.start))
    if problem.host:
        raise_if_separated(problem, _NO_L1, l2, result.params, result.status)
        warn_of_failures(result.status)
    return result


def _check(problem: Problem, criterion: Any, keywords: Keywords) -> None:
    if not isinstance(criterion, str) or criterion not in ("loo", "evidence"):
        raise ValueError(f'criterion is {criterion!r}; pass "loo" or "evidence".')
    for name in ("class_weight", "row_loss", "penalty"):
        if criterion == "evidence" and keywords.get(name) is not None:
            raise ValueError(f'With {name} the objective is no posterior, so it has no evidence. Use "loo".')
    if not isinstance(keywords.get("solver", "auto"), str):
        raise ValueError('tune needs exact minima, so solver must be "auto", "newton" or "lbfgs".')
    if shape := layout_of(problem, _NO_L1, _NO_L1).shape:
        raise ValueError(f"y and sample_weight make a batch of shape {shape}; call tune once for each.")
    if not problem.penalty_weight.any():
        raise ValueError("No column has a positive penalty_weight, so there is no strength to tune.")


def _starting_multipliers(problem: Problem, per_feature: bool) -> list[np.ndarray]:
    """On raw scales, one strength leaves most columns free or crushed, where the criterion has no slope to
    follow. So strengths in proportion to the columns' variances are tried too."""
    ones, penalized = np.ones(problem.X.shape[1]), problem.penalty_weight > 0
    if not per_feature or problem.standardize:
        return [ones]
    spread = column_moments(problem.X, problem.weight.reshape(1, -1))[1][0]
    varies = penalized & (spread > 0)
    logs = np.log(spread[varies])
    if not len(logs) or np.ptp(logs) < _ALIKE:
        return [ones]
    variances = ones.copy()
    variances[varies] = np.exp(2 * (logs - logs.mean()))
    return [ones, variances]


@dataclasses.dataclass
class _Search:
    """Each fit starts from the one before."""

    problem: Problem
    solving: Solving
    criterion: str
    progress: Progress
    spans: Spans | None = None

    def _criteria(self, l2: np.ndarray, multiplier: Any = 1.0) -> Criteria:
        problem = self.problem.replace(penalty_weight=self.problem.penalty_weight * multiplier)
        fits = run(problem, _NO_L1, np.asarray(l2), self.solving, self.progress)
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
        ends = np.log(read_grid(self.problem, 0, "auto").l2[[0, -1]])
        scan = np.linspace(ends[0], ends[1], _SCANNED)
        with numerics(host=True):
            criteria = self._criteria(np.exp(scan))
            values, converged = np.full(_SCANNED, np.inf), np.flatnonzero(criteria.converged)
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
    import scipy.optimize

    seen = [(np.inf, start)]

    def recorded(position: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = function(position)
        if np.isfinite(value) and np.isfinite(gradient).all():
            seen.append((value, position.copy()))
            return value, gradient
        # The line search can back away from a high value, but not from an infinite one.
        return seen[min(1, len(seen) - 1)][0] + 1, np.zeros_like(position)

    options = {"maxfun": _MOST_ITERATIONS, "gtol": slope, "ftol": 1e-3 * slope**1.5, "maxls": 6}
    scipy.optimize.minimize(
        recorded, start, jac=True, method="L-BFGS-B", bounds=scipy.optimize.Bounds(low, high), options=options
    )
    return min(seen, key=lambda each: each[0])
