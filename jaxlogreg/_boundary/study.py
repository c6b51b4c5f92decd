"""What `infer`, `laplace` and `sample` ask of their input, beyond what every fit does."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, TypedDict

import numpy as np

from jaxlogreg._boundary.checks import as_numbers, listed, refuse_traced, require
from jaxlogreg._boundary.columns import matched_by_name
from jaxlogreg._boundary.limits import check_hessian
from jaxlogreg._boundary.problem import Problem, read_problem
from jaxlogreg._boundary.settings import refuse_unknown
from jaxlogreg._design.chunks import Chunks
from jaxlogreg._design.matrix import on_host
from jaxlogreg._design.statistics import column_moments
from jaxlogreg._inference.prior import Prior
from jaxlogreg._inference.study import DependentTerms

# The default priors: of a coefficient times its column's standard deviation, and of the mean row's logit.
_EFFECT_SCALE, _LOGIT_SCALE = 2.5, 10.0


class StudyKeywords(TypedDict, total=False):
    sample_weight: Any
    offset: Any
    fit_intercept: bool
    classes: Any


def read_study(verb: str, X: Any, y: Any, keywords: Mapping[str, Any], *others: Any) -> Problem:
    """A host problem of one model, whose whole Hessian fits in memory."""
    refuse_unknown(verb, keywords, StudyKeywords.__annotations__)
    refuse_traced(verb, X, y, keywords.get("sample_weight"), keywords.get("offset"), others)
    refuse_chunks(verb, X)
    problem = read_problem(on_host(X), y, keywords)
    if problem.lane_shape:
        raise ValueError(
            f"y and sample_weight make a batch of shape {problem.lane_shape}, and {verb} takes one model. "
            "Give one label and one weight for each row."
        )
    if not problem.X.shape[1] and not problem.model.fit_intercept:
        raise ValueError("X has no columns and fit_intercept is False, so there is nothing to estimate.")
    check_width(verb, problem)
    return problem


def refuse_chunks(user: str, X: Any) -> None:
    if isinstance(X, Chunks):
        raise ValueError(
            f"X is a Chunks, and {user} needs all rows in memory. Pass an array or a data frame."
        )


def parameter_count(problem: Problem) -> int:
    return problem.model.likelihood.outputs * (1 + problem.X.shape[1])


def check_width(user: str, problem: Problem) -> None:
    check_hessian(user, parameter_count(problem), "Use fewer columns, or bootstrap a fit with l2.")


def read_prior(problem: Problem, prior_scale: Any) -> Prior:
    (mean,), (spread,) = column_moments(problem.X, problem.weight[None])
    # A constant column has no spread, so its size stands in.
    default = _EFFECT_SCALE / np.where(spread > 0, spread, np.where(mean != 0, abs(mean), 1))
    if prior_scale is None:
        return Prior(default, _LOGIT_SCALE, mean)
    scale = _given_scales(problem, prior_scale, default)
    flat = np.isinf(scale).all() and scale.size
    return Prior(np.broadcast_to(scale, mean.shape), np.inf if flat else _LOGIT_SCALE, mean)


def _given_scales(problem: Problem, prior_scale: Any, default: np.ndarray) -> np.ndarray:
    """Scales by name leave the other columns at their defaults."""
    listing = matched_by_name("prior_scale", prior_scale, problem.schema.columns)
    scale = as_numbers("prior_scale", listing).astype(np.float64)
    if scale.shape not in ((), default.shape):
        raise ValueError(
            f"prior_scale has shape {scale.shape}; give one number, or {len(default):,}: one a column."
        )
    require("prior_scale", scale, scale > 0, "it must be positive, or inf for a flat prior")
    if listing is prior_scale:
        return scale
    named = matched_by_name(
        "prior_scale", {name: 0 for name, _ in prior_scale.items()}, problem.schema.columns
    )
    return np.where(np.equal(named, 0), scale, default)


@contextlib.contextmanager
def naming_dependence(problem: Problem, consequence: str) -> Iterator[None]:
    """`consequence` ends the sentence that names the dependent columns, and gives the remedy."""
    try:
        yield
    except DependentTerms as error:
        names = problem.schema.feature_names or range(problem.X.shape[1])
        columns, intercept = [names[term - 1] for term in error.terms if term], 0 in error.terms
        if len(columns) == 1:
            found = (
                f"Column {columns[0]!r} of X is {'constant' if intercept else 'zero'} on the rows that count"
            )
        else:
            found = (
                f"Columns {listed(columns, 20)} of X{' and the intercept' * intercept} are linearly dependent"
            )
        raise ValueError(f"{found}, {consequence}") from None
