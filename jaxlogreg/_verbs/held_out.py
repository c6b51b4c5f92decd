"""Fitting every fold of a batch, and scoring it on the rows that it held out."""

import functools
from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxlogreg._arrays import Array, pick
from jaxlogreg._boundary.batch import Layout, layout_of
from jaxlogreg._boundary.checks import as_array
from jaxlogreg._boundary.problem import Problem
from jaxlogreg._boundary.settings import Solving
from jaxlogreg._design import matrix
from jaxlogreg._design.parts import as_stream, equal_parts, rows_holding, select_rows
from jaxlogreg._model.params import Params
from jaxlogreg._results.fit import Fit
from jaxlogreg._results.prediction import logits_of
from jaxlogreg._results.scores import row_scores, score
from jaxlogreg._verbs.folds import Folds
from jaxlogreg._verbs.run import run

# The most logits that are scored at once.
_ENTRIES = 1 << 18
# The most entries of a stream, and the most logits of one pass over it, that are held at once.
_PART_ENTRIES, _PASS_LOGITS = 1 << 21, 1 << 25


class HeldOut(NamedTuple):
    """What validating one batch shows. All but `path` are NumPy; scores are NaN where a fit failed."""

    path: Fit
    scores: Float[np.ndarray, "folds *batch"]
    mean: Float[np.ndarray, "*batch"]
    stderr: Float[np.ndarray, "*batch"]
    # The status of every fit that was made.
    status: Int[np.ndarray, "fits *batch"]
    # One member's out-of-fold probabilities `(n, K)`, from its index in the batch.
    proba: Callable[[tuple[int, ...]], np.ndarray]


def validate_folds(
    problem: Problem, l1: Array, l2: Array, solving: Solving, scoring: Any, folds: Folds
) -> HeldOut:
    shape, n = layout_of(problem, l1, l2).shape, problem.X.shape[0]
    _check_folds(problem, folds)
    # The last lane is all rows.
    train = np.concatenate([folds.train, np.ones((1, n), bool)]).reshape(-1, *[1] * len(shape), n)
    fits = run(problem.replace(weight=train * problem.weight), l1, l2, solving)
    status, likelihood = np.asarray(fits.status), problem.schema.likelihood
    params = Params(*(np.asarray(part) for part in fits.params))
    # A failed member's NaN must not reach a caller's scoring function.
    by_fold = [Params(*(np.nan_to_num(part[fold]) for part in params)) for fold in range(len(folds.test))]
    is_mean = not callable(scoring) and scoring != "auc"
    method = _streamed_means if is_mean and not matrix.is_in_memory(problem.X) else _scores
    scores = method(problem, shape, by_fold, folds.test, scoring)
    scores = np.where(status[:-1] == 0, scores, np.nan)
    stderr = scores.std(0, ddof=1) / np.sqrt(len(scores)) if len(scores) > 1 else 0 * scores[0]

    def proba(member: tuple[int, ...]) -> np.ndarray:
        chosen = Params(*(part[(slice(-1), *member)] for part in params))
        total = np.zeros((n, likelihood.classes))
        every_row = as_array("logits", logits_of(likelihood, chosen, problem.X, problem.offset))
        for test, logits in zip(folds.test, every_row, strict=True):
            total[test] += likelihood.proba(logits[test])
        times = folds.test.sum(0)[:, None]
        return total / np.where(times > 0, times, np.nan)

    return HeldOut(fits[-1], scores, scores.mean(0), stderr, status, proba)


