"""Fitting every fold of a batch, and scoring it on the rows that it held out."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxlogreg._arrays import Array, pick
from jaxlogreg._boundary.batch import Layout, layout_of
from jaxlogreg._boundary.problem import Problem
from jaxlogreg._boundary.settings import Solving
from jaxlogreg._design.matrix import Matrix
from jaxlogreg._model.params import Params
from jaxlogreg._results.fit import Fit
from jaxlogreg._results.prediction import logits_of
from jaxlogreg._results.scores import score
from jaxlogreg._verbs.folds import Folds
from jaxlogreg._verbs.run import run

# The most logits that are scored at once.
_ENTRIES = 1 << 18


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
    scores = np.stack(
        [
            _fold_scores(problem, shape, Params(*(part[fold] for part in params)), test, scoring)
            for fold, test in enumerate(folds.test)
        ]
    )
    scores = np.where(status[:-1] == 0, scores, np.nan)
    stderr = scores.std(0, ddof=1) / np.sqrt(len(scores)) if len(scores) > 1 else 0 * scores[0]

    def proba(member: tuple[int, ...]) -> np.ndarray:
        chosen = Params(*(part[(slice(-1), *member)] for part in params))
        total = np.zeros((n, likelihood.classes))
        for test, logits in zip(
            folds.test, np.asarray(logits_of(likelihood, chosen, problem.X, problem.offset)), strict=True
        ):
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


def _fold_scores(
    problem: Problem, shape: tuple[int, ...], params: Params, test: np.ndarray, scoring: Any
) -> np.ndarray:
    likelihood, members, rows = problem.schema.likelihood, Layout(shape), np.flatnonzero(test)
    lanes = Layout(problem.lane_shape)
    lane = members.flatten(np.arange(np.prod(lanes.shape, dtype=int)).reshape(lanes.shape))
    y, weight = (lanes.flatten(array[..., rows], 1) for array in (problem.y, problem.weight))
    params = Params(*(members.flatten(part, part.ndim - len(shape)) for part in params))
    logits_for = _logits_on(problem, rows)
    step = max(_ENTRIES // (len(rows) * likelihood.outputs), 8)
    scores = []
    for part in (slice(first, first + step) for first in range(0, len(lane), step)):
        # A failed member's NaN must not reach a caller's scoring function.
        logits = logits_for(Params(*(np.nan_to_num(array[part]) for array in params)))
        scores.append(score(scoring, likelihood, logits, pick(y, lane[part]), pick(weight, lane[part])))
    return members.restore(np.concatenate(scores))


def _logits_on(problem: Problem, rows: np.ndarray) -> Callable[[Params], np.ndarray]:
    likelihood = problem.schema.likelihood
    if not problem.host:
        return lambda params: np.asarray(logits_of(likelihood, params, problem.X, problem.offset), float)[
            :, rows
        ]
    X: Matrix = problem.X[rows]
    offset = None if problem.offset is None else problem.offset[:, rows]
    return lambda params: logits_of(likelihood, params, X, offset)
