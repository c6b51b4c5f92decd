"""The sigmoid and its relatives, with derivatives of every order that stay accurate at any logit."""

import jax
import jax.numpy as jnp

from jaxlogreg._arrays import Array

Pair = tuple[Array, Array]


@jax.custom_jvp
def sigmoids(z: Array) -> Pair:
    """The sigmoid of `-z` and of `z`, from one exponential."""
    small = jnp.exp(-jnp.abs(z))
    large = 1 / (1 + small)
    return jnp.where(z >= 0, small, 1) * large, jnp.where(z >= 0, 1, small) * large


@sigmoids.defjvp
def _sigmoids_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Pair, Pair]:
    # p * (1 - p) would round to 0 at a logit of 40.
    rest, probability = sigmoids(primals[0])
    change = rest * probability * tangents[0]
    return (rest, probability), (-change, change)


def sigmoid(z: Array) -> Array:
    return sigmoids(z)[1]


@jax.custom_jvp
def softpluses(z: Array) -> Pair:
    """`log(1 + exp(-z))` and `log(1 + exp(z))`, from one exponential."""
    tail = _log1p_up_to_one(jnp.exp(-jnp.abs(z)))
    return jnp.maximum(-z, 0) + tail, jnp.maximum(z, 0) + tail


@softpluses.defjvp
def _softpluses_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Pair, Pair]:
    rest, probability = sigmoids(primals[0])
    return softpluses(primals[0]), (-rest * tangents[0], probability * tangents[0])


def _log1p_up_to_one(x: Array) -> Array:
    """By the series of `2 * atanh(x / (2 + x))`. XLA's own `log1p` is not vectorized on a CPU."""
    s = x / (2 + x)
    square, total = s * s, 0.0
    for power in range(31 if x.dtype == jnp.float64 else 15, 0, -2):
        total = total * square + 2 / power
    return s * total


def log_softmax(z: Array) -> Array:
    """Over axis 0. The top class is kept out of the sum, whose small terms it would swamp."""
    index = jnp.arange(len(z))[:, None]
    is_top = index == jnp.min(jnp.where(z == jax.lax.stop_gradient(z).max(0), index, len(z)), 0)
    below = jnp.where(is_top, 0, z - jnp.where(is_top, z, 0).sum(0))
    return below - jnp.log1p(jnp.where(is_top, 0, jnp.exp(below)).sum(0))
