"""Broadcasting a problem and its strengths into the flat list of members that the solvers take."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogreg._arrays import Array, is_traced, namespace
from jaxlogreg._boundary.checks import broadcast_shapes
from jaxlogreg._boundary.problem import Problem
from jaxlogreg._design.matrix import column_moments
from jaxlogreg._task import Task


class Layout(NamedTuple):
    """The shape of a batch. Members are listed with `path_axis`, along which only strengths change, last."""

    shape: tuple[int, ...]
    path_axis: int | None = None

    def flatten(self, array: Array, trailing: int = 0) -> Array:
        """`(*#batch, ...)` as `(members, ...)`."""
        xp, rest = namespace(array), array.shape[array.ndim - trailing :]
        if array.shape != self.shape + rest:
            array = xp.broadcast_to(array, self.shape + rest)
        if self.path_axis is not None:
            array = xp.moveaxis(array, self.path_axis, len(self.shape) - 1)
        return array.reshape(math.prod(self.shape), *rest)

    def restore(self, array: Array) -> Array:
        """`(members, ...)` as `(*batch, ...)`."""
        if self.path_axis is None:
            return array.reshape(self.shape + array.shape[1:])[()]
        others = [size for axis, size in enumerate(self.shape) if axis != self.path_axis]
        array = array.reshape(*others, self.shape[self.path_axis], *array.shape[1:])
        return namespace(array).moveaxis(array, len(others), self.path_axis)


def layout_of(problem: Problem, l1: Array, l2: Array) -> Layout:
    lanes = problem.lane_shape
    shape = broadcast_shapes(
        {"l1": l1.shape, "l2": l2.shape, "the leading axes of y and sample_weight": lanes}
    )
    if 0 in shape:
        raise ValueError(f"The batch has shape {shape}, with no members. Give at least one value of each.")
    lanes = (1,) * (len(shape) - len(lanes)) + lanes
    paths = [axis for axis, size in enumerate(shape) if size > lanes[axis]]
    return Layout(shape, max(paths, key=lambda axis: shape[axis], default=None))


def task_for(problem: Problem, l1: Array, l2: Array, start: Array | None = None) -> tuple[Task, Layout]:
    """The members for checked strengths. Call it inside `numerics`."""
    layout, lanes = layout_of(problem, l1, l2), Layout(problem.lane_shape)
    y, weight = (
        array.reshape(1, -1) if array.size == array.shape[-1] else lanes.flatten(array, 1)
        for array in (problem.y, problem.weight)
    )
    if problem.class_weight is not None:
        y, weight = _with_class_weights(problem, y, weight)
    weight = _normalized(weight)
    if start is not None:
        if broadcast_shapes({"init": start.shape[:-2], "the batch": layout.shape}) != layout.shape:
            raise ValueError(f"init is a batch {start.shape[:-2]}; pass one fit, or one for each member.")
        start = start[None] if start.ndim == 2 else layout.flatten(start, 2)
    penalty_weight = problem.penalty_weight
    model = dataclasses.replace(
        problem.model,
        has_lasso=is_traced(l1) or bool(l1.any()),
        has_free_columns=is_traced(l1, l2, penalty_weight) or not ((l1 + l2).all() and penalty_weight.all()),
    )
    numbers = [y, weight, problem.offset, penalty_weight[None], layout.flatten(l1), layout.flatten(l2), start]
    if not problem.host:
        numbers = jax.tree.map(lambda array: jnp.asarray(array, problem.dtype), numbers)
    y, weight, offset, l1_weight, l1, l2, start = numbers
    l2_weight = l1_weight
    if problem.standardize:
        spread = column_moments(problem.X, weight if problem.host else _usable(weight))[1]
        spread = spread + (spread == 0)
        l1_weight, l2_weight = l1_weight * spread, l2_weight * spread**2
    lane = layout.flatten(np.arange(math.prod(lanes.shape), dtype=np.int32).reshape(lanes.shape))
    length = 1 if layout.path_axis is None else layout.shape[layout.path_axis]
    return Task(
        problem.X, y, weight, offset, l1_weight, l2_weight, lane, l1, l2, start, model, length
    ), layout


def _usable(weight: Array) -> Array:
    """One invalid lane of traced weights must not put NaN in the gradient of the shared X."""
    return jnp.where(((weight >= 0).all(-1) & (weight.sum(-1) > 0))[:, None], weight, 1)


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
