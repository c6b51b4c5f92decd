"""How far along a Newton step to try first.

As a fit sharpens, rows saturate and the curvature falls along the step, so a full step is too short. Trying
further saves about a fifth of the passes. The line search still judges the result.
"""

import jax.numpy as jnp

from jaxlogreg._arrays import Array
from jaxlogreg._solvers.state import State

_LONGEST = 2.5
# Below this mean loss one class is rare, and curvature rises along the first step.
_BALANCED = 0.4


def stride(last: State, state: State, decrement: Array) -> Array:
    """For one member that has just moved from `last` to `state`."""
    reach = jnp.sqrt(decrement / abs(state.value))
    from_null = 1.5 * reach * ((state.value > _BALANCED) & (state.theta[:, 1:] == 0).all())
    before, after = (last.gradient * last.direction).sum(), (state.gradient * last.direction).sum()
    # The share of its curvature that the last direction lost over a full step, scaled to this one's reach.
    decay = 2 * (1 - (1 - after / before) / last.rate) / last.rate
    from_last = decay * jnp.minimum(reach * jnp.sqrt(2 * abs(last.value / before)), 1)
    extra = jnp.where(jnp.isinf(last.value), from_null, from_last)
    return jnp.where((reach > 0.01) & (reach < 1) & (extra > 0), jnp.minimum(1 + extra, _LONGEST), 1)
