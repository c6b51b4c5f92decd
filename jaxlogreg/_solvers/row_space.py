"""Wide X with only an L2 penalty: the coefficients lie in the span of the rows, so solve for n of them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Float

from jaxlogreg._arrays import Array
from jaxlogreg._design import matrix
from jaxlogreg._design.statistics import typical_row
from jaxlogreg._task import Solution, Task, empty_solution

# The Gram matrix holds directions down to this share of its largest to enough digits.
_GRAM_RANGE = 1e-7
_TYPICAL_PASSES = 20


def suits(task: Task) -> bool:
    """Whether rotating costs less than the passes over X that it saves."""
    (n, d), entries = task.X.shape, matrix.values(task.X).size
    if task.model.has_lasso or 2 * n > d or task.model.has_free_columns:
        return False
    members = len(task.lane) / len(task.l2_weight)
    coordinates = members * task.model.likelihood.outputs
    if matrix.is_sparse(task.X):
        gram, products = 400 * n * n + 100 * entries**2 / d, entries * (400 + 50 * coordinates)
    else:
        gram, products = 3 * n * entries, entries * (45 + 4 * coordinates)
    saved = _TYPICAL_PASSES * (products + 1000 * d * coordinates - n * n * (45 + 4 * coordinates))
    return bool(gram + 30 * n**3 < saved)


def solve(task: Task, solve_whole: Callable[[Task], Solution]) -> Solution:
    """Each way of weighting the penalty, as in the folds of a standardized fit, has its own rotation."""
    if len(task.l2_weight) == 1:
        return _solve_rotated(task, solve_whole)
    solution = empty_solution(task)
    for lane in range(len(task.l2_weight)):
        if len(members := np.flatnonzero(task.lane == lane)):
            solution.write(members, _solve_rotated(task.lane_alone(members), solve_whole))
    return solution


class _Rotation(NamedTuple):
    """`Z = features @ (back @ right)`, where the rows of `back @ right` are orthonormal."""

    features: Float[Array, "n k"]
    back: Float[Array, "k m"]
    right: Float[matrix.Matrix, "m d"]


def _solve_rotated(task: Task, solve_whole: Callable[[Task], Solution]) -> Solution:
    X, weight = task.X, task.l2_weight[0]
    centre = typical_row(X, task.weight[0]) * task.model.fit_intercept
    scale = None if (weight == 1).all() else np.sqrt(weight)
    rotation = _rotation(matrix.shifted(X, centre, scale), float(task.l2.min() / task.weight.max()))
    if rotation is None:
        return solve_whole(task)
    features, back, right = rotation
    start, ones = task.start, np.ones((1, features.shape[1]))
    if start is not None:
        coef = start[..., 1:].reshape(-1, X.shape[1])
        rotated = (back @ (right @ (coef if scale is None else coef * scale).T)).T
        start = np.column_stack([start[..., 0].ravel() + coef @ centre, rotated]).reshape(
            *start.shape[:2], -1
        )
    solution = solve_whole(task.replace(X=features, l1_weight=ones, l2_weight=ones, start=start))

    small = solution.theta.reshape(-1, solution.theta.shape[-1])
    theta = np.empty((len(small), 1 + X.shape[1]))
    if matrix.is_sparse(right):
        theta[:, 1:] = small[:, 1:] @ back @ right
    else:
        np.matmul(small[:, 1:] @ back, right, out=theta[:, 1:])
    if scale is not None:
        theta[:, 1:] /= scale
    theta[:, 0] = small[:, 0] - theta[:, 1:] @ centre
    return solution._replace(theta=theta.reshape(*solution.theta.shape[:2], -1))


def _rotation(Z: matrix.Matrix, negligible: float) -> _Rotation | None:
    """Principal components, which also make the curvature nearly diagonal. Directions whose eigenvalue is
    far below `negligible` are flattened by the penalty, so they need not be accurate."""
    with np.errstate(over="ignore", invalid="ignore"):
        gram = (Z @ Z.T).toarray() if matrix.is_sparse(Z) else Z @ Z.T
    if not np.isfinite(gram).all():
        return None
    squares, vectors = np.linalg.eigh(gram)
    if max(squares[0], negligible) > _GRAM_RANGE * squares[-1]:
        kept = squares > len(gram) * np.finfo(float).eps * squares[-1]
        lengths = np.sqrt(np.where(kept, squares, 1))
        return _Rotation(vectors * (lengths * kept), (vectors * (kept / lengths)).T, Z)
    if matrix.is_sparse(Z):
        return None
    # With its longest rows first, QR is accurate however unequal the columns' scales are.
    order = np.argsort(-abs(Z).max(0))
    q, r, rows = scipy.linalg.qr(
        Z.T[order], mode="economic", pivoting=True, overwrite_a=True, check_finite=False
    )
    return _Rotation(r.T[np.argsort(rows)], np.eye(len(r)), q[np.argsort(order)].T)
