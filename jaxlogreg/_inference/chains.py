"""Hamiltonian Monte Carlo on a whitened posterior: the compiled part, in which all chains move together."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
lazy import blackjax
lazy from blackjax import diagnostics

from jaxlogreg._arrays import Array, quick_jit
from jaxlogreg._inference.adjusted import Adjusted
from jaxlogreg._objective import Members

ROUND = 25
# Higher than is usual: here a leapfrog step costs less than the rest of a transition does.
_ACCEPTANCE = 0.93
# In units of the widest standard deviation. A quarter turn of a normal gives an independent draw; varying
# the length keeps every direction from returning to where it began.
_DURATIONS = (0.4 * np.pi, 0.8 * np.pi)
_LONGEST_STEP, _MOST_LEAPFROGS = 1.2, 512


class Target(NamedTuple):
    """The posterior of `u`, where the solvers' coordinates are `origin + u @ root`."""

    objective: Adjusted
    members: Members
    size: float
    origin: Float[Array, "C p"]
    root: Float[Array, "m C p"]

    def value_and_gradient(self, u: Float[Array, " m"]) -> tuple[Array, Array]:
        theta = self.origin + jnp.tensordot(u, self.root, 1)
        value, gradient = self.objective.value_and_gradient(self.members, theta[None])
        return -self.size * value[0], -self.size * jnp.tensordot(self.root, gradient[0], 2)


class Tuning(NamedTuple):
    step: float
    width: float
    # How fast the step adapts to the rate of acceptance; 0 once warm-up is over.
    gain: float


class Round(NamedTuple):
    positions: Float[Array, "ROUND chains m"]
    gradients: Float[Array, "ROUND chains m"]
    steps: Float[Array, " ROUND"]
    divergences: Array


@quick_jit()
def advance(target: Target, start: Float[Array, "chains m"], tuning: Tuning, seed: Array) -> Round:
    """Make `ROUND` transitions in each chain."""

    # The objective makes its gradient in the same pass over X as its value.
    @jax.custom_jvp
    def log_density(u: Array) -> Array:
        return target.value_and_gradient(u)[0]

    @log_density.defjvp
    def log_density_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        value, gradient = target.value_and_gradient(primals[0])
        return value, gradient @ tangents[0]

    def transition(carry: tuple, randomness: tuple) -> tuple[tuple, Round]:
        (states, step), (keys, duration) = carry, randomness
        leapfrogs = jnp.minimum(jnp.ceil(duration / step), _MOST_LEAPFROGS).astype(int)
        taken = jnp.minimum(duration / leapfrogs, step)
        kernel = blackjax.hmc(log_density, taken, jnp.ones(start.shape[1]), leapfrogs)
        states, info = jax.vmap(kernel.step)(keys, states)
        step = step * jnp.exp(tuning.gain * (info.acceptance_rate.mean() - _ACCEPTANCE))
        step = jnp.minimum(step, _LONGEST_STEP)
        return (states, step), Round(states.position, states.logdensity_grad, step, info.is_divergent.sum())

    words, shares = seed
    keys = jax.random.wrap_key_data(words, impl="threefry2x32")
    durations = tuning.width * (_DURATIONS[0] + shares * (_DURATIONS[1] - _DURATIONS[0]))
    states = jax.vmap(functools.partial(blackjax.hmc.init, logdensity_fn=log_density))(start)
    return jax.lax.scan(transition, (states, jnp.asarray(tuning.step)), (keys, durations))[1]


def randomness(rng: np.random.Generator, chains: int) -> tuple[Array, Array]:
    """The `seed` of one round: a key for each transition, and the lengths of the trajectories."""
    shares = (rng.permutation(ROUND) + rng.random(ROUND)) / ROUND
    return rng.integers(2**32, size=(ROUND, chains, 2), dtype=np.uint32), shares


@quick_jit()
def diagnose(draws: Float[Array, "length chains parameters"]) -> tuple[Array, Array]:
    """Split R-hat and effective sample size, each `(2, parameters)`: of the draws, and of their spread."""
    half = len(draws) // 2
    deviation = draws - draws.mean((0, 1))
    both = jnp.concatenate([deviation, abs(deviation)], -1)
    split = jnp.concatenate([both[:half], both[half : 2 * half]], 1).T
    rhat = diagnostics.potential_scale_reduction(split, 1, 2)
    return rhat.reshape(2, -1), diagnostics.effective_sample_size(split.transpose(1, 2, 0)).reshape(2, -1)
