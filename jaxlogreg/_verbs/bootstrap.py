"""`bootstrap`: each replicate is a vector of weights on the same rows."""

import math
from typing import Any, Unpack

import numpy as np

from jaxlogreg._boundary import limits
from jaxlogreg._boundary.batch import layout_of
from jaxlogreg._boundary.checks import as_count, refuse_traced
from jaxlogreg._boundary.problem import read_problem
from jaxlogreg._boundary.report import raise_if_separated, warn_of_failures
from jaxlogreg._boundary.settings import Keywords, read_solving, refuse_unknown
from jaxlogreg._results.bootstrap import Bootstrap
from jaxlogreg._results.fit import join_fits
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._verbs.grids import read_grid
from jaxlogreg._verbs.run import run

# The most weights that exist at once.
_ENTRIES = 1 << 23


def bootstrap(
    X: Any,
    y: Any,
    *,
    l2: Any = 0.0,
    l1: Any = 0.0,
    num: int = 1000,
    seed: int = 0,
    **keywords: Unpack[Keywords],
) -> Bootstrap:
    """Fit `num` samples of the rows, drawn with replacement.

    Each sample has as many rows as `sample_weight` sums to, and its own standardizing and class balancing.
    From a table of counts, given as proportions weighted by their trials, it draws single trials.

    Parameters
    ----------
    l2, l1 : floats, arrays or "auto"
        As for `sweep`.
    num, seed : int
    **keywords
        As for `fit`, but for `firth`.
    """
    refuse_unknown("bootstrap", keywords, Keywords.__annotations__.keys() - {"history"})
    refuse_traced("bootstrap", X, y, l1, l2, keywords)
    num, rng = as_count("num", num, 2), np.random.default_rng(as_count("seed", seed, 0))
    problem = read_problem(X, y, keywords)
    weight = _frequencies(problem.weight)
    solving = read_solving(problem, {**keywords, "seed": seed})
    problem, l1, l2, _ = read_grid(problem, l1, l2)
    members = num * math.prod(layout_of(problem, l1, l2).shape)
    limits.check_fits(members, problem.model.likelihood.outputs, problem.X.shape[1])
    fit = run(problem, l1, l2, solving)
    if problem.host and not fit.shape:
        raise_if_separated(problem, l1, l2, fit.params, fit.status)
    if isinstance(solving.settings.solver, str) and np.all(fit.converged):
        solving = solving._replace(start=problem.model.likelihood.pack(fit.params))
    most = max(_ENTRIES // (len(weight) * math.prod(problem.lane_shape)), 1)
    parts, is_table = [], problem.counts_trials
    with Progress(members, solving.progress) as progress:
        for first in range(0, num, most):
            counts = _resample(weight, min(most, num - first), rng)
            counts = counts.reshape(-1, *[1] * len(fit.shape), len(weight))
            y = rng.binomial(counts.astype(int), problem.y) / counts.clip(1) if is_table else problem.y
            parts.append(run(problem.replace(y=y, weight=counts), l1, l2, solving, progress))
    fits = join_fits(parts, 0)
    if problem.host:
        warn_of_failures(np.append(fits.status, fit.status) if np.any(fit.status) else fits.status)
    return Bootstrap(fit, fits)


def _frequencies(weight: np.ndarray) -> np.ndarray:
    if weight.ndim > 1:
        raise ValueError(f"sample_weight has shape {weight.shape}; bootstrap takes one weight for each row.")
    if not 2 <= weight.sum().round() < 2**62:
        raise ValueError(
            f"sample_weight sums to {weight.sum():.3g}, which bootstrap takes as the number of rows to draw. "
            "Scale it to sum to the size of the sample."
        )
    return weight


def _resample(weight: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """How often each of `count` samples holds each row."""
    n, size = len(weight), round(weight.sum())
    if size > 16 * n or (weight % 1).any():
        return rng.multinomial(size, weight / weight.sum(), count).astype(float)
    # Drawing rows one by one is several times faster, and gives whole weights the samples of repeated rows.
    rows = np.repeat(np.arange(n), weight.astype(int))
    return np.stack(
        [np.bincount(rows[drawn], minlength=n) for drawn in rng.integers(size, size=(count, size))],
        dtype=float,
    )
