"""The proximal Newton step: the minimum of a quadratic model plus the L1 penalty.

Coordinate descent, which only a CPU runs well, finds the nonzeros. An active-set method then makes the step
exact, however correlated the columns are.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlogreg._arrays import Array, on_cpu, pad_to
from jaxlogreg._model.penalty import least_subgradient
from jaxlogreg._solvers.cholesky import factorize, least_curvature
from jaxlogreg._solvers.coordinates import descend

_MOST_FACES = 40
# Only the strongest violations enter together: many correlated ones would make the face singular.
_ENTERING_SHARE = 0.2


class Search(NamedTuple):
    point: Array
    # The smooth model's gradient at `point`, and the whole model's fall so far.
    gradient: Array
    decrement: Array
    # Zeros that tried to enter with the wrong sign. They wait until the face is solved.
    waiting: Array
    faces: Array
    complete: Array
    singular: Array


def proximal_step(
    hessian: Array,
    theta: Array,
    gradient: Array,
    lasso: Array,
    wanted: Array,
    allowed: Array,
    level: Array | None = None,
) -> Search:
    """The step from `theta`, flat. It may stop short of the minimum if it gains more than `allowed`.

    In `level` columns, a shift of every class alike changes only the L1 penalty.
    """
    no, flat = jnp.asarray(False), (theta.ravel(), gradient.ravel())
    start = Search(*flat, jnp.zeros((), theta.dtype), jnp.zeros(theta.size, bool), jnp.int32(0), no, no)
    if not on_cpu():
        return _solve_faces(hessian, lasso.ravel(), level, start, wanted)

    def descended() -> tuple[Search, Array]:
        point, is_settled = descend(hessian, theta, gradient, lasso)
        bend, change = _outcome(hessian, lasso.ravel(), start, point.ravel())
        lower = start._replace(point=point.ravel(), gradient=start.gradient + bend, decrement=-change)
        is_enough = is_settled & (-change > allowed)
        return jax.tree.map(functools.partial(jnp.where, change < 0), lower, start), ~is_enough

    return _solve_faces(hessian, lasso.ravel(), level, *jax.lax.cond(wanted, descended, lambda: (start, no)))


def _outcome(hessian: Array, lasso: Array, search: Search, points: Array) -> tuple[Array, Array]:
    """How the smooth model's gradient, and the whole model's value, change on moving to each point."""
    steps = points - search.point
    bends = steps @ hessian
    return bends, (steps * (search.gradient + bends / 2) + lasso * (abs(points) - abs(search.point))).sum(-1)


def _without_shifts(face: Array, sign: Array, level: Array) -> Array:
    """With half of its classes on each side of zero, a level column can shift for free, which would make the
    face singular. Holding one class still loses nothing."""
    sign = (sign * face).reshape(-1, len(level))
    is_free = level & (sign != 0).all(0) & (sign.sum(0) == 0)
    return face & ~pad_to(is_free, len(face), fill=False)


def _solve_faces(hessian: Array, lasso: Array, level: Array | None, start: Search, wanted: Array) -> Search:
    """Newton steps on one face of the L1 ball after another, each lowering the model."""
    eps = jnp.finfo(lasso.dtype).eps
    unit = jax.lax.rsqrt(abs(jnp.diag(hessian)) + least_curvature(lasso.dtype))

    def violations(point: Array, gradient: Array) -> Array:
        size = abs(least_subgradient(point, gradient, lasso))
        return jnp.where((point == 0) & (size > 4 * eps * lasso) & (lasso > 0), size * unit, 0)

    def next_face(search: Search) -> Search:
        point, slope = search.point, least_subgradient(search.point, search.gradient, lasso)
        strength = jnp.where(search.waiting, 0, violations(point, search.gradient))
        entering = strength > _ENTERING_SHARE * strength.max()
        face = (point != 0) | entering | (lasso == 0)
        sign = jnp.where(point == 0, -jnp.sign(slope), jnp.sign(point)) * (lasso > 0)
        face = face if level is None else _without_shifts(face, sign, level)
        factor = factorize(jnp.where(face & face[:, None], hessian, 0))
        step, singular = factor.solve(jnp.where(face, -slope, 0))
        # How far along the step each coordinate reaches zero, where it then stays.
        arrival = jnp.where(step * sign < 0, -point / step, jnp.inf)
        first = jnp.min(jnp.where(point != 0, arrival, 1), initial=1)
        rates = jnp.stack([jnp.ones_like(first), first**0.25, first**0.5, first])[:, None]
        points = jnp.where(rates >= arrival, 0, point + rates * step)
        bends, changes = _outcome(hessian, lasso, search, points)
        # A coordinate within rounding of zero ends the step before it shows a gain. It must still leave.
        is_blocked = (first < 1) & ~(changes < 0).any() & (changes[-1] <= eps * (lasso * abs(point)).sum())
        best = jnp.where(is_blocked, len(changes) - 1, jnp.argmin(changes))
        improves, refused = (changes[best] < 0) | is_blocked, entering & (arrival == 0)
        solved = ~refused.any() & ((first == 1) | ~improves)
        point = jnp.where(improves, points[best], point)
        gradient = jnp.where(improves, search.gradient + bends[best], search.gradient)
        optimal = (violations(point, gradient) == 0).all() | (~improves & ~search.waiting.any())
        waiting = (search.waiting | refused) & ~solved
        decrement = search.decrement - jnp.minimum(changes[best], 0)
        return Search(point, gradient, decrement, waiting, search.faces + 1, solved & optimal, singular)

    def continues(search: Search) -> Array:
        return wanted & ~search.complete & (search.faces < _MOST_FACES) & jnp.isfinite(search.decrement)

    return jax.lax.while_loop(continues, next_face, start)
