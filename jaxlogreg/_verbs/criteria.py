"""From a batch of fits on all rows to each member's leave-one-out step and evidence."""

from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Float, Int

from jaxlogreg._boundary import limits
from jaxlogreg._boundary.batch import Layout, task_for
from jaxlogreg._boundary.problem import Problem
from jaxlogreg._design.matrix import on_host
from jaxlogreg._design.parts import select_rows
from jaxlogreg._inference.criteria import Evidence, LeaveOneOut
from jaxlogreg._inference.expansion import Spans, expand
from jaxlogreg._model.params import Params
from jaxlogreg._results.fit import Fit


def as_host(problem: Problem) -> Problem:
    return problem.replace(X=on_host(problem.X), host=True)


def as_trials(problem: Problem) -> tuple[Problem, Int[np.ndarray, " m"]]:
    """A host problem in which a unit of weight is one observation, and the caller's row for each of its rows.

    What a table of counts leaves out is a success or a failure, so each gets a row.
    """
    n = problem.X.shape[0]
    if not problem.counts_trials:
        return problem, np.arange(n)
    rows, outcome = np.arange(n).repeat(2), np.tile([0.0, 1.0], n)
    weight = problem.weight[..., rows] * abs(1 - outcome - problem.y[..., rows])
    offset = None if problem.offset is None else problem.offset[:, rows]
    return problem.replace(X=select_rows(problem.X, rows), y=outcome, weight=weight, offset=offset), rows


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
        # As the caller gave them: class weights change the task's weights and proportions.
        lanes = Layout(problem.lane_shape)
        self._labels, self._frequencies = lanes.flatten(problem.y, 1), lanes.flatten(problem.weight, 1)
        remedy = "Use cross_validate with folds=5."
        limits.check_size("The rows' curvatures", (problem.X.shape[0], *[likelihood.outputs] * 2), remedy)
        self.spans = spans or Spans(self.task, lambda size: limits.check_hessian(user, size, remedy))

    def frequency(self, member: int) -> Float[np.ndarray, " n"]:
        return self._frequencies[self.task.lane[member]]

    def labels(self, member: int) -> Float[np.ndarray, " n"]:
        return self._labels[self.task.lane[member]]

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
