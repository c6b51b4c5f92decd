"""Sparse X with many empty columns, as from hashing or a shared vocabulary: their coefficients are zero."""

from collections.abc import Callable

import numpy as np

from jaxlogreg._design import matrix
from jaxlogreg._task import Solution, Task

_FEWEST_COLUMNS = 1024
_OCCUPIED = 0.7


def without_empty_columns(task: Task, solve: Callable[[Task], Solution]) -> Solution:
    d = task.X.shape[1]
    if not matrix.is_sparse(task.X) or d < _FEWEST_COLUMNS:
        return solve(task)
    is_occupied = np.zeros(d, bool)
    # A few rows' entries often show that enough columns are occupied.
    for entries in np.split(task.X.indices, [8 * d]):
        is_occupied[entries] = True
        if is_occupied.mean() >= _OCCUPIED:
            return solve(task)
    columns = np.flatnonzero(is_occupied)
    if not len(columns):
        return solve(task)
    solution = solve(task.on_columns(columns))
    theta = np.zeros((*solution.theta.shape[:2], 1 + d))
    theta[..., np.append(0, 1 + columns)] = solution.theta
    return solution._replace(theta=theta)
