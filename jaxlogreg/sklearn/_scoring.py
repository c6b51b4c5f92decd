"""Held-out scores of many fits, by scikit-learn's names and signs."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float
from sklearn.metrics import get_scorer

from jaxlogreg._boundary.problem import Problem
from jaxlogreg._boundary.schema import read_weight
from jaxlogreg._results.scores import loss_sign
from jaxlogreg._verbs.fold_scores import fold_scores
from jaxlogreg.sklearn._single import LogisticRegression

# The scores that jaxlogreg computes for a whole batch at once.
_BATCHED = {"accuracy": "accuracy", "neg_log_loss": "log_loss", "neg_brier_score": "brier", "roc_auc": "auc"}


def held_out_scores(
    scoring: Any,
    problem: Problem,
    tests: list[np.ndarray],
    theta: Float[np.ndarray, "folds *batch C 1+d"],
    metadata: Mapping[str, Any],
) -> Float[np.ndarray, "folds *batch"]:
    """Higher is better. `metadata` goes to the scorer."""
    likelihood, name = problem.model.likelihood, _BATCHED.get(scoring) if isinstance(scoring, str) else None
    # scikit-learn has its own answers where there is no one area under the curve.
    if name == "auc" and not (likelihood.classes == 2 and all(np.ptp(problem.y[rows]) for rows in tests)):
        name = None
    if name is None or metadata.keys() - {"sample_weight"}:
        folds = zip(tests, theta, strict=True)
        return np.array([_one_by_one(scoring, problem, rows, fits, metadata) for rows, fits in folds])
    problem = problem.replace(weight=read_weight(metadata.get("sample_weight"), len(problem.y)))
    if name == "accuracy" and likelihood.classes == 2:
        # A logit of 0 predicts the second class in jaxlogreg and the first in scikit-learn, so swap them.
        problem, theta = problem.replace(y=1 - problem.y), -theta
    return -loss_sign(name) * fold_scores(problem, likelihood.unpack(theta), tests, name)


def _one_by_one(
    scoring: Any, problem: Problem, rows: np.ndarray, theta: np.ndarray, metadata: Mapping[str, Any]
) -> Float[np.ndarray, "*batch"]:
    fits, classes = theta.reshape(-1, *theta.shape[-2:]), problem.model.likelihood.classes
    scorer, X, y = _scorer(scoring, classes), problem.X[rows], problem.y[rows].astype(int)
    metadata = {
        name: np.asarray(value)[rows] if np.shape(value)[:1] == problem.y.shape else value
        for name, value in metadata.items()
    }
    return np.reshape([scorer(_estimator(fit, classes), X, y, **metadata) for fit in fits], theta.shape[:-2])


def _scorer(scoring: Any, classes: int) -> Any:
    """A fold may lack a class, so a metric that takes `labels` is told of all. No public call does this."""
    scorer = get_scorer(scoring)
    if hasattr(scorer, "_score_func") and "labels" in inspect.signature(scorer._score_func).parameters:
        scorer = copy.copy(scorer)
        scorer._kwargs = {"labels": np.arange(classes), **scorer._kwargs}
    return scorer


def _estimator(theta: np.ndarray, classes: int) -> LogisticRegression:
    """As in scikit-learn, a scorer sees the classes as the numbers 0 to K - 1."""
    estimator = LogisticRegression()
    estimator.classes_ = np.arange(classes)
    estimator._keep(theta)
    return estimator
