"""The solver's sign of separation, for problems too large for the exact test. Light rows, outliers and nearly
collinear columns can hide it or mimic it. None of them matters to separation, so a copy does without them."""

import dataclasses
from collections.abc import Callable

import numpy as np
import scipy.sparse

from jaxlogreg._arrays import Array
from jaxlogreg._design import matrix
from jaxlogreg._design.statistics import typical_row
from jaxlogreg._solvers.collinearity import FINEST_TOL, Columns
from jaxlogreg._solvers.separation import free_columns
from jaxlogreg._task import Solution, Status, Task


def runs_away(task: Task, solve: Callable[[Task], Solution]) -> bool:
    """For a task of one member and one lane."""
    task, present = task.on_columns(np.flatnonzero(free_columns(task)[0])), task.weight > 0
    task = task.replace(weight=present / present.sum(), offset=None, start=None, path_length=1)
    task = _with_even_rows(task) if matrix.is_in_memory(task.X) else task
    solution = solve(task)
    if solution.status[0] == Status.STALLED or np.any(solution.singular):
        start = np.zeros_like(solution.theta[0])
        solution = Columns(task, 0, start).solve_whitened(solve, FINEST_TOL) or solution
    return bool(solution.status[0] == Status.SEPARATED)


def _with_even_rows(task: Task) -> Task:
    """Rows of equal length, with the intercept as a column like any other."""
    ones = np.full((task.X.shape[0], 1), float(task.model.fit_intercept))
    X = matrix.shifted(task.X, typical_row(task.X, task.weight[0]) * task.model.fit_intercept)
    X = scipy.sparse.hstack([ones, X], "csr") if matrix.is_sparse(X) else np.hstack([ones, X])
    # A geometric mean is hardly moved by an outlier.
    sizes = abs(matrix.values(X))
    logs, counts = (_sums(X, part, 0) for part in (np.log(sizes + (sizes == 0)), 1.0 * (sizes > 0)))
    X = matrix.shifted(X, 0 * logs, np.exp(logs / counts.clip(1)))
    lengths = _sums(X, abs(matrix.values(X)), 1)
    X, zeros = scipy.sparse.diags_array(1 / (lengths + (lengths == 0))) @ X, np.zeros((1, X.shape[1]))
    model = dataclasses.replace(task.model, fit_intercept=False, has_lasso=False)
    return task.replace(X=X, l1_weight=zeros, l2_weight=zeros, model=model)


def _sums(X: matrix.Matrix, values: Array, axis: int) -> Array:
    return np.ravel(matrix.with_values(X, values).sum(axis))
