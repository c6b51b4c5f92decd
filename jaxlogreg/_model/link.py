"""The sigmoid and its relatives, with derivatives of every order that stay accurate at any logit."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxlogreg._arrays import Array

Pair = tuple[Array, Array]

# Without this, XLA computes a row's total again for each class, in a loop that it cannot vectorize.
_once = jax.lax.optimization_barrier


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


@jax.custom_jvp
def cross_entropies(z: Array, is_label: Array) -> Array:
    """Minus the log-softmax over axis 0, at each row's label."""
    top, _, own, others = _exponentials(z, is_label)
    # Where the label leads, the sum is the others' alone, so a tiny loss keeps its digits.
    rest = others + (own - 1)
    tail = jnp.where(rest <= 1, _log1p_up_to_one(rest), jnp.log(1 + rest))
    return top - _total(jnp.where(is_label, z, 0)) + tail


@cross_entropies.defjvp
def _cross_entropies_jvp(primals: Pair, tangents: Pair) -> Pair:
    return cross_entropies(*primals), (_residuals(*primals) * tangents[0]).sum(0)


def _exponentials(z: Array, is_label: Array) -> tuple[Array, Array, Array, Array]:
    top = _once(_largest(z))
    each = jnp.exp(z - top)
    return top, each, _total(jnp.where(is_label, each, 0)), _total(jnp.where(is_label, 0, each))


def _over_classes(combine: Any, z: Array) -> Array:
    """XLA vectorizes a reduction over the classes only if they are few, and best if it is spelled out."""
    if len(z) <= 16:
        return functools.reduce(combine, list(z))
    groups = jnp.array_split(z, min(-(-len(z) // 25), 8))
    return functools.reduce(combine, [combine.reduce(group, axis=0) for group in groups])


_total, _largest = (functools.partial(_over_classes, combine) for combine in (jnp.add, jnp.maximum))


def softmax_moments(z: Array) -> Pair:
    """`p` and `p * (1 - p)` for the softmax over axis 0."""
    each = jnp.exp(z - _once(jax.lax.stop_gradient(_largest(z))))
    p = _once(each * _once(1 / _total(each)))
    # Subtracting a leading class from 1 would leave none of the others' digits.
    leads = p > 0.75
    return p, p * jnp.where(leads, _once(_total(jnp.where(leads, 0, p))), 1 - p)


@jax.custom_jvp
def _residuals(z: Array, is_label: Array) -> Array:
    _, each, own, others = _exponentials(z, is_label)
    others, inverse = _once((others, 1 / (own + others)))
    return jnp.where(is_label, -others, each) * inverse


@_residuals.defjvp
def _residuals_jvp(primals: Pair, tangents: Pair) -> Pair:
    return _residuals(*primals), jax.jvp(lambda z: jnp.exp(log_softmax(z)), primals[:1], tangents[:1])[1]


def log_softmax(z: Array) -> Array:
    """Over axis 0. The top class is kept out of the sum, whose small terms it would swamp."""
    index = jnp.arange(len(z), dtype=jnp.int32)[:, None]
    is_top = index == jnp.min(jnp.where(z == jax.lax.stop_gradient(z).max(0), index, len(z)), 0)
    below = jnp.where(is_top, 0, z - jnp.where(is_top, z, 0).sum(0))
    return below - jnp.log1p(jnp.where(is_top, 0, jnp.exp(below)).sum(0))
