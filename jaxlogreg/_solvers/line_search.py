"""The one line search: backtracking, one trial a pass, so that a batch stays in step."""

import jax.numpy as jnp

from jaxlogreg._arrays import Array
from jaxlogreg._solvers.state import State

_SUFFICIENT = 1e-4


def trial_point(state: State, walls: Array | None) -> Array:
    """The next point to try. Coordinates where `walls` is positive stop at zero rather than cross it."""
    trial = state.theta + state.rate * state.direction
    if walls is None:
        return trial
    return jnp.where((walls > 0) & (jnp.sign(trial) * jnp.sign(state.theta) < 0), 0, trial)


def judge_trial(
    state: State, trial: Array, value: Array, gradient: Array, lasso: Array | None
) -> tuple[Array, State]:
    """Move to the trial if it lowers the objective enough; otherwise shorten the step."""
    eps, step, first = jnp.finfo(trial.dtype).eps, trial - state.theta, jnp.isinf(state.value)
    kinked = 0 if lasso is None else (lasso * (abs(trial) - abs(state.theta))).sum()
    slope = (state.gradient * step).sum() + kinked
    # Near the minimum the values differ only by rounding, but the gradients still resolve the change.
    integrated = ((state.gradient + gradient) * step).sum() / 2
    measured = value - state.value
    change = jnp.where(abs(measured + kinked) <= eps**0.8 * abs(value), integrated, measured) + kinked
    finite = jnp.isfinite(value + integrated)
    accepted = finite & (first | (change <= _SUFFICIENT * jnp.minimum(slope, 0)))
    shrink = _shrink(slope, change, 2 * (integrated + kinked) - slope)
    shrink = jnp.where(finite & (slope < 0) & (shrink > 0), shrink, 0.1)
    progress = accepted & (first | (-change > 100 * eps**2 * abs(value)))
    # A small gain that met no curvature on its way was held back by damping alone. Thousands would follow.
    crawls = progress & state.singular & (change < 0.95 * slope) & (-change < 0.01 * abs(value))
    return accepted, state._replace(
        theta=jnp.where(accepted, trial, state.theta),
        value=jnp.where(accepted, value, state.value),
        gradient=jnp.where(accepted, gradient, state.gradient),
        rate=(state.rate * shrink).astype(state.rate.dtype),
        steps=state.steps + (accepted & ~first),
        passes=state.passes + 1,
        idle=jnp.where(crawls, state.idle + 5, jnp.where(progress, 0, state.idle + 1)),
    )


def _shrink(slope: Array, change: Array, last_slope: Array) -> Array:
    """Where along a refused step the minimum lies, from the slopes at its ends and the change between."""
    tangents_meet = (last_slope - change) / (last_slope - slope)
    # Far out, a row's loss is two straight lines. A step that stops short of their corner learns nothing.
    corner = tangents_meet.clip(1e-6)
    # Otherwise let the slope rise as a power of the rate, which a parabola does too.
    smooth = (slope / (slope - last_slope)) ** (1 / tangents_meet - 1)
    return jnp.where(tangents_meet < 0.4, corner, jnp.where(smooth < 1, smooth.clip(0.1, 0.999), 0.5))


def first_rate(value: Array, decrement: Array) -> Array:
    """A full step, unless it promises more than there is to gain, as where saturated rows have no
    curvature."""
    return jnp.minimum(1, jnp.maximum(abs(value), 1) / jnp.maximum(decrement, 0.5))
