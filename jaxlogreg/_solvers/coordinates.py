"""Coordinate descent on a quadratic model plus the L1 penalty. A sweep costs what one product does."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxlogreg._arrays import Array, apart

# About the cost of one factorization.
_MOST_SWEEPS = 25
# The share of the fall so far under which a sweep's gain ends the descent.
_SETTLED = 1e-3


class Descent(NamedTuple):
    point: Array
    gradient: Array
    # Lower bounds on the model's fall: in all, and in the last sweep.
    fall: Array
    gain: Array
    sweeps: Array

    @property
    def is_settled(self) -> Array:
        return self.gain <= _SETTLED * self.fall


def descend(
    hessian: Float[jax.Array, "Cp Cp"], theta: Float[jax.Array, "C p"], gradient: Array, lasso: Array
) -> tuple[Float[jax.Array, "C p"], Array]:
    """A lower point of the model, and whether further sweeps would gain little."""
    # Each column moves together with its intercept, as if it had been centred.
    (C, p), hessian = theta.shape, hessian.reshape(theta.shape * 2)
    first = jnp.diagonal(hessian[:, 0]).T
    mean = jnp.where((jnp.arange(p) > 0) & (first[:, :1] > 0), first / first[:, :1], 0)
    hessian = hessian - hessian[..., :1] * mean
    hessian = (hessian - hessian[:, :1] * mean[..., None, None]).reshape(C * p, -1)
    vectors = theta.ravel(), (gradient - gradient[:, :1] * mean).ravel(), lasso.ravel()
    end = apart(_sweeps, as_one_kernel=True)(hessian, *vectors)
    point = end.point.reshape(C, p)
    return point - (jnp.arange(p) == 0) * (mean * (point - theta)).sum(1, keepdims=True), end.is_settled


def _at(array: Array, index: Array) -> Array:
    return jax.lax.dynamic_index_in_dim(array, index, 0, False, allow_negative_indices=False)


def _sweeps(hessian: Array, theta: Array, gradient: Array, lasso: Array) -> Descent:
    def move(j: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        point, gradient, gain = carry
        row, old, strength = _at(hessian, j), _at(point, j), _at(lasso, j)
        curvature = _at(row, j)
        pull = curvature * old - _at(gradient, j)
        new = jnp.where(curvature > 0, (pull - pull.clip(-strength, strength)) / curvature, old)
        point = jax.lax.dynamic_update_index_in_dim(point, new, j, 0, allow_negative_indices=False)
        return point, gradient + (new - old) * row, gain + curvature * (new - old) ** 2 / 2

    def sweep(last: Descent) -> Descent:
        point, gradient, gain = jax.lax.fori_loop(0, len(theta), move, (last.point, last.gradient, zero))
        return Descent(point, gradient, last.fall + gain, gain, last.sweeps + 1)

    zero = jnp.zeros((), theta.dtype)
    return jax.lax.while_loop(
        lambda last: ~last.is_settled & (last.sweeps < _MOST_SWEEPS),
        sweep,
        Descent(theta, gradient, zero, zero + 1, jnp.int32(0)),
    )
