"""Exact leave-one-out for the rows whose one Newton step cannot be trusted.

Rows are refitted worst first, until the errors found in them say that those of the rest no longer matter.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxlogreg._arrays import Array
from jaxlogreg._boundary.problem import Problem
from jaxlogreg._boundary.settings import read_solving
from jaxlogreg._design.matrix import take_rows
from jaxlogreg._inference.criteria import LeaveOneOut
from jaxlogreg._results.prediction import logits_of
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._verbs.run import run

# The error that may be left in a mean log loss, relatively.
_TOLERANCE = 0.005
# The rows of one batch of refits. With one size, one compiled program serves them all.
_TOGETHER = 16
# The most that the logarithm of `l2` changes between two members that are refitted.
_SPACING = 1.0


class Estimate(NamedTuple):
    """One member's left-out logits, in the caller's layout, and what each row adds to its mean log loss."""

    logits: Float[np.ndarray, "n *K"]
    losses: Float[np.ndarray, " n"]
    # How far each row's loss may be off, for a unit of weight.
    risks: Float[np.ndarray, " n"]
    is_doubtful: bool


def estimate_of(one_step: LeaveOneOut, y: Array) -> Estimate:
    """Curvature changes by at most the exponential of a step's length, so a short step is off by about half
    its square, and a long one by as much as itself."""
    likelihood, step = one_step.fit.likelihood, one_step.logits - one_step.fit.logits
    length = abs(step[0]) if len(step) == 1 else np.ptp(step, axis=0)
    logits = likelihood.for_caller(one_step.logits)
    further = likelihood.for_caller(one_step.logits + step * np.minimum(length / 2, 1))
    losses = likelihood.log_losses(logits, y)
    risks = abs(likelihood.log_losses(further, y) - losses) * (one_step.weight > 0)
    return Estimate(logits, losses, risks, one_step.weight @ risks > _TOLERANCE * (one_step.weight @ losses))


class Refits(NamedTuple):
    """Some members of a batch, on a host problem with their one vector of labels and one of weights."""

    problem: Problem
    l1: Float[np.ndarray, " members"]
    l2: Float[np.ndarray, " members"]
    theta: Float[np.ndarray, "members C 1+d"]

    def select(self, members: Array) -> "Refits":
        return Refits(self.problem, self.l1[members], self.l2[members], self.theta[members])

    def corrected(self, estimates: list[Estimate], progress: Progress) -> Float[np.ndarray, "members n *K"]:
        anchors, shares = _anchors(self.l1, self.l2)
        logits, losses, risks, _ = map(np.stack, zip(*(estimates[anchor] for anchor in anchors), strict=True))
        # Repeated rows count as one, with all their weight.
        priority = (risks / (losses @ self.problem.weight)[:, None]).sum(0)
        marks = np.column_stack([-priority, self.problem.y, logits[0]]).astype(np.float32)
        _, rows, copies = np.unique(marks, return_index=True, return_inverse=True, axis=0)
        weight = np.bincount(copies, self.problem.weight)
        exact = self.select(anchors)._worst_first(rows, weight, logits[:, rows], risks[:, rows], progress)
        changes = np.tensordot(shares, exact - logits[:, rows], 1)
        return np.stack([estimate.logits for estimate in estimates]) + changes[:, copies]

    def _worst_first(
        self, rows: Array, weight: Array, logits: Array, risks: Array, progress: Progress
    ) -> Array:
        """The `logits` of `rows`, with as many of the first as matter replaced by those of refits."""
        log_losses, y = self.problem.model.likelihood.log_losses, self.problem.y[rows]
        losses, risks = weight * log_losses(logits, y), weight * risks
        errors, members = np.zeros_like(losses), np.arange(len(logits))
        for first in range(0, len(rows), _TOGETHER):
            end = first + _TOGETHER
            part = members, slice(first, end)
            logits[part] = self.select(members)._without(rows[first:end], logits[part])
            errors[part] = weight[first:end] * log_losses(logits[part], y[first:end]) - losses[part]
            progress.update(0, f"refitted {min(end, len(rows)):,} rows")
            # The later half of these rows shows what share of a risk comes true, give or take their noise.
            later = slice(end // 2, end)
            found = abs(errors[:, later].sum(1)) + abs(errors[:, later]).sum(1) / np.sqrt(end / 2)
            allowed = _TOLERANCE * (losses + errors).sum(1)
            is_open = found * risks[:, end:].sum(1) > allowed * risks[:, later].sum(1)
            if not len(members := members[is_open[members]]):
                break
        return logits

    def _without(self, rows: Int[np.ndarray, " m"], fallback: Array) -> Float[np.ndarray, "members m *K"]:
        """Each row's logits from a fit without it. The only row of a class leaves no finite optimum, and
        keeps its `fallback`."""
        problem, padded = self.problem, np.resize(rows, _TOGETHER)
        weight = np.tile(problem.weight, (_TOGETHER, 1))
        weight[np.arange(_TOGETHER), padded] -= np.minimum(problem.weight[padded], 1)
        solving = read_solving(problem, {"progress": False})._replace(start=self.theta)
        fits = run(problem.replace(weight=weight[:, None]), self.l1, self.l2, solving)[: len(rows)]
        increasing, place = np.unique(rows, return_inverse=True)
        offset = None if problem.offset is None else problem.offset[:, increasing]
        logits = logits_of(problem.model.likelihood, fits.params, take_rows(problem.X, increasing), offset)
        own = logits[np.arange(len(rows)), :, place].swapaxes(0, 1)
        return np.where(fits.converged, own.T, fallback.T).T


def _anchors(
    l1: Array, l2: Array
) -> tuple[Int[np.ndarray, " anchors"], Float[np.ndarray, "members anchors"]]:
    """The members to refit, and the share of their corrections that each member takes. A correction is
    smooth in the logarithm of `l2`, but jumps wherever L1 changes its zeros."""
    if l1.any():
        return np.arange(len(l1)), np.eye(len(l1))
    position = np.log(l2 + np.finfo(float).tiny)
    order = np.argsort(position)
    anchors = [order[0]]
    for member, following in zip(order[1:], np.append(position[order], np.inf)[2:], strict=True):
        if following - position[anchors[-1]] > _SPACING:
            anchors.append(member)
    shares = [np.interp(position, position[anchors], own) for own in np.eye(len(anchors))]
    return np.array(anchors), np.stack(shares, 1)
