"""The proximal Newton step: the minimum of a quadratic model plus the L1 penalty, by an active-set method."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlogreg._arrays import Array
from jaxlogreg._model.penalty import least_subgradient
from jaxlogreg._solvers.cholesky import factorize, least_curvature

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


def proximal_step(hessian: Array, theta: Array, gradient: Array, lasso: Array, wanted: Array) -> Search:
    """Newton steps on one face of the L1 ball after another, each lowering the model. All vectors are
    flat."""
    eps = jnp.finfo(theta.dtype).eps
    unit = jax.lax.rsqrt(abs(jnp.diag(hessian)) + least_curvature(theta.dtype))

    def violations(point: Array, gradient: Array) -> Array:
        size = abs(least_subgradient(point, gradient, lasso))
        return jnp.where((point == 0) & (size > 4 * eps * lasso) & (lasso > 0), size * unit, 0)

    def next_face(search: Search) -> Search:
        point, slope = search.point, least_subgradient(search.point, search.gradient, lasso)
        strength = jnp.where(search.waiting, 0, violations(point, search.gradient))
        entering = strength > _ENTERING_SHARE * strength.max()
        face = (point != 0) | entering | (lasso == 0)
        factor = factorize(jnp.where(face & face[:, None], hessian, 0))
        step, singular = factor.solve(jnp.where(face, -slope, 0))
        sign = jnp.where(point == 0, -jnp.sign(slope), jnp.sign(point)) * (lasso > 0)
        # How far along the step each coordinate reaches zero, where it then stays.
        arrival = jnp.where(step * sign < 0, -point / step, jnp.inf)
        first = jnp.min(jnp.where(point != 0, arrival, 1), initial=1)
        rates = jnp.stack([jnp.ones_like(first), first**0.25, first**0.5, first])[:, None]
        points = jnp.where(rates >= arrival, 0, point + rates * step)
        bends = (points - point) @ hessian
        changes = ((points - point) * (search.gradient + bends / 2) + lasso * (abs(points) - abs(point))).sum(
            1
        )
        best = jnp.argmin(changes)
        improves, refused = changes[best] < 0, entering & (arrival == 0)
        solved = ~refused.any() & ((first == 1) | ~improves)
        point = jnp.where(improves, points[best], point)
        gradient = jnp.where(improves, search.gradient + bends[best], search.gradient)
        optimal = (violations(point, gradient) == 0).all() | (~improves & ~search.waiting.any())
        waiting = (search.waiting | refused) & ~solved
        decrement = search.decrement - jnp.minimum(changes[best], 0)
        return Search(point, gradient, decrement, waiting, search.faces + 1, solved & optimal, singular)

    def continues(search: Search) -> Array:
        return wanted & ~search.complete & (search.faces < _MOST_FACES) & jnp.isfinite(search.decrement)

    no, zero = jnp.asarray(False), jnp.zeros((), theta.dtype)
    start = Search(theta, gradient, zero, jnp.zeros(theta.shape, bool), jnp.int32(0), no, no)
    return jax.lax.while_loop(continues, next_face, start)
