"""Members whose Hessian is singular in float64: harmless if columns repeat exactly, but not if they only
nearly do. A Hessian squares their difference, so the solver is blind below 1e-8 where a QR of X is not."""

import functools
from collections.abc import Callable

import numpy as np
import scipy.linalg
import scipy.sparse
from jaxtyping import Bool, Float

from jaxlogreg._arrays import Array, pad_to, patternless, pick
from jaxlogreg._design import matrix
from jaxlogreg._design.centred import MOST_GRAM_COLUMNS, Centred
from jaxlogreg._design.statistics import column_moments, typical_row
from jaxlogreg._objective import host_proba
from jaxlogreg._solvers.rank import rounding, split_by_rank
from jaxlogreg._task import Solution, Status, Task

# Below this `tol`, the objective's own rounding is all that is left to judge.
FINEST_TOL = 1e-12
_EPS = np.finfo(np.float64).eps
# Curvature under this share of a column's own is too close to a Hessian's rounding to be relied on.
_WEAK = 1e-11
# An L1 strength under this share of a column's spread cannot hold back a nearly flat direction.
_FAINT = 1e-10
_MOST_WHITENED_ENTRIES = 1 << 27
_MOST_HESSIAN_COLUMNS = 1 << 14
# A column that spreads the logits this far is being cancelled by others.
_CANCELLING, _MOST_CANCELLING = 100, 1024


def may_lose_digits(X: matrix.Matrix, theta: Float[Array, "members C 1+d"], tol: float) -> Bool[Array, " m"]:
    """Whether, on the first and last row, the terms of a logit are so large that their rounding matters."""
    rows, coef = X[:: max(X.shape[0] - 1, 1)], theta[..., 1:]
    if matrix.is_sparse(rows):
        columns = np.unique(rows.indices)
        rows, coef = rows[:, columns], coef[..., columns]
    terms = abs(rows) @ abs(coef).max(1).T
    return terms.min(0) > max(tol, FINEST_TOL) ** 0.5 / _EPS


