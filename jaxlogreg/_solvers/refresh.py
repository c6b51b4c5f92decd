"""Computing the curvature of a batch of members, from all rows or from a sample of them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxlogreg._arrays import Array, one_at_a_time
from jaxlogreg._design import sample
from jaxlogreg._design.rows import Rows
from jaxlogreg._objective import Members, Objective, Thetas
from jaxlogreg._solvers.cholesky import factorize, inverse_root
from jaxlogreg._solvers.curvature import Curvature, Factored, Quadratic, Separable
from jaxlogreg._solvers.state import LEAST_REACH, Method

# The share of a sample that ignores curvature, for the members and later points that were not consulted.
_EVEN_SHARE = 0.25


def gauge_of(objective: Objective, members: Members) -> Float[jax.Array, "members p"] | None:
    """The columns that sum to 0 over the classes: all but those under L1, whose minimum lies elsewhere."""
    if not objective.model.has_gauge:
        return None
    return (
        jnp.ones_like(members.ridge)
        if members.lasso is None
        else (members.lasso == 0).astype(members.ridge.dtype)
    )


class Watch(NamedTuple):
    """The rows on which to see how stale curvature has become, and the points at which it was computed."""

    probe: Objective
    since: Thetas
    # The members whose curvature is damped, and so tells nothing of the gap.
    is_damped: Array = False


def refresh(
    method: Method,
    objective: Objective,
    leverage: Array,
    members: Members,
    theta: Thetas,
    wanted: Array = None,
    scores: Array = None,
    reach: Array = LEAST_REACH,
) -> tuple[Curvature, Watch]:
    """The curvature at `theta` of each member, or at least of those that are `wanted`."""
    if method.curvature == "diagonal":
        return _diagonal(objective, members, theta), Watch(objective, theta)
    if not method.exact:
        objective = objective.on(objective.blocks.resident)
    if method.sample and scores is None:
        scores = row_scores(objective, leverage, members, theta)
    if method.curvature == "classes":
        return _by_class(method, objective, scores, members, theta), Watch(objective, theta)
    if scores is not None:
        objective = objective.on(objective.blocks.sampled(sample.draw, scores.sum(0), method.sample))
    if method.shares and wanted is not None and len(theta) > 1:
        hessians, since = _shared_hessians(objective, members.lane, theta, wanted, reach)
    else:
        hessians, since = objective.data_hessian(members.lane, theta), theta
    strengths = jax.tree.map(
        lambda part: part.astype(theta.dtype), (members.ridge, gauge_of(objective, members))
    )
    hessians = jax.vmap(lambda *member: _with_penalties(objective, *member))(hessians, theta, *strengths)
    curvature = (
        Factored(jax.vmap(one_at_a_time(factorize))(hessians))
        if members.lasso is None
        else Quadratic(hessians)
    )
    return curvature, Watch(
        objective.damped(None), since, objective.floor is not None and objective.floor > 0
    )


def _shared_hessians(
    objective: Objective, lane: Array, theta: Thetas, wanted: Array, reach: Array
) -> tuple[Array, Thetas]:
    """Each member takes the last one's Hessian if their logits are close, as neighbours on a path are."""
    logits = objective.blocks.per_row(lambda rows: rows.X.apply(theta))

    def next_member(leader: tuple, member: tuple) -> tuple[tuple, tuple]:
        lane, theta, logits, wanted, floor = member
        # No lane is negative, so a damped Hessian serves no other member.
        key = lane if floor is None else jnp.where(floor[0] > 0, -1, lane)
        is_close = (key == leader[0]) & (key >= 0) & (abs(logits - leader[2]).max() < reach)

        def lead() -> tuple:
            return key, theta, logits, objective.damped(floor).data_hessian(lane[None], theta[None])[0]

        leader = jax.lax.cond(wanted & ~is_close, lead, lambda: leader)
        return leader, (leader[3], leader[1])

    nobody = lane[0] * 0 - 1, theta[0], logits[0], jnp.zeros(theta.shape[1:] * 2, theta.dtype)
    floors = None if objective.floor is None else objective.floor[:, None]
    return jax.lax.scan(next_member, nobody, (lane, theta, logits, wanted, floors))[1]


