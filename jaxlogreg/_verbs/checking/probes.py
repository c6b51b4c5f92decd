"""Where derivatives are compared, and the sizes against which their differences count."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxlogreg._design import matrix
from jaxlogreg._task import Task

# A problem within both limits is probed along every coordinate.
_MOST_COORDINATES, _MOST_WORK = 128, 2e7


class Probes(NamedTuple):
    """All numbers are exact in float32, so that a function in that precision sees the same ones."""

    points: Float[np.ndarray, "points m"]
    # One random direction, then any coordinates. A whole step along one moves a logit by about 1.
    directions: Float[np.ndarray, "points k m"]
    # What each entry of the gradient would be if nothing in it cancelled.
    size: Float[np.ndarray, " m"]


def probes_for(task: Task, given: Float[np.ndarray, " m"] | None, rng: np.random.Generator) -> Probes:
    """Points that are nonzero, unsaturated and clear of the L1 kinks. One near `given` comes last."""
    (n, d), model, outputs = task.X.shape, task.model, task.model.likelihood.outputs
    m = (d + model.fit_intercept) * outputs

    def flat(columns: np.ndarray, intercept: float) -> np.ndarray:
        return np.repeat(np.append(columns, intercept), outputs)[:m]

    (mean, largest, terms), ridge, lasso = _magnitudes(task), task.ridge()[0], task.lasso()[0]
    # No penalty may dwarf the data's loss, or it would hide a mistake in it.
    reach = np.max([largest, np.sqrt(ridge), lasso, np.full(d, 1.0 * (model.penalty is not None))], 0)
    whole = flat(1 / (reach + (reach == 0)), 1)
    unit = whole / flat(np.full(d, np.sqrt(terms)), 1)
    is_small = m <= _MOST_COORDINATES and m * outputs * (matrix.entry_count(task.X) + 20 * n) <= _MOST_WORK
    shape = (2, (4 if is_small else 2) + (given is not None), m)
    points, random = unit * rng.uniform(0.5, 1.5, shape) * rng.choice([-1, 1], shape)
    if given is not None:
        near_kink = (flat(lasso, 0) > 0) & (abs(given) < unit / 100)
        points[-1] = np.where(near_kink, points[-1] / 50, given)
    axes = np.broadcast_to(np.diag(whole), (len(points), m, m)) if is_small else np.zeros((len(points), 0, m))
    points, directions = (
        array.astype(np.float32).astype(float)
        for array in (points, np.hstack([random[:, None] * 2 / 3, axes]))
    )
    return Probes(points, directions, flat(mean + lasso, 1) + 2 * flat(ridge, 0) * unit)


def _magnitudes(task: Task) -> tuple[np.ndarray, np.ndarray, int]:
    """Each column's weighted mean and largest magnitude, and the most entries in a row."""
    X, weight = task.X, task.weight[0]
    if matrix.is_sparse(X):
        return weight @ abs(X), abs(X).max(0).toarray().ravel(), max(np.diff(X.indptr).max(), 1)
    mean, largest = np.zeros((2, X.shape[1]))
    for rows, part in matrix.row_parts(X):
        part = abs(part.astype(float, copy=False))
        mean, largest = mean + weight[rows] @ part, np.maximum(largest, part.max(0))
    return mean, largest, max(X.shape[1], 1)