class Columns:
    """The columns that no L1 penalty holds back, as one member sees them at the point `theta`."""

    def __init__(self, task: Task, index: int, theta: Float[Array, "C 1+d"]) -> None:
        lane = task.lane[[index]]
        self.task, self.theta = task, theta
        self.y, self.weight = pick(task.y, lane)[0], pick(task.weight, lane)[0]
        self.ridge, self.lasso = task.ridge([index])[0], task.lasso([index])[0]
        self._keep(np.flatnonzero(self.lasso <= (_FAINT * self._spread if self.lasso.any() else 0)))

    def _keep(self, columns: Array) -> None:
        X, fit_intercept = self.task.X, self.task.model.fit_intercept
        X = X if len(columns) == X.shape[1] else matrix.take_columns(X, columns)
        self.columns, self.centre = columns, typical_row(X, self.weight) * fit_intercept
        self.centred = Centred(X, self.centre, fit_intercept)

    @functools.cached_property
    def _spread(self) -> Float[Array, " d"]:
        return column_moments(self.task.X, self.weight[None])[1][0]

    def only_repeats(self) -> bool:
        """Whether each direction in which the Hessian is weak moves no row at all."""
        if len(self.columns) > MOST_GRAM_COLUMNS:
            # No more than these can have been in a Hessian.
            self._keep(self.columns[self.theta[:, 1 + self.columns].any(0)])
            if len(self.columns) > _MOST_HESSIAN_COLUMNS:
                return False
        least = 1 if self.task.model.is_custom else host_proba(self.task, self.theta).min(1) + 1e-200
        weight = self.weight * least
        gram, unit = self.centred.unit_gram(weight, np.append(0, 2 * self.ridge[self.columns]))
        factor, order, rank, _ = scipy.linalg.lapack.dpstrf(gram, _WEAK)
        kept, weak = np.split(order - 1, [rank])
        if not (rank and len(weak)):
            return True
        # One patternless mixture stands for all the weak directions. A second solve, from X, sharpens it.
        direction = np.zeros(len(unit))
        direction[weak] = patternless(len(weak))

        def cancel(pull: Array) -> None:
            direction[kept] -= scipy.linalg.lapack.dpotrs(factor[:rank, :rank], pull[kept])[0]

        cancel(gram @ direction)
        pulls = (weight[rows] * (part @ (direction / unit)) @ part for rows, part in self.centred.parts())
        cancel(sum(pulls) / unit)
        raw = abs(self.centre) @ abs(direction / unit)[1:]
        return all(
            (abs(part @ (direction / unit)) <= rounding(raw, abs(part) @ (1 / unit)))[weight[rows] > 0].all()
            for rows, part in self.centred.parts()
        )

    def solve_whitened(self, solve: Callable[[Task], Solution], tol: float) -> Solution | None:
        """Solve in coordinates in which the columns are orthogonal, or those that cancel if they are many."""
        task, n = self.task, len(self.y)
        if not matrix.is_in_memory(task.X):
            return None
        if len(self.columns) > min(MOST_GRAM_COLUMNS, _MOST_WHITENED_ENTRIES // n):
            effect = (abs(self.theta[:, 1:]).max(0) * self._spread)[self.columns]
            largest = np.argsort(-effect)[: min(_MOST_CANCELLING, _MOST_WHITENED_ENTRIES // n)]
            self._keep(np.sort(self.columns[largest[effect[largest] > _CANCELLING]]))
        if not len(columns := self.columns):
            return None
        shares = task.model.likelihood.shares(self.y)
        misfit = 1 if task.model.is_custom else (shares * (1 - host_proba(self.task, self.theta))).sum(1)
        influence = self.weight * (misfit + 1e-12)
        means, rest, basis = self._factor(influence)
        whitening, inverse, ridge = self._whitening(means, rest, basis)
        X = self._in_place_of_columns(whitening[:, 1:])
        start, places = self.theta.copy(), np.append(0, 1 + columns)
        start[:, 0] += start[:, 1 + columns] @ self.centre
        start[:, places] = start[:, places] @ inverse.T
        l1_weight, l2_weight, one = self.lasso.copy(), self.ridge.copy(), np.ones(1)
        l1_weight[columns], l2_weight[columns] = self.lasso[columns] @ abs(whitening[1:, 1:]), ridge
        lanes = (self.y[None], self.weight[None], task.offset, l1_weight[None], l2_weight[None])
        solution = solve(Task(X, *lanes, np.zeros(1, np.int32), one, one, start[None], task.model))

        theta = solution.theta[0]
        stand_ins = abs(theta[:, 1 + columns]).sum(0) * l1_weight[columns]
        theta[:, places] = theta[:, places] @ whitening.T
        theta[:, 0] -= theta[:, 1 + columns] @ self.centre
        solution.objective[0] += (abs(theta[:, 1 + columns]) @ self.lasso[columns]).sum() - stand_ins.sum()
        # The new L1 penalty is exact for one coordinate alone, and the caller's scale adds rounding.
        faint = stand_ins.sum() - stand_ins.max()
        magnitude = np.hypot(*column_moments(task.X, influence[None]))
        blur = influence.sum() * ((_EPS / 2 * theta[:, 1:] * magnitude) ** 2).sum()
        allowed = max(tol, FINEST_TOL) * abs(solution.objective[0])
        if solution.status[0] == Status.CONVERGED and (
            faint + blur > allowed or self._hides_directions(basis.shape[1])
        ):
            solution.status[0] = Status.STALLED
        return solution

    def _in_place_of_columns(self, mixtures: Array) -> matrix.Matrix:
        """X with new columns in the places of the old, so that the same compiled program serves."""
        X, d = self.task.X, self.task.X.shape[1]
        if matrix.is_sparse(X) and 2 * len(self.columns) < d:
            order = np.arange(d)
            order[self.columns] = d + np.arange(len(self.columns))
            new = np.concatenate([part @ mixtures for _, part in self.centred.parts()])
            return scipy.sparse.hstack([X, new], "csr")[:, order].sorted_indices()
        X = X.toarray() if matrix.is_sparse(X) else X.astype(np.float64)
        for rows, part in self.centred.parts():
            X[rows, self.columns] = part @ mixtures
        return X

    def _factor(self, weight: Float[Array, " n"]) -> tuple[Array, Array, Array]:
        """By a weighted QR: the intercept's share of each column, the triangle of what it leaves, and a basis
        that whitens that, less the directions that are only rounding."""
        ridge, root = self.ridge[self.columns], np.sqrt(weight)[:, None]
        triangle: Array = np.diag(np.sqrt(np.append(0 if self.task.model.fit_intercept else 1, ridge)))
        for rows, part in self.centred.parts():
            part = (part.toarray() if matrix.is_sparse(part) else part) * root[rows]
            triangle = np.linalg.qr(np.concatenate([triangle, part]), "r")
        means, rest = triangle[0, 1:] / triangle[0, 0], triangle[1:, 1:]
        centred, shift = np.linalg.norm(triangle[:, 1:], axis=0), np.linalg.norm(root) * abs(self.centre)
        return means, rest, split_by_rank(rest, rounding(shift, centred)[None]).whitening

    def _hides_directions(self, rank: int) -> bool:
        """Whether a difference between columns passed for rounding because only light rows show it."""
        even = (self.weight > 0) / np.count_nonzero(self.weight)
        is_uneven = (self.weight < 1e-3 * even).any()
        return rank < len(self.columns) and is_uneven and rank < self._factor(even)[2].shape[1]

    def _whitening(self, means: Array, rest: Array, basis: Array) -> tuple[Array, Array, Array]:
        """The map from new coordinates to the centred ones and its inverse, both with the intercept first,
        and the new coordinates' L2 strengths."""
        ridge = self.ridge[self.columns]
        # One more rotation makes the L2 penalty a sum over coordinates again.
        _, strengths, rotation = np.linalg.svd(np.sqrt(ridge)[:, None] * basis, full_matrices=False)
        basis = pad_to(basis @ rotation.T, len(ridge))
        whitening, inverse = np.eye(1 + len(ridge)), np.eye(1 + len(ridge))
        whitening[0, 1:], whitening[1:, 1:] = -means @ basis, basis
        inverse[0, 1:], inverse[1:, 1:] = means, (rest @ basis).T @ rest
        return whitening, inverse, pad_to(strengths**2, len(ridge), fill=1)
