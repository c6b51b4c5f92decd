"""The one stopping rule."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxlogreg._arrays import Array
from jaxlogreg._design.rows import Rows
from jaxlogreg._objective import Members, Objective
from jaxlogreg._solvers.cholesky import least_curvature
from jaxlogreg._solvers.curvature import Proposal
from jaxlogreg._solvers.state import RUNNING, Limits, Method, State, Trust
from jaxlogreg._task import Status

_MOST_IDLE_PASSES = 30
# A step that moves no logit this far stays where the quadratic model holds, so its decrement is the gap.
_SMALL_MOVE = 0.5


class Motion(NamedTuple):
    """The largest changes of a logit, over rows with weight."""

    # What the proposed step would do.
    move: Array
    # What has happened since the curvature was computed, which is now off by at most `exp(drift)`.
    drift: Array
    # What the step's unpenalized part would do, and the most that it would raise a row's loss.
    free_move: Array
    harm: Array


def free_columns(members: Members) -> Array:
    """Where each member has no penalty. The intercept comes first."""
    return (members.ridge == 0) if members.lasso is None else (members.ridge + members.lasso == 0)


def measure_motion(
    probe: Objective, members: Members, theta: Array, direction: Array, since: Array | None
) -> Motion:
    """The motion of each member on the rows of `probe`; `since` is where the curvature was computed."""
    free = free_columns(members)

    def block(rows: Rows) -> Motion:
        present = (rows.weight if len(rows.weight) == 1 else rows.weight[members.lane])[:, None] > 0

        def largest(change: Array) -> Array:
            return jnp.where(present, change, 0).max((1, 2))

        drift = free_move = harm = jnp.zeros(len(theta), theta.dtype)
        if since is None:
            move = largest(abs(rows.X.apply(direction)))
        else:
            move, drift = map(largest, abs(rows.X.apply(jnp.stack([direction, theta - since]))))
        if probe.model.can_separate:
            change = rows.X.apply(direction * free[:, None])
            slopes = probe.per_row(
                lambda z, y, _: probe.model.likelihood.slopes(z, y), rows, members.lane, theta
            )
            free_move = largest(abs(change)) * free[:, 1:].any(1)
            harm = largest((slopes * change).sum(1, keepdims=True))
        return Motion(move, drift, free_move, harm)

    return probe.blocks.reduce(block, jnp.maximum)


def is_near(proposal: Proposal, objective: Array, limits: Limits) -> Array:
    """Whether the motion can matter to the verdict yet."""
    return proposal.decrement <= jnp.maximum(limits.tol * abs(objective), _vanishing(proposal))


def _vanishing(proposal: Proposal) -> float:
    # Well above the damping of a Hessian, under which a separating direction would seem to be at rest.
    return 1e-10 if proposal.direction.dtype == jnp.float64 else 1e-5


def _runs_away(objective: Array, proposal: Proposal, motion: Motion) -> Array:
    """Whether nothing is left to gain, yet logits keep moving, and none of them against its label."""
    # An outlier on its way out looks the same, so float32 waits while damping leaves the steps whole.
    is_damped = proposal.singular | (motion.free_move < 0.9)
    is_spent = proposal.decrement <= jnp.where(is_damped, _vanishing(proposal), 1e-10)
    return is_spent & (motion.free_move >= _SMALL_MOVE) & (motion.harm < jnp.minimum(objective / 10, 0.01))


def verdict(
    method: Method, limits: Limits, state: State, objective: Array, proposal: Proposal, motion: Motion
) -> Array:
    """The status of members that have just reached a new point."""
    allowed, decrement = limits.tol * abs(objective), proposal.decrement
    # A row far out can hold nearly all of a direction's curvature, and hide the gap until it saturates.
    settled = proposal.complete & ((motion.move < _SMALL_MOVE) | (decrement <= 1e-8 * allowed))
    if method.curvature == "full":
        margin = 2 if method.exact else 8 * jnp.exp(motion.drift)
        # Damping hides the gap along nearly collinear columns. Exact repeats leave only rounding in the
        # slope.
        rounding = jnp.finfo(proposal.direction.dtype).eps * abs(objective) / 64
        is_hidden = proposal.singular & (limits.final > 0) & (decrement > rounding)
        proven, is_spent = settled & (margin * decrement <= allowed) & ~is_hidden, False
    else:
        proven, is_spent = _without_hessian(limits, allowed, proposal, settled)
    status = jnp.where(state.steps >= limits.max_steps, Status.MAX_STEPS, RUNNING)
    status = jnp.where(is_spent | jnp.isnan(decrement), Status.STALLED, status)
    status = jnp.where(proven, Status.CONVERGED, status)
    # The curvature of so small an objective is lost under the least that a solve adds, which hides the gap.
    is_tiny = (objective != 0) & (abs(objective) < 1e9 * least_curvature(proposal.direction.dtype))
    status = jnp.where((status == Status.CONVERGED) & is_tiny, Status.STALLED, status)
    return jnp.where(_runs_away(objective, proposal, motion) & (limits.detect > 0), Status.SEPARATED, status)


def _without_hessian(
    limits: Limits, allowed: Array, proposal: Proposal, settled: Array
) -> tuple[Array, Array]:
    """Whether members have converged, and whether this method can do no more for them."""
    assert proposal.bounds is not None
    decrement, (strict, fenced, rounded, blur) = proposal.decrement, proposal.bounds
    # A bound far below the estimate has underflowed.
    proven = jnp.maximum(2 * strict, decrement / 100) <= allowed
    levels = [limits.trust == level for level in (Trust.NEVER, Trust.IF_FENCED, Trust.IF_ROUNDING)]
    trusted = jnp.select(levels, [strict, fenced, rounded], default=0)
    guessed = settled & (1e3 * decrement <= allowed) & (2 * trusted <= allowed)
    # A bound that is within reach is worth a few more steps before the next stage.
    margin = jnp.where(jnp.isfinite(trusted), 1e6, 1e3)
    margin = jnp.where(levels[1] & (blur.dtype == jnp.float64), 1e12, margin)
    hands_on = settled & (margin * decrement <= allowed) & (limits.trust < Trust.IF_ROUNDING)
    # Once large terms cancel in the logits, the line search sees only their rounding.
    is_blurred = (blur > 100 * jnp.finfo(blur.dtype).eps ** 0.8) & (100 * decrement < blur)
    return proven | guessed, hands_on | is_blurred


def give_up(state: State, status: Array) -> Array:
    """End the members that cannot start, or that no longer make progress."""
    status = jnp.where((status == RUNNING) & (state.idle >= _MOST_IDLE_PASSES), Status.STALLED, status)
    return jnp.where(jnp.isinf(state.value), Status.INVALID, status).astype(state.status.dtype)
