"""Damping a softmax's Newton steps after one has gone too far.

A saturated row has no curvature, so a step may throw it across the boundary. With outliers and rare classes
nearly every step does, and shortening the whole step gains little. So the next Hessians take every
probability to be at least some floor, which shortens the step only where it moves such rows.
"""

import math

import jax.numpy as jnp

from jaxlogreg._arrays import Array
from jaxlogreg._solvers.state import State

# Floors are given for all classes together.
_LEAST, _MOST = 1e-6, 0.35


def next_floor(last: State, state: State, accepted: Array, decrement: Array) -> Array:
    """For one member whose trial has just been judged. Near the minimum the floor is 0."""
    promise, value = last.rate * abs((last.gradient * last.direction).sum()), abs(state.value)
    raised = jnp.maximum(2 * last.floor * last.rate / state.rate, 0.7 * jnp.minimum(promise, value))
    floor = jnp.where(promise > 1e-4 * value, raised, last.floor)
    floor = jnp.where(accepted, last.floor / 4 * (decrement > 1e-6 * value), floor)
    # From a start that is worse than guessing, the logits have to move far.
    is_near = value < math.log(len(state.theta))
    return jnp.where(is_near & (floor > _LEAST), jnp.minimum(floor, _MOST), 0).astype(last.floor.dtype)
