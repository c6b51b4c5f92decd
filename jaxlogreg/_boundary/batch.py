"""Broadcasting a problem and its strengths into the flat list of members that the solvers take."""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogreg._arrays import Array, is_traced, namespace
from jaxlogreg._boundary.checks import as_jax_array, broadcast_shapes
from jaxlogreg._boundary.fusing import jit_for_jax
from jaxlogreg._boundary.problem import Problem
from jaxlogreg._design.matrix import Matrix
from jaxlogreg._design.statistics import column_moments
from jaxlogreg._model.model import Model
from jaxlogreg._task import Task


class Layout(NamedTuple):
    """The shape of a batch, and the order of its members.

    A path is a run of members along `path_axis`, over which only strengths change. That axis is listed last.
    """

    shape: tuple[int, ...]
    path_axis: int | None = None

    @property
    def path_length(self) -> int:
        return 1 if self.path_axis is None else self.shape[self.path_axis]

    @property
    def _is_in_order(self) -> bool:
        return self.path_axis in (None, len(self.shape) - 1)

    def flatten(self, array: Array, trailing: int = 0) -> Array:
        """`(*#batch, ...)` as `(members, ...)`."""
        rest = array.shape[array.ndim - trailing :]
        if array.shape != self.shape + rest:
            array = namespace(array).full(self.shape + rest, array, array.dtype)
        if not self._is_in_order:
            array = namespace(array).moveaxis(array, self.path_axis, len(self.shape) - 1)
        return array.reshape(math.prod(self.shape), *rest)

    def restore(self, array: Array) -> Array:
        """`(members, ...)` as `(*batch, ...)`."""
        if self._is_in_order:
            return array.reshape(self.shape + array.shape[1:])[()]
        others = [size for axis, size in enumerate(self.shape) if axis != self.path_axis]
        array = array.reshape(*others, self.path_length, *array.shape[1:])
        return namespace(array).moveaxis(array, len(others), self.path_axis)


def layout_of(problem: Problem, l1: Array, l2: Array) -> Layout:
    return _layout(l1.shape, l2.shape, problem.lane_shape)


@functools.lru_cache
def _layout(l1: tuple[int, ...], l2: tuple[int, ...], lanes: tuple[int, ...]) -> Layout:
    shape = broadcast_shapes({"l1": l1, "l2": l2, "the leading axes of y and sample_weight": lanes})
    if 0 in shape:
        raise ValueError(f"The batch has shape {shape}, with no members. Give at least one value of each.")
    lanes = (1,) * (len(shape) - len(lanes)) + lanes
    paths = [axis for axis, size in enumerate(shape) if size > lanes[axis]]
    return Layout(shape, max(paths, key=lambda axis: shape[axis], default=None))


def lanes_of(problem: Problem, layout: Layout) -> tuple[Array, Array, np.ndarray]:
    """The labels and the weights, each as `(1 or lanes, n)`, and the lane of each member."""
    lanes = Layout(problem.lane_shape)
    y, weight = (
        array.reshape(1, -1) if array.size == array.shape[-1] else lanes.flatten(array, 1)
        for array in (problem.y, problem.weight)
    )
    return y, weight, layout.flatten(np.arange(math.prod(lanes.shape), dtype=np.int32).reshape(lanes.shape))


def task_for(problem: Problem, l1: Array, l2: Array, start: Array | None = None) -> tuple[Task, Layout]:
    """The members for checked strengths. Call it inside `numerics`."""
    layout = layout_of(problem, l1, l2)
    y, weight, lane = lanes_of(problem, layout)
    if problem.class_weight is not None:
        y, weight = _with_class_weights(problem, y, weight)
    numbers = [y, _normalized(weight), problem.offset, problem.penalty_weight[None], layout.flatten(l1)]
    numbers += [layout.flatten(l2), None if start is None else _flat_start(start, layout)]
    model = _model_for(problem, l1, l2)
    if not problem.host:
        numbers = jax.tree.map(lambda array: as_jax_array(array, problem.dtype), numbers)
    y, weight, offset, l1_weight, l1, l2, start = numbers
    l2_weight = l1_weight
    if problem.standardize:
        l1_weight, l2_weight = _standardized(problem.X, weight, l1_weight)
    task = Task(
        problem.X, y, weight, offset, l1_weight, l2_weight, lane, l1, l2, start, model, layout.path_length
    )
    return task, layout


def _model_for(problem: Problem, l1: Array, l2: Array) -> Model:
    """The model, with what the strengths rule out. A traced one rules out nothing."""
    weight = problem.penalty_weight
    is_surely_free = not (is_traced(l1, l2) or (l1 + l2).all()) or not (is_traced(weight) or weight.all())
    return dataclasses.replace(
        problem.model,
        has_lasso=is_traced(l1) or bool(np.count_nonzero(l1)),
        has_free_columns=is_surely_free or is_traced(l1, l2, weight),
        is_surely_free=is_surely_free,
    )


def _flat_start(start: Array, layout: Layout) -> Array:
    if start.ndim == 2:
        return start[None]
    if broadcast_shapes({"init": start.shape[:-2], "the batch": layout.shape}) != layout.shape:
        raise ValueError(f"init is a batch {start.shape[:-2]}; pass one fit, or one for each member.")
    return layout.flatten(start, 2)


@jit_for_jax()
def _standardized(X: Matrix, weight: Array, penalty_weight: Array) -> tuple[Array, Array]:
    """The weights of the L1 and L2 penalties, on the scale of each lane's standard deviations."""
    if is_traced(weight):
        # One invalid lane must not put NaN in the gradient of the shared X.
        weight = jnp.where(((weight >= 0).all(-1) & (weight.sum(-1) > 0))[:, None], weight, 1)
    spread = column_moments(X, weight)[1]
    spread = spread + (spread == 0)
    return penalty_weight * spread, penalty_weight * spread**2


def _with_class_weights(problem: Problem, y: Array, weight: Array) -> tuple[Array, Array]:
    """A proportion stands for rows of both classes, so weighing the classes moves it too."""
    likelihood, by_class = problem.model.likelihood, problem.class_weight
    if isinstance(by_class, str):
        totals = likelihood.class_totals(y, weight)
        by_class = (totals > 0) / (totals + (totals == 0))
    by_class = by_class.reshape(-1, likelihood.classes)
    factor = likelihood.by_class(by_class, y)
    if likelihood.classes == 2 and (is_traced(y) or (y != y.round()).any()):
        xp, divisor = namespace(y, factor), factor + (factor == 0)
        # Each end is computed from its own small side, so that rounding never leaves [0, 1].
        positive, negative = by_class[:, 1:] * y / divisor, by_class[:, :1] * (1 - y) / divisor
        moves = likelihood.is_label(y) & (factor > 0)
        y = xp.where(moves, xp.where(positive < negative, positive, 1 - negative), y)
    return y, weight * factor


def _normalized(weight: Array) -> Array:
    """Each lane's weights, summing to 1."""
    total = weight.sum(-1, keepdims=True)
    if is_traced(total):
        # Weights that are all negative would otherwise come out positive, and pass as valid.
        return weight / jnp.where(total > 0, total, 1)
    if not total.all():
        raise ValueError("class_weight leaves no row with a positive weight. Give some class one.")
    return weight / total
