"""The driver of JAX calls: fixed shapes throughout, so that it runs under `jit` and `vmap`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogreg._arrays import Array, pad_to, padded_chunks, widest_float
from jaxlogreg._objective import Members, members_of
from jaxlogreg._solvers import fixed_set, schedule
from jaxlogreg._solvers.plan import Stage, stages_for
from jaxlogreg._solvers.start import finish, starting_points
from jaxlogreg._solvers.state import RUNNING, State, Trust, initial_state
from jaxlogreg._solvers.step import minimize, total_value
from jaxlogreg._solvers.workspace import Workspace, lay_out
from jaxlogreg._task import Settings, Solution, Status, Task, Trail


class _Driver:
    def __init__(self, task: Task, tol: Array, settings: Settings, workspace: Workspace) -> None:
        self.task, self.tol, self.settings, self.basis = task, tol, settings, workspace.basis
        stages = stages_for(task, settings)
        # There is one precision here, so a method's float32 stage is the same as its last.
        self.stages = [stage for stage in stages[:-1] if stage.narrow and stage.method != stages[-1].method]
        self.stages.append(stages[-1])
        self.objective, self.leverage = workspace.objective(task.model), workspace.leverage

    def run(self, stage: Stage, members: Members, state: State, passes: float) -> State:
        limits = stage.limits(self.tol, self.settings.max_steps, passes)._replace(final=True)
        # Nothing here can check how far apart the columns are.
        limits = limits._replace(trust=Trust.IF_ROUNDING) if stage.trust else limits
        vector = jnp.array(limits, widest_float())
        solve = functools.partial(minimize, stage.method, self.objective, self.leverage)
        if len(state.theta) <= stage.most_members:
            return solve(members, state, vector)
        # Few members get as far as a dear method, so it does not set the width for all.
        alone = jax.tree.map(lambda leaf: leaf[:, None], (members, state))
        ended = jax.lax.map(lambda one: solve(one[0], one[1], vector), alone)
        return jax.tree.map(lambda leaf: leaf[:, 0], ended)

    def recorded(self, members: Members, state: State) -> tuple[State, Trail]:
        """Run the last stage a pass at a time, writing down each new point."""
        rows, everyone = self.settings.max_steps + 1, jnp.arange(len(state.theta))

        def one_pass(carry: tuple[State, Trail]) -> tuple[State, Trail]:
            state = self.run(self.stages[-1], members, carry[0], 1)
            entries = zip(carry[1], (self.basis.to_caller(state.theta), state.passes - 1), strict=True)
            return state, Trail(
                *(trail.at[everyone, state.steps].set(new.astype(trail.dtype)) for trail, new in entries)
            )

        shape, dtype = (len(everyone), rows), self.task.weight.dtype
        theta_shape = (*shape, state.theta.shape[1], 1 + self.task.X.shape[1])
        empty = Trail(jnp.full(theta_shape, jnp.nan, dtype), jnp.full(shape, jnp.nan, dtype))
        return jax.lax.while_loop(lambda carry: (carry[0].status == RUNNING).any(), one_pass, (state, empty))

    def chunk(self, index: Array, theta: Array) -> Solution:
        """Take some members through the stages. `theta`, here and in the result, is in the solvers'
        coordinates."""
        members, trail = members_of(self.task, self.basis, index), None
        size = fixed_set.size_for(self.task.X.shape[0])
        if fixed_set.suits(self.objective, size) and self.settings == Settings():
            theta = fixed_set.improve_starts(self.objective, size, members, theta, self.tol)
        state = initial_state(theta, jnp.zeros_like(index), jnp.ones(len(index), bool), widest_float())
        if self.settings.history:
            state, trail = self.recorded(members, state)
        else:
            for stage in self.stages:
                again = jnp.isin(state.status, np.array([RUNNING, Status.STALLED]))
                state = state._replace(status=jnp.where(again, RUNNING, state.status), idle=0 * state.idle)
                state = self.run(stage, members, state, stage.budget)
                # The next method proposes its own direction, from this point.
                state = state._replace(direction=jnp.zeros_like(state.direction))
        status = jnp.where(state.status == RUNNING, Status.STALLED, state.status)
        objective = total_value(state, members).astype(theta.dtype)
        return Solution(state.theta, objective, status, state.steps, trail, state.singular)

    def in_chunks(self, anchors: Array, others: Array, starts: Array) -> Solution:
        """The anchors and then the others, through one loop, so that the solver is compiled once."""
        task, order = self.task, jnp.concatenate([anchors.ravel(), others.ravel()])
        first = padded_chunks(anchors.size, self.stages[0].most_members)
        rest = anchors.size + np.arange(-(-others.size // first.shape[1]) * first.shape[1])
        chunks = np.concatenate([first, np.minimum(rest, len(order) - 1).reshape(-1, first.shape[1])])
        if len(chunks) == 1:
            return self.chunk(order, starts)
        path, is_chained = order // task.path_length, task.start is None and not self.settings.history

        def interpolated(theta: Array) -> Array:
            known = theta[: anchors.size].reshape(*anchors.shape, *theta.shape[1:])
            between = schedule.interpolated(task, anchors, others, known)
            return theta.at[anchors.size :].set(between.reshape(-1, *theta.shape[1:]))

        def next_chunk(carry: tuple[Array, Array], part: Array) -> tuple[tuple[Array, Array], Solution]:
            theta, last_path = carry
            if others.size:
                theta = jax.lax.cond(part[0] == anchors.size, interpolated, lambda theta: theta, theta)
            # An anchor starts where the last chunk left its path, if that ended well.
            follows = is_chained & (part < anchors.size) & (path[part] == last_path)
            solution = self.chunk(order[part], theta[jnp.where(follows, part[0] - 1, part)])
            last_path = jnp.where(solution.status[-1] == Status.CONVERGED, path[part[-1]], -1)
            return (theta.at[part].set(solution.theta), last_path), solution

        parts = jax.lax.scan(next_chunk, (pad_to(starts, len(order), 0), 0 * path[0] - 1), chunks)[1]
        places = np.unique(chunks, return_index=True)[1]
        return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[places], parts)


@functools.partial(jax.jit, static_argnames="settings")
def solve_traced(task: Task, tol: Array, settings: Settings, workspace: Workspace | None = None) -> Solution:
    # Without the barrier, XLA would spend minutes folding a captured X into constants.
    task = jax.lax.optimization_barrier(task)
    workspace = lay_out(task, settings) if workspace is None else workspace
    basis = workspace.basis
    driver, (null_intercept, lacks_class) = _Driver(task, tol, settings, workspace), task.null_start()
    anchors, others = schedule.waves(task)
    starts = basis.from_caller(starting_points(task, anchors.ravel(), null_intercept))
    solution = driver.in_chunks(anchors, others, starts)
    if task.path_length > 1:
        places = jnp.argsort(jnp.concatenate([anchors.ravel(), others.ravel()]))
        solution = jax.tree.map(lambda leaf: leaf[places], solution)
    theta = basis.to_caller(solution.theta)
    # Large terms that cancel, as with a timestamp, can lose more than `tol` to rounding on the caller's
    # scale.
    blur = ((jnp.finfo(theta.dtype).eps / 2 * theta[..., 1:] * basis.centre) ** 2).sum((1, 2))
    is_blurred = (solution.status == Status.CONVERGED) & (blur > jnp.maximum(tol, 1e-12))
    status = jnp.where(is_blurred, Status.STALLED, solution.status)
    return finish(task, solution._replace(theta=theta, status=status), lacks_class)