def row_scores(
    objective: Objective, leverage: Array, members: Members, theta: Thetas
) -> Float[jax.Array, "C n"]:
    """How much each row adds to each class's curvature, over all members."""

    def spreads(logits: Array, y: Array, _: Array) -> Array:
        return objective.model.likelihood.spreads(logits.astype(theta.dtype), y.astype(theta.dtype))

    scores = leverage * objective.blocks.per_row(
        lambda rows: objective.per_row(spreads, rows, members.lane, theta).sum(0)
    )
    return jnp.nan_to_num(scores / scores.sum(1, keepdims=True)) + _EVEN_SHARE * leverage / leverage.sum()


def _with_penalties(
    objective: Objective, hessian: Array, theta: Array, ridge: Array, gauge: Array | None
) -> Array:
    (C, p), size = theta.shape, theta.size
    same_class, same_column = jnp.eye(C, dtype=theta.dtype)[..., None], jnp.eye(p, dtype=theta.dtype)
    within_column = same_class * 2 * ridge
    if gauge is not None:
        # Steps keep these columns centred, so the common direction of the classes is ours to fill. Filling
        # it in proportion to each class's curvature leaves a rare class's intact.
        within_column = within_column - gauge * 2 * ridge / C
        diagonal = jnp.einsum("kjkj->kj", hessian) + 2 * ridge
        total = diagonal.sum(0)
        within_column = (
            within_column + gauge * diagonal * (diagonal / jnp.where(total > 0, total, 1))[:, None]
        )
    hessian = hessian + within_column.swapaxes(1, 2)[..., None] * same_column[:, None]
    if objective.basis is not None:
        hessian = hessian + jax.hessian(objective.custom_penalty)(theta).astype(theta.dtype)
    return hessian.reshape(size, size)


def _diagonal(objective: Objective, members: Members, theta: Thetas) -> Separable:
    def moments(rows: Rows) -> tuple[Array, Array]:
        spreads = objective.spreads(rows, members.lane, theta)
        return rows.X.transpose(spreads), rows.X.squared().transpose(spreads)

    return Separable(*_about_means(*objective.blocks.sum(moments), theta.dtype), None)


def _about_means(first: Array, second: Array, dtype: np.dtype) -> tuple[Array, Array]:
    total = first[..., :1]
    mean = jnp.where((jnp.arange(first.shape[-1]) > 0) & (total > 0), first / total, 0)
    variance = jnp.maximum(second - total * mean**2, 16 * jnp.finfo(dtype).eps * second)
    return mean.astype(dtype), variance.astype(dtype)


def _by_class(
    method: Method, objective: Objective, scores: Array, members: Members, theta: Thetas
) -> Separable:
    def gram(k: Array) -> Array:
        blocks = objective.blocks
        if method.sample:
            blocks = blocks.sampled(sample.draw, scores[k], method.sample)
        spreads = objective.on(blocks).spreads
        return blocks.sum(lambda rows: rows.X.gram(spreads(rows, members.lane, theta)[:, k])).astype(
            theta.dtype
        )

    grams = jax.lax.map(gram, jnp.arange(theta.shape[1])).swapaxes(0, 1)
    moments = _about_means(grams[..., 0, :], jnp.diagonal(grams, axis1=-2, axis2=-1), theta.dtype)
    ridge = 2 * members.ridge.astype(theta.dtype)[:, None, None] * jnp.eye(theta.shape[2], dtype=theta.dtype)
    return Separable(*moments, jax.vmap(jax.vmap(one_at_a_time(inverse_root)))(grams + ridge))