def _check_folds(problem: Problem, folds: Folds) -> None:
    n, likelihood = problem.X.shape[0], problem.schema.likelihood
    y, weight = (Layout(problem.lane_shape).flatten(array, 1) for array in (problem.y, problem.weight))
    for fold, (train, test) in enumerate(zip(*folds, strict=True)):
        if not (weight * test).any(1).all():
            raise ValueError(
                f"Fold {fold} holds out no row with a positive weight. Use fewer or other folds."
            )
        present = likelihood.class_totals(y, weight * train) > 0
        if not present.any(1).all():
            raise ValueError(f"Fold {fold} leaves none of the {n} rows to train on. Hold out fewer.")
        # Among several targets, only the one that lacks a class fails.
        for absent in np.flatnonzero(~present.any(0) & problem.model.fit_intercept):
            raise ValueError(
                f"Fold {fold} has no row of class {problem.schema.labels.values[absent]!r} to train on. "
                "Use stratified folds (folds=5), with at least two rows of each class, or merge rare classes."
            )


def _scores(
    problem: Problem, shape: tuple[int, ...], by_fold: list[Params], tests: np.ndarray, scoring: Any
) -> Float[np.ndarray, "folds *batch"]:
    measure = functools.partial(score, scoring, problem.schema.likelihood)
    return np.stack([_measured(problem, shape, *fold, measure) for fold in zip(by_fold, tests, strict=True)])


def _streamed_means(
    problem: Problem, shape: tuple[int, ...], by_fold: list[Params], tests: np.ndarray, scoring: str
) -> Float[np.ndarray, "folds *batch"]:
    """Scores that are means over rows, for all folds and members in one pass."""

    def total(logits: Array, y: Array, weight: Array) -> Array:
        return (row_scores(scoring, problem.schema.likelihood, logits, y) * weight).sum(-1)

    X, totals = as_stream(problem.X), np.zeros((len(tests), *shape))
    for rows, part in equal_parts(X, rows_holding(X, _PART_ENTRIES)):
        y, weight, offset = jax.tree.map(itemgetter((..., rows)), (problem.y, problem.weight, problem.offset))
        piece = problem.replace(X=part, y=y, weight=weight, offset=offset)
        for fold in np.flatnonzero(tests[:, rows].any(1)):
            totals[fold] += _measured(piece, shape, by_fold[fold], tests[fold, rows], total)
    return totals / np.stack([np.broadcast_to(problem.weight @ test, shape) for test in tests])


def _measured(
    problem: Problem, shape: tuple[int, ...], params: Params, test: np.ndarray, measure: Callable
) -> Float[np.ndarray, "*batch"]:
    """`measure(logits, y, weight)` for each member of one fold, on its held-out rows."""
    members, lanes, rows = Layout(shape), Layout(problem.lane_shape), np.flatnonzero(test)
    lane = members.flatten(np.arange(np.prod(lanes.shape, dtype=int)).reshape(lanes.shape))
    y, weight = (lanes.flatten(array[..., rows], 1) for array in (problem.y, problem.weight))
    params = Params(*(members.flatten(part, part.ndim - len(shape)) for part in params))
    logits_for, per_member = _logits_on(problem, rows), len(rows) * problem.schema.likelihood.outputs
    in_memory = matrix.is_in_memory(problem.X)
    step = max(_ENTRIES // per_member, 8) if in_memory else max(_PASS_LOGITS // per_member, 1)
    scores = []
    for group in (slice(first, first + step) for first in range(0, len(lane), step)):
        logits, own = logits_for(Params(*(array[group] for array in params))), lane[group]
        # A stream's groups are large, to save passes, and a score's temporaries are many times their size.
        for part in [slice(None)] if in_memory else (slice(one, one + 1) for one in range(len(own))):
            scores.append(measure(logits[part], pick(y, own[part]), pick(weight, own[part])))
    return members.restore(np.concatenate(scores))


def _logits_on(problem: Problem, rows: np.ndarray) -> Callable[[Params], np.ndarray]:
    likelihood = problem.schema.likelihood

    def of_all_rows(params: Params) -> np.ndarray:
        logits = as_array("logits", logits_of(likelihood, params, problem.X, problem.offset))
        return logits[:, rows].astype(float)

    if not problem.host:
        return of_all_rows
    X, offset = (
        select_rows(problem.X, rows),
        None if problem.offset is None else problem.offset[:, rows],
    )
    return lambda params: logits_of(likelihood, params, X, offset)
