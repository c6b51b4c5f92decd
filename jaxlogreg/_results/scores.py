"""Scores of predictions, in NumPy or JAX. Logits are in the caller's layout, and `y` holds codes."""

from typing import Any

import numpy as np

from jaxlogreg._arrays import Array, is_traced, namespace, numerics
from jaxlogreg._boundary.fusing import jit_for_jax
from jaxlogreg._model.likelihood import Likelihood

_SIGNS = {"log_loss": 1, "brier": 1, "accuracy": -1, "auc": -1}


def loss_sign(scoring: Any) -> int:
    """1 if a lower score is better, -1 if a higher one is."""
    if callable(scoring):
        return 1
    if not isinstance(scoring, str) or scoring not in _SIGNS:
        raise ValueError(f"scoring is {scoring!r}; pass one of {', '.join(_SIGNS)}, or f(y, proba, weight).")
    return _SIGNS[scoring]


def is_mean_score(scoring: Any) -> bool:
    """Whether the score is a mean over rows, and so has `row_scores`."""
    return isinstance(scoring, str) and scoring != "auc"


def row_scores(scoring: str, likelihood: Likelihood, logits: Array, y: Array) -> Array:
    """Each row's part of a score that is a mean over rows. A proportion counts as rows of both classes."""
    xp = namespace(logits, y)
    if scoring == "log_loss":
        return likelihood.log_losses(logits, y)
    if scoring == "accuracy":
        called = likelihood.most_probable(logits)
        return xp.where(called, y, 1 - y) if likelihood.classes == 2 else (called == y) * 1.0
    shares = likelihood.shares(y)
    squares = ((likelihood.proba(logits) - shares) ** 2 + shares * (1 - shares)).sum(-1)
    return squares / 2 if likelihood.classes == 2 else squares


def score(scoring: Any, likelihood: Likelihood, logits: Array, y: Array, weight: Array) -> Array:
    """The score of each member of a batch; the leading axes of all three arrays broadcast."""
    loss_sign(scoring)
    if callable(scoring):
        return _callers_score(scoring, likelihood.proba(logits), y, weight)
    if scoring == "auc":
        return _auc(likelihood, logits, y, weight)
    return (row_scores(scoring, likelihood, logits, y) * weight).sum(-1) / weight.sum(-1)


def checked_score(scoring: Any, likelihood: Likelihood, logits: Array, y: Array, weight: Array) -> Array:
    """`score` in the dtype of the logits, and NaN for a failed member or for invalid traced input."""
    loss_sign(scoring)
    with numerics(host=False):
        # A caller's function gets concrete values wherever the caller gave them.
        return (_checked if callable(scoring) else _checked_by_name)(scoring, likelihood, logits, y, weight)


def _checked(scoring: Any, likelihood: Likelihood, logits: Array, y: Array, weight: Array) -> Array:
    xp = namespace(logits, y, weight)
    logits = xp.asarray(logits)
    y, weight = xp.asarray(y, logits.dtype), xp.asarray(weight, logits.dtype)
    # Accuracy and AUC would make a number of NaN.
    valid = ~xp.isnan(logits).any((-2, -1) if likelihood.class_shape else -1)
    valid = valid & likelihood.is_label(y).all(-1) & (weight >= 0).all(-1)
    return xp.where(valid, score(scoring, likelihood, logits, y, weight), np.nan)[()]


_checked_by_name = jit_for_jax("scoring", "likelihood")(_checked)


def _callers_score(function: Any, proba: Array, y: Array, weight: Array) -> Array:
    xp, n = namespace(proba, y, weight), proba.shape[-2]
    if proba.shape[-1] > 2 or (not is_traced(y) and (y == y.round()).all()):
        y = y.astype(int)
    batch = np.broadcast_shapes(proba.shape[:-2], y.shape[:-1], weight.shape[:-1])
    proba = xp.broadcast_to(proba, batch + proba.shape[-2:])
    y, weight = (xp.broadcast_to(array, (*batch, n)) for array in (y, weight))
    scores = [function(y[at].copy(), proba[at].copy(), weight[at].copy()) for at in np.ndindex(batch)]
    if np.shape(scores[0]) != () or scores[0] is None:
        raise ValueError(f"scoring returned {scores[0]!r}; it must return one number.")
    return xp.asarray(scores, proba.dtype).reshape(batch)[()]


def _auc(likelihood: Likelihood, logits: Array, y: Array, weight: Array) -> Array:
    """With many classes, the mean over those that occur of each one's area against the rest."""
    xp, shares = namespace(logits, y, weight), likelihood.shares(y).swapaxes(-1, -2)
    if likelihood.classes == 2:
        ranks, shares = logits[..., None, :], shares[..., 1:, :]
    else:
        ranks = likelihood.proba(logits, log=True).swapaxes(-1, -2)
    weight = weight[..., None, :]
    ranks, positive, negative = xp.broadcast_arrays(ranks, weight * shares, weight * (1 - shares))
    order = xp.argsort(ranks, axis=-1)
    ranks, positive, negative = (
        xp.take_along_axis(array, order, -1) for array in (ranks, positive, negative)
    )
    # A positive row beats the negative weight below its run of ties, and half of that within it.
    changes, end = ranks[..., 1:] != ranks[..., :-1], xp.ones_like(ranks[..., :1], bool)
    upto = xp.cumsum(negative, -1)
    below = xp.maximum.accumulate(xp.where(xp.concatenate([end, changes], -1), upto - negative, 0), axis=-1)
    within = xp.where(xp.concatenate([changes, end], -1), upto, xp.inf)
    within = xp.minimum.accumulate(within[..., ::-1], axis=-1)[..., ::-1]
    pairs = positive.sum(-1) * negative.sum(-1)
    if xp is np and not pairs.any(-1).all():
        raise ValueError(
            'scoring="auc" needs rows of two classes among those scored, and there is only one. Use '
            '"log_loss", or in cross-validation no more folds than the rarer class has rows.'
        )
    areas = (positive * (below + within)).sum(-1) / 2 / xp.where(pairs > 0, pairs, 1)
    return areas.sum(-1) / (pairs > 0).sum(-1)
