"""Approximate leave-one-out scores of a batch, from its fits on all rows."""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxlogreg._arrays import Array, numerics
from jaxlogreg._boundary import limits
from jaxlogreg._boundary.batch import Layout, task_for
from jaxlogreg._boundary.problem import Problem
from jaxlogreg._boundary.settings import Solving
from jaxlogreg._design.matrix import on_host
from jaxlogreg._inference.criteria import Evidence, LeaveOneOut
from jaxlogreg._inference.expansion import Spans, expand
from jaxlogreg._model.params import Params
from jaxlogreg._results.fit import Fit
from jaxlogreg._results.scores import row_scores, score
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._verbs.held_out import HeldOut
from jaxlogreg._verbs.run import run

# A score that is not a mean over rows gets its standard error from leaving out each of this many parts.
_JACKKNIFE_PARTS = 10


def as_host(problem: Problem) -> Problem:
    return problem.replace(X=on_host(problem.X), host=True)


class Criteria:
    """The criteria of each member of a batch of fits. Make and use it inside `numerics(host=True)`."""

    def __init__(self, problem: Problem, fits: Fit, user: str, spans: Spans | None = None) -> None:
        self.problem, likelihood = problem, problem.model.likelihood
        self.task, self.layout = task_for(problem, np.asarray(fits.l1, float), np.asarray(fits.l2, float))
        params = Params(*(np.asarray(part, float) for part in fits.params))
        self.theta = self.layout.flatten(likelihood.pack(params), 2)
        self.objective, self.converged = (
            self.layout.flatten(np.asarray(part)) for part in (fits.objective, fits.converged)
        )
        self.frequencies = Layout(problem.lane_shape).flatten(problem.weight, 1)
        # As the caller gave them: class weights move the task's proportions.
        self.labels = Layout(problem.lane_shape).flatten(problem.y, 1)
        remedy = "Use cross_validate with folds=5."
        limits.check_size("The rows' curvatures", (problem.X.shape[0], *[likelihood.outputs] * 2), remedy)
        self.spans = spans or Spans(self.task, lambda size: limits.check_hessian(user, size, remedy))

    def frequency(self, member: int) -> Float[np.ndarray, " n"]:
        return self.frequencies[self.task.lane[member]]

    def loo(self, members: Iterable[int]) -> Iterator[LeaveOneOut]:
        balanced = isinstance(self.problem.class_weight, str)
        for batch in expand(self.task, members, self.theta, self.spans):
            variances = batch[0].span.quadratic(np.stack([fit.inverse for fit in batch]))
            for fit, variance in zip(batch, variances, strict=True):
                yield LeaveOneOut(fit, variance, self.frequency(fit.member), balanced)

    def evidence(self, members: Iterable[int]) -> Iterator[Evidence]:
        for batch in expand(self.task, members, self.theta, self.spans):
            for fit in batch:
                yield Evidence(fit, self.objective[fit.member], self.frequency(fit.member).sum())


def validate_rows(problem: Problem, l1: Array, l2: Array, solving: Solving, scoring: Any) -> HeldOut:
    path, likelihood = run(problem, l1, l2, solving), problem.schema.likelihood
    is_mean, members = isinstance(scoring, str) and scoring != "auc", math.prod(path.shape)
    shape = (problem.X.shape[0] if is_mean else 1, members)
    limits.check_size("The scores of the rows", shape, "Use fewer strengths, or folds=5.")
    scores, (mean, stderr) = np.full(shape[::-1], np.nan), np.full((2, members), np.nan)
    scored = functools.partial(_mean_score if is_mean else _pooled_score, scoring, likelihood)
    with numerics(host=True):
        criteria = Criteria(as_host(problem), path, 'folds="loo"')

    with Progress(members, solving.progress) as progress:
        for member, logits in _left_out(criteria, np.flatnonzero(criteria.converged)):
            y, frequency = criteria.labels[criteria.task.lane[member]], criteria.frequency(member)
            scores[member], mean[member], stderr[member] = scored(logits, y, frequency)
            progress.update(1, "leaving out")
    restore = criteria.layout.restore

    def proba(index: tuple[int, ...]) -> np.ndarray:
        member = np.asarray(restore(np.arange(members)))[index]
        if not criteria.converged[member]:
            return np.full((problem.X.shape[0], likelihood.classes), np.nan)
        return likelihood.proba(next(_left_out(criteria, [member]))[1])

    status = np.asarray(path.status)[None]
    return HeldOut(path, np.moveaxis(restore(scores), -1, 0), restore(mean), restore(stderr), status, proba)


def _left_out(criteria: Criteria, members: Any) -> Iterator[tuple[int, np.ndarray]]:
    """Each member's logits. A caller's scoring function runs between them, under their own JAX settings."""
    results = criteria.loo(members)
    for member in members:
        with numerics(host=True):
            logits = next(results).logits
        yield member, criteria.problem.model.likelihood.for_caller(logits)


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
