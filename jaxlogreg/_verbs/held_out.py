"""Fitting every fold of a batch, and scoring it on the rows that it held out."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxlogreg._arrays import Array
from jaxlogreg._boundary.batch import layout_of
from jaxlogreg._boundary.checks import as_array
from jaxlogreg._boundary.problem import Problem
from jaxlogreg._boundary.settings import Solving
from jaxlogreg._model.params import Params
from jaxlogreg._results.fit import Fit
from jaxlogreg._results.prediction import logits_of
from jaxlogreg._verbs.fold_scores import fold_scores
from jaxlogreg._verbs.folds import Folds
from jaxlogreg._verbs.run import run


class HeldOut(NamedTuple):
    """What validating one batch shows. All but `path` are NumPy; scores are NaN where a fit failed."""

    path: Fit
    scores: Float[np.ndarray, "folds *batch"]
    mean: Float[np.ndarray, "*batch"]
    stderr: Float[np.ndarray, "*batch"]
    # The status of every fit that was made; those of `path` come last.
    status: Int[np.ndarray, "fits *batch"]
    # One member's out-of-fold probabilities `(n, K)`, from its index in the batch.
    proba: Callable[[tuple[int, ...]], np.ndarray]


def validate_folds(
    problem: Problem, l1: Array, l2: Array, solving: Solving, scoring: Any, folds: Folds
) -> HeldOut:
    shape, n = layout_of(problem, l1, l2).shape, problem.X.shape[0]
    # The last lane is all rows.
    train = np.concatenate([folds.train, np.ones((1, n), bool)]).reshape(-1, *[1] * len(shape), n)
    reported = (np.arange(len(train)) == len(folds.train)).reshape(train.shape[:-1])
    fits = run(problem.replace(weight=train * problem.weight), l1, l2, solving._replace(reported=reported))
    status, params = np.asarray(fits.status), Params(*(np.asarray(part)[:-1] for part in fits.params))
    # A failed member's NaN must not reach a caller's scoring function.
    finite = Params(*map(np.nan_to_num, params)) if status.any() else params
    scores = np.where(status[:-1] == 0, fold_scores(problem, finite, folds.tests, scoring), np.nan)
    stderr = scores.std(0, ddof=1) / np.sqrt(len(scores)) if len(scores) > 1 else 0 * scores[0]

    def proba(member: tuple[int, ...]) -> np.ndarray:
        return _out_of_fold(problem, Params(*(part[:, *member] for part in params)), folds)

    return HeldOut(fits[-1], scores, scores.mean(0), stderr, status, proba)


def _out_of_fold(problem: Problem, by_fold: Params, folds: Folds) -> Float[np.ndarray, "n K"]:
    """Each row's probabilities, averaged over the folds that held it out."""
    likelihood, n = problem.schema.likelihood, problem.X.shape[0]
    every_row = as_array("logits", logits_of(likelihood, by_fold, problem.X, problem.offset))
    logits = [of_fold[test] for of_fold, test in zip(every_row, folds.tests, strict=True)]
    rows, proba = np.concatenate(folds.tests), likelihood.proba(np.concatenate(logits))
    totals, times = [np.bincount(rows, column, n) for column in proba.T], np.bincount(rows, minlength=n)
    return np.stack(totals, 1) / np.where(times > 0, times, np.nan)[:, None]
