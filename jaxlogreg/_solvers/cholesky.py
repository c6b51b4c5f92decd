"""Solving with a Hessian of any column scales, singular or indefinite."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxlogreg._arrays import Array, patternless


def least_curvature(dtype: np.dtype) -> float:
    """What stands in for no curvature at all: tiny, yet a gradient divided by it does not overflow."""
    return 1e-150 if dtype == np.float64 else 1e-28


class Factor(NamedTuple):
    """The Cholesky factor of a Hessian scaled to a unit diagonal, plus `damping` times the identity."""

    lower: Float[jax.Array, "m m"]
    scale: Float[jax.Array, " m"]
    damping: Float[jax.Array, ""]

    def solve(self, vector: Float[jax.Array, " m"]) -> tuple[Float[jax.Array, " m"], Array]:
        """The solution, and whether some direction has less curvature of its own than the damping gave it."""
        # One step of inverse iteration from a fixed, patternless vector finds the smallest eigenvalue.
        probe = patternless(len(vector)).astype(vector.dtype)
        vectors = jnp.stack([self.scale * vector, probe], 1)
        solved = jax.scipy.linalg.cho_solve((self.lower, True), vectors)
        # It blurs eigenvalues that are close, so float64, which can afford to, leaves a wide margin.
        weak = (100 if vector.dtype == np.float64 else 3) * self.damping
        return self.scale * solved[:, 0], ((vectors * solved).sum(0) < weak * (solved**2).sum(0)).any()


def factorize(hessian: Float[jax.Array, "m m"]) -> Factor:
    """Factor with the least damping that works: a few rounding errors, or more if a caller's loss is not
    convex."""
    identity, least = jnp.eye(len(hessian), dtype=hessian.dtype), least_curvature(hessian.dtype)
    scale = jax.lax.rsqrt(abs(hessian * identity).sum(0) + least)
    scaled = (hessian + least * identity) * scale * scale[:, None]

    def attempt(last: tuple[Array, Array]) -> tuple[Array, Array]:
        damping = 16 * last[1]
        return jax.lax.linalg.cholesky(scaled + damping * identity, symmetrize_input=False), damping

    lower, damping = jax.lax.while_loop(
        lambda last: jnp.isnan(last[0][-1, -1]) & (last[1] < 1e8),
        attempt,
        (jnp.full_like(hessian, jnp.nan), jnp.asarray(jnp.finfo(hessian.dtype).eps)),
    )
    return Factor(lower, scale, damping)


def inverse_root(hessian: Float[jax.Array, "m m"]) -> Float[jax.Array, "m m"]:
    """The R for which `R.T @ R` is the damped inverse. Unlike that, it stays definite when rounded."""
    factor = factorize(hessian)
    return jax.scipy.linalg.solve_triangular(factor.lower, jnp.diag(factor.scale), lower=True)
