"""The order of a path: a few anchors first, and the rest from starts interpolated between them.

A solution is smooth in the logarithm of its strength, so most members are already within `tol` when they
start, and need only the pass that shows it.
"""

import numpy as np
from jaxtyping import Float, Int

from jaxlogreg._arrays import Array, namespace
from jaxlogreg._task import Task

_SHORTEST = 12


def by_strength(task: Task) -> Int[Array, "paths length"]:
    """The members of each path, from the strongest penalty to the weakest."""
    strength = (task.l1 + task.l2).reshape(-1, task.path_length)
    order = namespace(strength).argsort(-strength, axis=1, stable=True)
    return order + task.path_length * np.arange(len(strength))[:, None]


def waves(task: Task) -> tuple[Int[Array, "paths anchors"], Int[Array, "paths others"]]:
    ordered, length = by_strength(task), task.path_length
    if length < _SHORTEST or (task.start is not None and len(task.start) > 1):
        return ordered, ordered[:, :0]
    is_anchor = np.zeros(length, bool)
    is_anchor[
        np.linspace(0, length - 1, 4 if length < 20 else 8 if length < 48 else 16).round().astype(int)
    ] = True
    return ordered[:, is_anchor], ordered[:, ~is_anchor]


def interpolated(
    task: Task, anchors: Array, others: Array, theta: Float[Array, "paths anchors C p"]
) -> Array:
    """Starts for `others`, from the polynomial through the nearest anchors' solutions."""
    xp, count = namespace(theta, task.l1, task.l2), anchors.shape[1]
    # An L1 path has kinks, over which a straight line does as well.
    degree = min(2 if task.model.has_lasso else 8, count)
    position = -xp.log(task.l1 + task.l2 + xp.finfo(task.l2.dtype).tiny)
    known, wanted = position[anchors][:, None, :], position[others][..., None]
    after = (known <= wanted).sum(-1, keepdims=True)
    stencil = xp.clip(after - degree // 2, 0, count - degree) + np.arange(degree)
    nodes, same = xp.take_along_axis(known, stencil, -1), np.eye(degree, dtype=bool)
    with np.errstate(all="ignore"):
        factors = (wanted - nodes)[..., None, :] / (nodes[..., None] - nodes[..., None, :])
        lagrange = xp.where(same, 1, factors).prod(-1)
        weights = (lagrange[..., None] * (stencil[..., None] == np.arange(count))).sum(-2)
    # Repeated or very uneven strengths make the polynomial swing; the stronger neighbour is safe.
    steady = abs(weights).sum(-1, keepdims=True) < 10
    weights = xp.where(steady, weights, after - 1 == np.arange(count)).astype(theta.dtype)
    flat = xp.nan_to_num(theta).reshape(*theta.shape[:2], -1)
    return (weights @ flat).reshape(*others.shape, *theta.shape[2:])
