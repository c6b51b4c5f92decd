"""Traced numbers cannot be refused, so members with invalid ones are marked, and given harmless ones."""

import jax.numpy as jnp
from jaxtyping import Bool

from jaxlogreg._arrays import Array, pick
from jaxlogreg._task import Task, valid_members


def is_valid(task: Task) -> Bool[Array, " members"]:
    """X needs no pass of its own: an entry that is not finite shows in the solver's first gradient."""
    valid = valid_members(task)
    if task.offset is not None:
        valid = valid & jnp.isfinite(task.offset).all()
    if task.start is not None:
        valid = valid & pick(jnp.isfinite(task.start).all((1, 2)), jnp.arange(len(valid)))
    return valid


def finite(array: Array) -> Array:
    return None if array is None else jnp.where(jnp.isfinite(array), array, 0)


def made_valid(task: Task) -> Task:
    """Ordinary numbers in the place of invalid ones, which would spoil the work that members share."""
    n, likelihood = task.X.shape[0], task.model.likelihood

    def usable(array: Array) -> Array:
        return (array >= 0) & (array < jnp.inf)

    has_weight = usable(task.weight).all(-1, keepdims=True) & (task.weight.sum(-1, keepdims=True) > 0)
    strengths = {name: getattr(task, name) for name in ("l1", "l2", "l1_weight", "l2_weight")}
    return task.replace(
        y=jnp.where(likelihood.is_label(task.y), task.y, jnp.arange(n) % likelihood.classes),
        weight=jnp.where(has_weight, task.weight, 1 / n),
        offset=finite(task.offset),
        start=finite(task.start),
        **{name: jnp.where(usable(array), array, 1) for name, array in strengths.items()},
    )
