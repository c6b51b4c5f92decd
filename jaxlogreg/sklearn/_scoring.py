"""Held-out scores of many fits, by scikit-learn's names and signs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float
from sklearn.metrics import get_scorer

from jaxlogreg._boundary.problem import Problem
from jaxlogreg._results.prediction import logits_of
from jaxlogreg._results.scores import loss_sign, score
from jaxlogreg.sklearn._single import LogisticRegression

# The scores that jaxlogreg computes for a whole batch at once.
_BATCHED = {"accuracy": "accuracy", "neg_log_loss": "log_loss", "neg_brier_score": "brier", "roc_auc": "auc"}
# The most logits that are scored at once.
_ENTRIES = 1 << 17


def held_out_scores(
    scoring: Any, problem: Problem, rows: np.ndarray, theta: Float[np.ndarray, "fits C 1+d"], params: Mapping
) -> Float[np.ndarray, " fits"]:
    """Higher is better. `params` go to the scorer, and those with one value a row are cut to `rows`."""
    likelihood, X, y = problem.model.likelihood, problem.X[rows], problem.y[rows]
    params = {
        name: np.asarray(value)[rows] if np.shape(value)[:1] == problem.y.shape else value
        for name, value in params.items()
    }
    name = _BATCHED.get(scoring) if isinstance(scoring, str) and set(params) <= {"sample_weight"} else None
    if name is None or (name == "auc" and (likelihood.classes > 2 or y.min() == y.max())):
        scorer, labels = get_scorer(scoring), y.astype(int)
        return np.array([scorer(_estimator(one, likelihood.classes), X, labels, **params) for one in theta])
    weight = params.get("sample_weight")
    weight = np.ones(len(y)) if weight is None else np.broadcast_to(weight, len(y))
    step = max(_ENTRIES // (len(y) * likelihood.outputs), 8)
    parts = (likelihood.unpack(theta[first : first + step]) for first in range(0, len(theta), step))
    scores = [score(name, likelihood, logits_of(likelihood, part, X, None), y, weight) for part in parts]
    return -loss_sign(name) * np.concatenate(scores)


def _estimator(theta: np.ndarray, classes: int) -> LogisticRegression:
    """As in scikit-learn, a scorer sees the classes as the numbers 0 to K - 1."""
    estimator = LogisticRegression()
    estimator.classes_ = np.arange(classes)
    estimator._keep(theta)
    return estimator
