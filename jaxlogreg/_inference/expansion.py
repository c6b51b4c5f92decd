"""The quadratic expansion of one member's objective about its minimum, on the host.

Call everything here inside `numerics(host=True)`.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
import scipy.linalg
from jaxtyping import Bool, Float

from jaxlogreg._arrays import Array, pick
from jaxlogreg._design import matrix
from jaxlogreg._design.span import Rotation, Span
from jaxlogreg._design.statistics import column_reach, typical_row
from jaxlogreg._inference.per_row import per_row, row_derivatives, row_pullback
from jaxlogreg._objective import logits_at
from jaxlogreg._task import Task

# Below this share of its own curvature, a direction depends on the others.
_DEPENDENT = 1e-12
# A column this many times the typical size would drown the others in a rotation.
_OUTSIZED = 1e3
# The most numbers in one array of a batch of expansions.
_ENTRIES = 1 << 20


class Spans:
    """Chooses the span of each member of tasks on one X, and keeps the last for the next.

    `check(parameters)` may refuse a Hessian as too large.
    """

    def __init__(self, task: Task, check: Callable[[int], None]) -> None:
        self.X, self.check, self.outputs = task.X, check, task.model.likelihood.outputs
        self.is_plain = task.model.penalty is None
        typical = typical_row(task.X, task.weight[0])
        self.centre = typical * (task.model.fit_intercept and self.is_plain)
        self._last: tuple[list[np.ndarray], Span] | None = None

    @functools.cached_property
    def _reach(self) -> np.ndarray:
        return column_reach(self.X, self.centre)

    def of(self, active: Bool[np.ndarray, "C d"], weight: Float[np.ndarray, " d"]) -> Span:
        """`weight` is each column's weight in the L2 penalty, 0 if there is none."""
        n, mixed = self.X.shape[0], active.all(0) & (weight > 0) & self.is_plain
        if mixed.sum() > n:
            size = self._reach / np.sqrt(np.where(mixed, weight, np.inf))
            mixed &= size <= _OUTSIZED * np.median(size[mixed])
        mixed &= mixed.sum() > n
        key = [np.flatnonzero(active.any(0) & ~mixed), np.flatnonzero(mixed), weight[mixed]]
        if self._last is None or not all(map(np.array_equal, key, self._last[0], strict=True)):
            self.check(self.outputs * (1 + len(key[0]) + n * bool(mixed.any())))
            self._last = None
            self._last = key, Span(self.X, self.centre, key[0], self._rotation(*key[1:]))
        return self._last[1]

    def _rotation(self, columns: np.ndarray, weight: np.ndarray) -> Rotation | None:
        if not len(columns):
            return None
        X = matrix.take_rows(matrix.take_columns(self.X, columns), np.arange(self.X.shape[0]))
        return Rotation(matrix.shifted(X, self.centre[columns]), columns, weight)


