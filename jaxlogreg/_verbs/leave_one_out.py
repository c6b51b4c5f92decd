"""Leave-one-out scores of a batch: a Newton step from each fit on all rows, or a refit where needed."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxlogreg._arrays import Array, numerics
from jaxlogreg._boundary import limits
from jaxlogreg._boundary.problem import Problem
from jaxlogreg._boundary.settings import Solving
from jaxlogreg._results.scores import is_mean_score, row_scores, score
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._verbs.criteria import Criteria, as_host, as_trials
from jaxlogreg._verbs.held_out import HeldOut
from jaxlogreg._verbs.refits import Estimate, Refits, estimate_of
from jaxlogreg._verbs.run import run

# A score that is not a mean over rows gets its standard error from leaving out each of this many parts.
_JACKKNIFE_PARTS = 10


def validate_rows(problem: Problem, l1: Array, l2: Array, solving: Solving, scoring: Any) -> HeldOut:
    path, likelihood = run(problem, l1, l2, solving), problem.schema.likelihood
    is_mean, members = is_mean_score(scoring), math.prod(path.shape)
    shape = (problem.X.shape[0] if is_mean else 1, members)
    limits.check_size("The scores of the rows", shape, "Use fewer strengths, or folds=5.")
    scores, (mean, stderr) = np.full(shape[::-1], np.nan), np.full((2, members), np.nan)
    scored = functools.partial(_mean_score if is_mean else _pooled_score, scoring, likelihood)
    trials, rows = as_trials(as_host(problem))
    with numerics(host=True):
        criteria = Criteria(trials, path, 'folds="loo"')

    def by_row(member: int, values: np.ndarray) -> np.ndarray:
        """The mean over each row's trials."""
        if len(rows) == problem.X.shape[0]:
            return values
        frequency = criteria.frequency(member) + np.finfo(float).tiny
        share = frequency / np.bincount(rows, frequency)[rows]
        return (values.T * share).T.reshape(-1, 2, *values.shape[1:]).sum(1)

    with Progress(members, solving.progress) as progress:
        left_out = _LeftOut(criteria, progress)
        for member, logits in left_out:
            y, frequency = criteria.labels(member), criteria.frequency(member)
            each, mean[member], stderr[member] = scored(logits, y, frequency)
            scores[member] = by_row(member, each) if is_mean else each
            progress.update(1, "leaving out")
    restore = criteria.layout.restore

    def proba(index: tuple[int, ...]) -> np.ndarray:
        member = np.asarray(restore(np.arange(members)))[index]
        if not criteria.converged[member]:
            return np.full((problem.X.shape[0], likelihood.classes), np.nan)
        return by_row(member, likelihood.proba(left_out.logits(member)))

    status = np.asarray(path.status)[None]
    return HeldOut(path, np.moveaxis(restore(scores), -1, 0), restore(mean), restore(stderr), status, proba)


class _LeftOut:
    """Each converged member's left-out logits. Only those that took refits are kept."""

    def __init__(self, criteria: Criteria, progress: Progress) -> None:
        self.criteria, self.progress = criteria, progress
        self._refitted: dict[int, np.ndarray] = {}

    def __iter__(self) -> Iterator[tuple[int, np.ndarray]]:
        estimates, lanes = self._estimates(np.flatnonzero(self.criteria.converged)), self.criteria.task.lane
        for _, of_lane in itertools.groupby(estimates, lambda pair: lanes[pair[0]]):
            doubtful = {}
            for member, estimate in of_lane:
                if estimate.is_doubtful:
                    doubtful[member] = estimate
                else:
                    yield member, estimate.logits
            if doubtful:
                self._refit(doubtful)
        yield from self._refitted.items()

    def logits(self, member: int) -> np.ndarray:
        return (
            self._refitted[member] if member in self._refitted else next(self._estimates([member]))[1].logits
        )

    def _estimates(self, members: Any) -> Iterator[tuple[int, Estimate]]:
        """A caller's scoring function runs between them, under their own JAX settings."""
        steps = self.criteria.loo(members)
        for member in members:
            with numerics(host=True):
                estimate = estimate_of(next(steps), self.criteria.labels(member))
            yield member, estimate

    def _refit(self, doubtful: dict[int, Estimate]) -> None:
        criteria, task, members = self.criteria, self.criteria.task, list(doubtful)
        problem = criteria.problem.replace(
            y=criteria.labels(members[0]), weight=criteria.frequency(members[0])
        )
        refits = Refits(problem, task.l1[members], task.l2[members], criteria.theta[members])
        self._refitted.update(
            zip(members, refits.corrected([*doubtful.values()], self.progress), strict=True)
        )


def _mean_score(scoring: str, likelihood: Any, logits: Array, y: Array, frequency: Array) -> tuple:
    scores, total = row_scores(scoring, likelihood, logits, y), frequency.sum()
    mean, rows = frequency @ scores / total, np.maximum(frequency, frequency > 0).sum()
    return scores, mean, np.sqrt(frequency @ (scores - mean) ** 2 / total / max(rows - 1, 1))


def _pooled_score(scoring: Any, likelihood: Any, logits: Array, y: Array, frequency: Array) -> tuple:
    mean, rows = score(scoring, likelihood, logits, y, frequency), np.flatnonzero(frequency)
    # Dealing the rows out in the order of their labels keeps each class in every replicate.
    rows, parts = rows[np.argsort(y[rows], kind="stable")], min(_JACKKNIFE_PARTS, len(rows))
    kept = (np.delete(rows, slice(part, None, parts)) for part in range(parts))
    replicates = [
        score(scoring, likelihood, logits[rest], y[rest], frequency[rest]) for rest in kept if np.ptp(y[rest])
    ]
    return mean, mean, np.sqrt((parts - 1) * np.var(replicates)) if replicates else np.nan
