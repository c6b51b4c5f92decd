"""The variance of the summed gradient as the rows show it, for robust standard errors."""

import jax
import numpy as np
import scipy.sparse
from jaxtyping import Float, Int

from jaxlogreg._arrays import Array
from jaxlogreg._design import matrix
from jaxlogreg._design.rows import Rows
from jaxlogreg._inference.study import Quadratic, Study
from jaxlogreg._objective import Objective
from jaxlogreg._task import Task

_ENTRIES = 1 << 19


def robust_root(
    study: Study, quadratic: Quadratic, task: Task, groups: Array | None, counts_trials: bool
) -> Float[Array, "m C p"]:
    """A root of the sandwich covariance. A row of weight w counts as w rows, in the same group: copies,
    or in a table of counts, its successes and its failures."""
    slopes = np.asarray(_slopes(study.objective, quadratic.theta))[:, : task.X.shape[0]]
    weight = task.weight[0] * study.size
    present = np.flatnonzero(weight)
    if groups is None:
        if counts_trials:
            slopes = np.sqrt(slopes**2 + task.y * (1 - task.y))
        scores, groups, factor = slopes * np.sqrt(weight), np.arange(len(weight)), 1.0
    else:
        count = len(np.unique(groups[present]))
        scores, factor = slopes * weight, count / (count - 1)
    order = present[np.argsort(groups[present], kind="stable")]
    meat = factor * _meat(study, task.X, scores, groups, order)
    root = quadratic.root[..., : 1 + task.X.shape[1]].reshape(len(quadratic.root), -1)
    values, vectors = np.linalg.eigh(root @ meat @ root.T)
    return np.tensordot((vectors * np.sqrt(values.clip(0))).T, quadratic.root, 1)


def _meat(
    study: Study, X: matrix.Matrix, scores: Float[Array, "C n"], groups: Int[Array, " n"], order: Array
) -> Array:
    """The sum over groups of the outer product of each one's gradient. `order` lists the rows by group."""
    width = len(scores) * (1 + X.shape[1])
    meat, unfinished, step = np.zeros((width, width)), np.zeros(width), max(_ENTRIES // width, 1)
    for start in range(0, len(order), step):
        rows = order[start : start + step]
        totals = _group_gradients(study, X[rows], scores[:, rows], groups[rows])
        totals[0] += unfinished
        continues = start + step < len(order) and groups[order[start + step]] == groups[rows[-1]]
        unfinished = totals[-1] * continues
        totals[-1] -= unfinished
        meat += totals.T @ totals
    return meat


def _group_gradients(study: Study, X: matrix.Matrix, scores: Array, groups: Array) -> Array:
    """`(groups, C * (1 + d))`, for rows that are sorted by group."""
    X, n = matrix.shifted(X, study.basis.centre), len(groups)
    bounds, parts = np.flatnonzero(np.diff(groups, prepend=-1, append=-1)), []
    for score in scores:
        adder = scipy.sparse.csr_array((score, np.arange(n), bounds))
        totals = adder @ X
        totals = totals.toarray() if matrix.is_sparse(totals) else totals
        parts += [adder.sum(1)[:, None] * study.basis.ones, totals / study.basis.scale]
    return np.concatenate(parts, 1)


@jax.jit
def _slopes(objective: Objective, theta: Array) -> Float[jax.Array, "C rows"]:
    def block(rows: Rows) -> Array:
        slopes = objective.model.likelihood.slopes
        return objective.per_row(lambda logits, y, _: slopes(logits, y), rows, None, theta[None])[0]

    return objective.blocks.per_row(block)
