"""Scoring each fold's batch of fits on the rows that the fold held out."""

import math
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxlogreg._arrays import pick
from jaxlogreg._boundary.batch import Layout, lanes_of
from jaxlogreg._boundary.checks import as_array
from jaxlogreg._boundary.problem import Problem
from jaxlogreg._design.matrix import Matrix, is_in_memory
from jaxlogreg._design.parts import as_stream, equal_parts, rows_holding, select_rows
from jaxlogreg._model.params import Params
from jaxlogreg._results.prediction import logits_of
from jaxlogreg._results.scores import is_mean_score, row_scores, score

# The logits that are scored at once, so that a score's temporaries stay in the cache.
_CACHED_LOGITS = 1 << 15
# With fewer rows or members at once than these, NumPy's loops and the reading of X would dominate.
_LEAST_ROWS, _LEAST_MEMBERS = 64, 8
# The most entries of a stream, and the most logits of one pass over it, that are held at once.
_PART_ENTRIES, _PASS_LOGITS = 1 << 21, 1 << 25


def fold_scores(
    problem: Problem, params: Params, tests: Sequence[np.ndarray], scoring: Any
) -> Float[np.ndarray, "folds *batch"]:
    """`params` is NumPy, and leads with `(folds, *batch)`. `tests` holds each fold's rows, in order."""
    by_fold = [Params(*fold) for fold in zip(*params, strict=True)]
    if problem.host and is_mean_score(scoring):
        return _means(problem, by_fold, tests, scoring)
    return np.stack([_whole_scores(problem, *fold, scoring) for fold in zip(by_fold, tests, strict=True)])


def _batch_shape(problem: Problem, params: Params) -> tuple[int, ...]:
    return params.intercept.shape[: params.intercept.ndim - len(problem.model.likelihood.class_shape)]


def _means(
    problem: Problem, by_fold: list[Params], tests: Sequence[np.ndarray], scoring: str
) -> Float[np.ndarray, "folds *batch"]:
    """Scores that are means over rows: all members share each product, and all folds one pass over X."""
    likelihood, shape = problem.schema.likelihood, _batch_shape(problem, by_fold[0])
    totals, weights = np.zeros((2, len(tests), *shape))
    # Each product reads all the coefficients, so it should make at least as many logits.
    step = max(_CACHED_LOGITS // by_fold[0].intercept.size, _LEAST_ROWS, problem.X.shape[1])
    for place, part in _parts(problem.X):
        for fold, (params, test) in enumerate(zip(by_fold, tests, strict=True)):
            inside = test[slice(*test.searchsorted([place.start, place.stop]))]
            for rows in (inside[run] for run in _runs(len(inside), step)):
                offset = None if problem.offset is None else problem.offset[:, rows]
                logits = logits_of(likelihood, params, part[rows - place.start], offset)
                y, weight = problem.y[..., rows], problem.weight[..., rows]
                totals[fold] += np.einsum("...n,...n", row_scores(scoring, likelihood, logits, y), weight)
                weights[fold] += weight.sum(-1)
    return totals / weights


def _parts(X: Matrix) -> Iterable[tuple[slice, Matrix]]:
    if is_in_memory(X):
        return [(slice(0, X.shape[0]), X)]
    stream = as_stream(X)
    return equal_parts(stream, rows_holding(stream, _PART_ENTRIES))


def _whole_scores(
    problem: Problem, params: Params, rows: np.ndarray, scoring: Any
) -> Float[np.ndarray, "*batch"]:
    """One fold's scores, from all its rows at once and a few members at a time."""
    likelihood, members = problem.schema.likelihood, Layout(_batch_shape(problem, params))
    y, weight, lane = lanes_of(problem, members)
    y, weight = y[:, rows], weight[:, rows]
    params = Params(*(members.flatten(part, part.ndim - len(members.shape)) for part in params))
    logits_for, per_member = _logits_on(problem, rows), len(rows) * likelihood.outputs
    scored_together = max(_CACHED_LOGITS // per_member, 1)
    # Each product costs a pass over a stream, so there it serves many more members.
    step = (
        max(scored_together, _LEAST_MEMBERS)
        if is_in_memory(problem.X)
        else max(_PASS_LOGITS // per_member, 1)
    )
    scores = []
    for group in _runs(math.prod(members.shape), step):
        logits, own = logits_for(jax.tree.map(itemgetter(group), params)), lane[group]
        for few in _runs(len(own), scored_together):
            scores.append(score(scoring, likelihood, logits[few], pick(y, own[few]), pick(weight, own[few])))
    return members.restore(np.concatenate(scores))


def _runs(count: int, step: int) -> Iterable[slice]:
    return (slice(first, first + step) for first in range(0, count, step))


def _logits_on(problem: Problem, rows: np.ndarray) -> Callable[[Params], np.ndarray]:
    likelihood = problem.schema.likelihood

    def of_all_rows(params: Params) -> np.ndarray:
        """X may be sharded, so only the logits are gathered."""
        logits = as_array("logits", logits_of(likelihood, params, problem.X, problem.offset))
        return logits[:, rows].astype(float)

    if not problem.host:
        return of_all_rows
    X, offset = select_rows(problem.X, rows), None if problem.offset is None else problem.offset[:, rows]
    return lambda params: logits_of(likelihood, params, X, offset)
