"""The sigmoid and its relatives, with derivatives of every order that stay accurate at any logit."""

import jax
import jax.numpy as jnp

from jaxlogreg._arrays import Array


@jax.custom_jvp
def sigmoid(z: Array) -> Array:
    small = jnp.exp(-jnp.abs(z))
    return jnp.where(z >= 0, 1, small) / (1 + small)


@sigmoid.defjvp
def _sigmoid_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # p * (1 - p) would round to 0 at a logit of 40.
    probability = sigmoid(primals[0])
    return probability, probability * sigmoid(-primals[0]) * tangents[0]


@jax.custom_jvp
def softplus(z: Array) -> Array:
    return jnp.maximum(z, 0) + jnp.log1p(jnp.exp(-jnp.abs(z)))


@softplus.defjvp
def _softplus_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return softplus(primals[0]), sigmoid(primals[0]) * tangents[0]


def log_softmax(z: Array) -> Array:
    """Over axis 0. The top class is kept out of the sum, whose small terms it would swamp."""
    index = jnp.arange(len(z))[:, None]
    is_top = index == jnp.min(jnp.where(z == jax.lax.stop_gradient(z).max(0), index, len(z)), 0)
    below = jnp.where(is_top, 0, z - jnp.where(is_top, z, 0).sum(0))
    return below - jnp.log1p(jnp.where(is_top, 0, jnp.exp(below)).sum(0))
