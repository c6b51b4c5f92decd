"""`tune`: L2 strengths found by the gradient of a criterion."""

import dataclasses
from typing import Any, Unpack

import numpy as np

from jaxlogreg._boundary.batch import layout_of
from jaxlogreg._boundary.checks import as_flag, refuse_traced
from jaxlogreg._boundary.problem import Problem, read_problem
from jaxlogreg._boundary.report import raise_if_separated, warn_of_failures
from jaxlogreg._boundary.settings import Keywords, read_solving, refuse_unknown
from jaxlogreg._design.statistics import column_moments
from jaxlogreg._results.fit import Fit
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._verbs.criteria import as_host, as_trials
from jaxlogreg._verbs.firth import NO_PENALTY
from jaxlogreg._verbs.grids import read_grid
from jaxlogreg._verbs.run import run
from jaxlogreg._verbs.search import MOST_ITERATIONS, SCANNED, Search

# Columns whose spreads are this close, in the logarithm, are on one scale.
_ALIKE = np.log(4)


def tune(
    X: Any, y: Any = None, *, criterion: str = "loo", per_feature: bool = False, **keywords: Unpack[Keywords]
) -> Fit:
    """The fit whose `l2` is best by a criterion that needs no held-out rows.

    Parameters
    ----------
    criterion : "loo" or "evidence"
        The leave-one-out log loss, or the Laplace approximation to the marginal likelihood.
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
    fits = (SCANNED + MOST_ITERATIONS) * len(starts) + MOST_ITERATIONS * per_feature
    with Progress(fits, solving.progress) as progress:
        found = []
        for multiplier in starts:
            scaled = host.replace(penalty_weight=host.penalty_weight * multiplier)
            ends = np.log(read_grid(scaled, 0, "auto").l2[[0, -1]])
            search = Search(scaled, solving, criterion, progress, ends)
            found.append((*search.common(), multiplier, dataclasses.replace(search, spans=None)))
        _, l2, multiplier, search = min(found, key=lambda each: each[0])
        if per_feature:
            l2, apart = search.separate(l2)
            multiplier = multiplier * apart
        elif criterion == "loo":
            l2 = search.confirmed(l2)
    problem = problem.replace(penalty_weight=problem.penalty_weight * multiplier)
    result = run(
        problem, NO_PENALTY, l2, read_solving(problem, keywords)._replace(start=search.solving.start)
    )
    if problem.host:
        raise_if_separated(problem, NO_PENALTY, l2, result.params, result.status)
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
    if shape := layout_of(problem, NO_PENALTY, NO_PENALTY).shape:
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
