"""Sparse X with many empty columns, as from hashing or a shared vocabulary: their coefficients are zero."""

from collections.abc import Callable

import numpy as np

from jaxlogreg._design import matrix
from jaxlogreg._task import Solution, Task

_FEWEST_COLUMNS = 1024


def without_empty_columns(task: Task, solve: Callable[[Task], Solution]) -> Solution:
    d = task.X.shape[1]
    if not matrix.is_sparse(task.X) or d < _FEWEST_COLUMNS:
        return solve(task)
    is_occupied = np.zeros(d, bool)
    is_occupied[task.X.indices] = True
    columns = np.flatnonzero(is_occupied)
    if not 0 < len(columns) < 0.7 * d:
        return solve(task)
    solution = solve(task.on_columns(columns))
    theta = np.zeros((*solution.theta.shape[:2], 1 + d))
    theta[..., np.append(0, 1 + columns)] = solution.theta
    return solution._replace(theta=theta)
