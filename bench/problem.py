"""A problem that every contender solves, and the one float64 NumPy judge of their answers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

ALLOWED_GAP = 1e-6
BOOTSTRAP_SEED = 0


@dataclass
class Problem:
    """Fits at each pair of strengths, strongest first; on folds too, or on resamples instead."""

    X: Any
    y: np.ndarray  # 0..K-1
    l1: Any = 0.0
    l2: Any = 0.0
    folds: np.ndarray | None = None  # the fold number of each row
    replicates: int = 0

    def __post_init__(self) -> None:
        self.l1, self.l2 = np.array(np.broadcast_arrays(np.atleast_1d(self.l1), self.l2), dtype=float)

    @property
    def classes(self) -> int:
        return int(self.y.max()) + 1

    @property
    def verb(self) -> str:
        if self.replicates:
            return "bootstrap"
        if self.folds is not None:
            return "cross_validate"
        return "sweep" if len(self.l1) > 1 else "fit"

    def elastic_net(self) -> tuple[np.ndarray, float]:
        """The strengths as the peers state them: lambda, and the constant share of it that is L1."""
        strengths = self.l1 + 2 * self.l2
        return strengths, float(self.l1[0] / strengths[0])

    def weights(self) -> np.ndarray:
        """Row weights (sets, n) for training: the resamples, or all rows and then each fold's rest."""
        n = len(self.y)
        if self.replicates:
            rng = np.random.default_rng(BOOTSTRAP_SEED)
            drawn = rng.integers(n, size=(self.replicates, n))
            return np.array([np.bincount(rows, minlength=n) for rows in drawn], float)
        rests = [] if self.folds is None else [self.folds != fold for fold in np.unique(self.folds)]
        return np.array([np.ones(n), *rests])

    def training_sets(self) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
        """X, y and weight of each training set, less its rows of zero weight."""
        for weight in self.weights():
            rows = weight > 0
            yield (self.X, self.y, weight) if rows.all() else (self.X[rows], self.y[rows], weight[rows])


class Answer(NamedTuple):
    """Fits ordered by training set, then strength. The fits on folds may be left out, or given as scores."""

    coef: Any  # any shape that reshapes to (sets, strengths, d, K), with K = 1 for two classes
    intercept: Any
    scores: Any = None
    strengths: slice = slice(None)  # an estimator keeps only the strength that it chose


# The call on the clock returns a function that builds the answer, so reshaping for the judge is not timed.
Timed = Callable[[], Callable[[], Answer]]


class Verdict(NamedTuple):
    objective: np.ndarray  # (resamples or 1, strengths); infinite for a broken fit, NaN for one not kept
    scores: np.ndarray | None  # held-out log losses (folds, strengths)


def _mean_loss(problem: Problem, coef: np.ndarray, intercept: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The weighted mean negative log-likelihood of fits (m, d, K), a block of rows at a time."""
    m, d, K = coef.shape
    columns = np.ascontiguousarray(coef.transpose(1, 0, 2).reshape(d, m * K))
    total, block = np.zeros(m), 2**21 // (m * K)
    for start in range(0, len(weight), block):
        rows = slice(start, start + block)
        logits, y = (problem.X[rows] @ columns).reshape(-1, m, K) + intercept, problem.y[rows]
        if K == 1:
            losses = np.logaddexp(0, (1 - 2 * y[:, None]) * logits[..., 0])
        else:
            losses = special.logsumexp(logits, axis=2) - logits[np.arange(len(y)), :, y]
        total += weight[rows] @ losses
    return total / weight.sum()


def judge(problem: Problem, answer: Answer) -> Verdict:
    l1, l2 = problem.l1[answer.strengths], problem.l2[answer.strengths]
    K = problem.classes if problem.classes > 2 else 1
    coef = np.asarray(answer.coef, dtype=float).reshape(-1, len(l1), problem.X.shape[1], K)
    intercept = np.asarray(answer.intercept, dtype=float).reshape(-1, len(l1), K)
    weights, judged = problem.weights(), problem.replicates or 1
    sets = list(zip(coef, intercept, weights if len(coef) > judged else weights[:judged], strict=True))
    values = [
        _mean_loss(problem, w, b, weight) + l1 * abs(w).sum((1, 2)) + l2 * (w**2).sum((1, 2))
        for w, b, weight in sets[:judged]
    ]
    objective = np.full((judged, len(problem.l1)), np.nan)
    objective[:, answer.strengths] = np.where(np.isnan(values), np.inf, values)
    held_out = [_mean_loss(problem, w, b, 1 - weight) for w, b, weight in sets[judged:]]
    return Verdict(objective, np.array(held_out) if held_out else answer.scores)


def gap(objective: np.ndarray, best: np.ndarray | float) -> float:
    """The largest relative excess of any fit over the best objective known for it."""
    if np.isinf(objective).any():
        return np.inf
    return float(np.nanmax(objective / np.fmin(best, objective) - 1))


def largest_l1(X: Any, y: np.ndarray) -> float:
    """The L1 strength at which the first coefficient leaves zero."""
    indicators = y[:, None] == np.arange(y.max() + 1)
    return float(abs(X.T @ (indicators - indicators.mean(axis=0))).max() / len(y))


def stratified_folds(y: np.ndarray, count: int = 5) -> np.ndarray:
    """Fold numbers dealt in turn to the shuffled rows of each class."""
    shuffled = np.random.default_rng(0).permutation(len(y))
    return np.argsort(shuffled[np.argsort(y[shuffled], kind="stable")]) % count
