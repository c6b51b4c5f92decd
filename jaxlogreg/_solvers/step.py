"""The solver: one step, vmapped over members on one shared pass over X, and the loop round it."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlogreg._arrays import Array, where_members
from jaxlogreg._model.penalty import lasso_penalty
from jaxlogreg._objective import Members, Objective
from jaxlogreg._solvers import line_search, stopping
from jaxlogreg._solvers.curvature import Curvature, Point, Proposal, Quadratic
from jaxlogreg._solvers.damping import next_floor
from jaxlogreg._solvers.quasi_newton import Pairs, mended, no_pairs, pair_of
from jaxlogreg._solvers.refresh import Watch, gauge_of, refresh, row_scores
from jaxlogreg._solvers.state import RUNNING, Limits, Method, State
from jaxlogreg._solvers.stride import stride
from jaxlogreg._task import Status

# Curvature is computed again once logits have moved this far beyond the reach of a shared Hessian.
_STALE_DRIFT = 0.3


class _Batch(NamedTuple):
    """What stays the same through one call of `minimize`."""

    method: Method
    objective: Objective
    members: Members
    limits: Limits

    @property
    def damps(self) -> bool:
        return self.method.damps and self.objective.model.has_gauge

    def trials(self, state: State) -> Array:
        walls = None if self.method.curvature == "full" else self.members.lasso
        return jax.vmap(line_search.trial_point)(state, walls)


class _Round(NamedTuple):
    """The steps made on one computation of the curvature."""

    state: State
    curvature: Curvature
    pairs: Pairs
    count: Array
    stale: Array


def total_value(state: State, members: Members) -> Array:
    """Each member's whole objective."""
    if members.lasso is None:
        return state.value
    return state.value + lasso_penalty(state.theta, members.lasso[:, None], (1, 2))


def _advance(
    batch: _Batch, count: Array, memory: tuple[State, Curvature, Pairs], strengths: tuple, evaluation: tuple
) -> tuple[Array, tuple[State, Curvature, Pairs], Proposal]:
    """One member takes in the value and gradient at its trial point, and proposes the next step."""
    (state, curvature, pairs), (trial, value, gradient) = memory, evaluation
    ridge, lasso, gauge, pull = strengths
    newest = pair_of(trial - state.theta, gradient - state.gradient)
    accepted, state = line_search.judge_trial(state, trial, value, gradient, lasso)
    if isinstance(curvature, Quadratic) and not batch.method.exact:
        # The first step ends where the Hessian was computed.
        curvature = Quadratic(mended(curvature.hessian, newest, count > 0))
    corrected, wanted = functools.partial(pairs.solve, newest), accepted & (state.status == RUNNING)
    allowed = batch.limits.tol * abs(value + (0 if lasso is None else lasso_penalty(trial, lasso)))
    point = Point(state.theta, state.gradient, ridge, lasso, gauge, corrected, wanted, allowed, pull)
    proposal = curvature.propose(point)
    pairs = pairs.remember(count, newest, jnp.isfinite(proposal.decrement))
    return accepted, (state, curvature, pairs), proposal


def _motion(batch: _Batch, watch: Watch, count: Array, state: State, proposal: Proposal) -> stopping.Motion:
    method, none = batch.method, stopping.Motion(*[jnp.zeros_like(state.value)] * 4)
    has_hessian = method.curvature == "full"

    def measure() -> stopping.Motion:
        origin = watch.since if has_hessian and not method.exact else None
        return stopping.measure_motion(watch.probe, batch.members, state.theta, proposal.direction, origin)

    if method.exact:
        return measure()
    if not (has_hessian or watch.probe.model.can_separate):
        return none
    # Reading the probe is worth it only near the end, or once the Hessian may be computed again.
    near = stopping.is_near(proposal, total_value(state, batch.members), batch.limits)
    if not has_hessian:
        # Traced strengths show only now that the classes cannot be separated.
        near &= stopping.free_columns(batch.members)[:, 1:].any(1)
    matters = (near & (state.status == RUNNING)).any() | (has_hessian & (count + 1 >= batch.limits.period))
    return jax.lax.cond(matters, measure, lambda: none)


