"""Working sets for JAX calls, where shapes are fixed. They only improve the starts of an L1 fit: steps on all
columns then confirm the solution, or carry it past the size of the set."""

import jax
import jax.numpy as jnp

from jaxlogreg._arrays import Array, widest_float
from jaxlogreg._design.blocks import Blocks
from jaxlogreg._design.dense import Dense
from jaxlogreg._objective import Members, Objective, Thetas
from jaxlogreg._solvers.state import Limits, Method, Trust, initial_state
from jaxlogreg._solvers.step import minimize

_MOST_ROUNDS = 8
_MOST_PASSES = 25


def size_for(rows: int) -> int:
    """A lasso has fewer nonzeros than X has rows."""
    return 64 if rows <= 80 else 128


def suits(objective: Objective, size: int) -> bool:
    blocks, model = objective.blocks, objective.model
    if not isinstance(blocks, Blocks) or not isinstance(blocks.stack.X, Dense):
        return False
    is_wide = blocks.stack.X.matrix.shape[-1] >= 4 * size
    return is_wide and model.has_lasso and model.penalty is None and model.likelihood.outputs <= 4


def improve_starts(objective: Objective, size: int, members: Members, theta: Thetas, tol: Array) -> Thetas:
    blocks, lasso = objective.blocks, members.lasso
    assert lasso is not None
    # Steps here are cheap, and the verdict on all columns needs slopes near `tol`, not its square root.
    tol = jnp.maximum(tol**2, 1e4 * jnp.finfo(theta.dtype).eps ** 2)
    limits = jnp.array(Limits(tol, _MOST_PASSES, _MOST_PASSES, 0, 3, Trust.ALWAYS, False), widest_float())

    def pressure_at(theta: Thetas) -> Array:
        """Above 1 for a zero that should not be, and infinite for a column that must be in the set."""
        ratio = jnp.nan_to_num(abs(objective.value_and_gradient(members, theta)[1]) / lasso[:, None])
        needed = (theta != 0) | (lasso[:, None] == 0)
        return jnp.where(needed, jnp.inf, ratio).max((0, 1)).at[0].set(jnp.inf).astype(jnp.float32)

    def one_round(carry: tuple) -> tuple:
        theta, pressure, rounds, _ = carry
        # The intercept wins every tie, so it stays first.
        columns = jax.lax.top_k(pressure, size)[1]
        X = Dense(blocks.stack.X.matrix[..., columns])
        narrow = objective.on(blocks._replace(stack=blocks.stack._replace(X=X)))
        chosen = Members(members.lane, members.ridge[:, columns], lasso[:, columns])
        state = initial_state(theta[..., columns], jnp.zeros_like(members.lane), True, widest_float())
        state = minimize(Method(shares=True), narrow, None, chosen, state, limits)
        theta = theta.at[..., columns].set(state.theta)
        pressure = pressure_at(theta)
        return theta, pressure, rounds + 1, pressure.at[columns].set(0).max() > 1

    def continues(carry: tuple) -> Array:
        _, pressure, rounds, is_violated = carry
        return is_violated & (rounds < _MOST_ROUNDS) & (jnp.isinf(pressure).sum() < size)

    start = theta, pressure_at(theta), jnp.int32(0), jnp.asarray(True)
    return jax.lax.while_loop(continues, one_round, start)[0]