class Expansion:
    """One member's logits, their derivatives, and the inverse of its Hessian on the span."""

    def __init__(self, task: Task, member: int, theta: Float[np.ndarray, "C 1+d"], spans: Spans) -> None:
        self.task, self.member, self.theta, self.likelihood = task, member, theta, task.model.likelihood
        self.y, self.weight, l1_weight, l2_weight = (
            pick(lanes, task.lane[[member]])[0]
            for lanes in (task.y, task.weight, task.l1_weight, task.l2_weight)
        )
        l2, self.lasso = task.l2[member], task.l1[member] * l1_weight
        self.column_ridge, active = l2 * l2_weight, (theta[:, 1:] != 0) | (self.lasso == 0)
        self.span = span = spans.of(active, l2_weight * (l2 > 0))

        def on_span(intercept: Any, columns: np.ndarray, mixtures: Any) -> np.ndarray:
            values = np.full((*columns.shape[:-1], span.width), mixtures, columns.dtype)
            values[..., 0], values[..., 1 : 1 + len(span.columns)] = intercept, columns[..., span.columns]
            return values

        self.ridge = on_span(0, self.column_ridge, l2)
        self.active = on_span(task.model.fit_intercept, active, True)
        # The classes' common direction moves no probability, so it is left out.
        self.gauge = self.active.all(0) & task.model.has_gauge
        self.logits = logits_at(task, theta[None])[0]
        _, self.slopes, self.curvatures = per_row(row_derivatives, self.likelihood, self.logits, self.y)

    def complete(self, hessian: Float[np.ndarray, "C width C width"]) -> None:
        """Take in the Hessian of the data's loss, which members on one span compute together."""
        np.einsum("kjkj->kj", hessian)[...] += 2 * self.ridge
        if self.task.model.penalty is not None:
            columns = np.append(0, 1 + self.span.columns)
            hessian += np.asarray(_penalty_hessian(self.task.model, self.theta, columns))
        self.inverse, self.log_det = self._inverted(np.ascontiguousarray(hessian))

    def _inverted(self, hessian: np.ndarray) -> tuple[Float[np.ndarray, "C width C width"], float]:
        """The classes' common direction is filled in to make the Hessian invertible, and taken out again."""
        C, gauge, active = len(hessian), np.flatnonzero(self.gauge), np.flatnonzero(self.active)
        fill = np.einsum("kjkj->j", hessian)[gauge] / C
        hessian[:, gauge, :, gauge] += fill[:, None, None] / C
        flat = hessian.reshape(self.active.size, -1)
        if self.active.all():
            inverse, log_det = _pseudo_inverse(flat)
        else:
            inverse = np.zeros_like(flat)
            inverse[np.ix_(active, active)], log_det = _pseudo_inverse(flat[np.ix_(active, active)])
        inverse, filled = inverse.reshape(hessian.shape), fill + 2 * self.ridge[gauge]
        unfill = np.divide(1, C * filled, where=filled > 0, out=np.zeros_like(filled))
        inverse[:, gauge, :, gauge] -= unfill[:, None, None]
        return inverse, log_det - np.log(filled[filled > 0]).sum()

    def solve(self, vector: Float[np.ndarray, "*batch C width"]) -> Float[np.ndarray, "*batch C width"]:
        size = self.active.size
        return (vector.reshape(-1, size) @ self.inverse.reshape(size, size)).reshape(vector.shape)

    def to_strengths(self, hessian: np.ndarray, slopes: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """Pull cotangents of the Hessian, the slopes and the logits back to the logarithm of each column's L2
        strength, as a matrix on the span for `by_column`. The minimum moves with the strengths."""
        curvatures = self.weight * self.span.quadratic(hessian)
        logits = logits + per_row(row_pullback, self.likelihood, self.logits, self.y, slopes, curvatures)
        # At the minimum, the penalty's gradient is minus the data's.
        gradient = self.span.transpose(self.weight * self.slopes) * (self.ridge > 0)
        return (
            2 * self.ridge * np.einsum("kikj->ij", hessian)
            + self.solve(self.span.transpose(logits)).T @ gradient
        )

    def by_column(self, square: Float[np.ndarray, "width width"]) -> Float[np.ndarray, " d"]:
        span, result = self.span, np.zeros(len(self.column_ridge))
        end = 1 + len(span.columns)
        result[span.columns] = np.diag(square)[1:end]
        if span.rotation is not None:
            result[span.rotation.columns] = span.rotation.diagonal(square[end:, end:])
        return result


def expand(task: Task, members: Iterable[int], theta: np.ndarray, spans: Spans) -> Iterator[list[Expansion]]:
    """The members' expansions in order, in batches that share a span."""
    expansions = (Expansion(task, member, theta[member], spans) for member in members)
    for span, run in itertools.groupby(expansions, lambda expansion: expansion.span):
        most = max(_ENTRIES // (theta.shape[1] ** 2 * max(span.n, span.width**2)), 1)
        while batch := list(itertools.islice(run, most)):
            weights = np.stack(
                [np.where(each.weight > 0, each.weight * each.curvatures, 0) for each in batch]
            )
            for expansion, hessian in zip(batch, span.gram(weights), strict=True):
                expansion.complete(hessian)
            yield batch


@functools.partial(jax.jit, static_argnums=0)
def _penalty_hessian(model: Any, theta: Array, columns: Array) -> Array:
    theta = jax.numpy.asarray(theta)
    return jax.hessian(lambda part: model.custom_penalty(theta.at[:, columns].set(part)))(theta[:, columns])


def _pseudo_inverse(hessian: Float[np.ndarray, "m m"]) -> tuple[Float[np.ndarray, "m m"], float]:
    """The inverse and the log-determinant, without any directions in which columns depend on each other."""
    if not len(hessian):
        return hessian, 0.0
    diagonal = abs(np.diag(hessian))
    scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
    scaled = hessian * scale * scale[:, None]
    lower, failed = scipy.linalg.lapack.dpotrf(scaled, lower=1)
    values = np.diag(lower) ** 2
    if failed or values.min() < _DEPENDENT:
        values, vectors = np.linalg.eigh(scaled)
        values, vectors = values[values > _DEPENDENT], vectors[:, values > _DEPENDENT]
        inverse = (vectors / values) @ vectors.T
    else:
        root = scipy.linalg.lapack.dtrtri(lower, lower=1, overwrite_c=1)[0]
        inverse = root.T @ root
    return inverse * scale * scale[:, None], np.log(values).sum() - 2 * np.log(scale).sum()