def _step(batch: _Batch, watch: Watch, last: _Round) -> _Round:
    method, objective, members, limits = batch
    trial, running = batch.trials(last.state), last.state.status == RUNNING
    evaluation = (trial, *objective.value_and_gradient(members, trial))
    ridge, pull = members.ridge, None
    if objective.basis is not None and method.curvature != "full":
        pull, bend = objective.custom_pulls(trial)
        ridge = ridge[:, None] + bend / 2
    strengths = jax.tree.map(
        lambda part: part.astype(trial.dtype), (ridge, members.lasso, gauge_of(objective, members), pull)
    )
    advance = jax.vmap(functools.partial(_advance, batch, last.count))
    accepted, (state, curvature, pairs), proposal = advance(last[:3], strengths, evaluation)

    value, motion = total_value(state, members), _motion(batch, watch, last.count, state, proposal)
    judged = proposal
    if batch.damps:
        state = state._replace(floor=jax.vmap(next_floor)(last.state, state, accepted, proposal.decrement))
        judged = proposal._replace(decrement=proposal.decrement + jnp.where(watch.is_damped, jnp.inf, 0))
    status = jnp.where(accepted, stopping.verdict(method, limits, state, value, judged, motion), RUNNING)
    rate = line_search.first_rate(value, proposal.decrement)
    if method.curvature == "full" and members.lasso is None:
        rate = rate * jax.vmap(stride)(last.state, state, judged.decrement)
    turned = state._replace(
        direction=proposal.direction, rate=rate.astype(trial.dtype), singular=proposal.singular
    )
    state = where_members(accepted, turned, state)._replace(status=stopping.give_up(state, status))
    if method.curvature == "full":
        state = where_members(
            state.status == Status.CONVERGED, _finished(state, members, value, proposal), state
        )
    stale = (state.status == RUNNING) & running
    if method.curvature == "full":
        stale &= motion.drift + state.rate * motion.move > limits.reach + _STALE_DRIFT
    return _Round(where_members(running, state, last.state), curvature, pairs, last.count + 1, stale.any())


def _finished(state: State, members: Members, value: Array, proposal: Proposal) -> State:
    """Take the last Newton step unseen: it is known to be tiny, and it sharpens every coefficient."""
    state = state._replace(theta=state.theta + proposal.direction, value=jnp.zeros_like(value))
    return state._replace(value=value - proposal.decrement - total_value(state, members))


def minimize(
    method: Method, objective: Objective, leverage: Array, members: Members, state: State, limits: Array
) -> State:
    """Step a batch until its members have ended, or `limits` (a `Limits` as one vector) call for a pause."""
    return minimize_with_scores(method, objective, leverage, None, members, state, limits)[0]


@functools.partial(jax.jit, static_argnames="method")
def minimize_with_scores(
    method: Method,
    objective: Objective,
    leverage: Array,
    scores: Array,
    members: Members,
    state: State,
    limits: Array,
) -> tuple[State, Array]:
    """Scoring the rows for a sample takes most of a pass. So the first sample is drawn by `scores`, if they
    are given, and the last ones are returned, for members that will start nearby."""
    batch = _Batch(method, objective, members, Limits(*limits))

    def continues(state: State, passes: Array) -> Array:
        return ((state.status == RUNNING).sum() > batch.limits.few) & (passes < batch.limits.passes)

    def one_round(carry: tuple[State, Array, Array]) -> tuple[State, Array, Array]:
        state, passes, scores = carry
        trials, damped = batch.trials(state), objective.damped(state.floor) if batch.damps else objective
        if scores is not None:
            scores = jax.lax.cond(
                passes > 0, lambda: row_scores(damped, leverage, members, trials), lambda: scores
            )
        running, reach = state.status == RUNNING, batch.limits.reach
        curvature, watch = refresh(method, damped, leverage, members, trials, running, scores, reach)
        step = functools.partial(_step, batch, watch)
        # Rough curvature is refreshed ever more rarely, as each time the quasi-Newton pairs are lost.
        period = batch.limits.period + (0 if method.curvature == "full" else 2 * passes)

        def reuses(last: _Round) -> Array:
            is_due = last.stale & (last.count >= period)
            if batch.damps:
                is_due |= (2 * last.count >= period) & (
                    ((last.state.floor > 0) | watch.is_damped) & (last.state.status == RUNNING)
                ).any()
            return continues(last.state, passes + last.count) & ~is_due

        start = _Round(
            state, curvature, no_pairs(method.pairs, state.theta), jnp.int32(0), jnp.asarray(False)
        )
        end = step(start) if method.exact else jax.lax.while_loop(reuses, step, start)
        return end.state, passes + end.count, scores

    state, _, scores = jax.lax.while_loop(
        lambda carry: continues(*carry[:2]), one_round, (state, jnp.int32(0), scores)
    )
    return state, scores
