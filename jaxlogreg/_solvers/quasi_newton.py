"""Quasi-Newton corrections: steps and the changes of gradient over them mend an approximate curvature."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxlogreg._arrays import Array


def _is_usable(bend: Array) -> Array:
    return jnp.isfinite(bend) & (bend > jnp.finfo(bend.dtype).tiny ** 0.5)


class Pair(NamedTuple):
    """A step and the change of gradient over it, flat. One that shows no curvature is all zeros."""

    step: Float[jax.Array, " Cp"]
    change: Float[jax.Array, " Cp"]
    # 1 / (step . change).
    inverse: Float[jax.Array, ""]


def pair_of(step: Array, change: Array) -> Pair:
    bend = (step * change).sum()
    return Pair(*(jnp.where(_is_usable(bend), part, 0) for part in (step.ravel(), change.ravel(), 1 / bend)))


class Pairs(NamedTuple):
    """L-BFGS, on a ring of pairs. Its two loops are triangular solves, so each becomes a few products."""

    steps: Float[jax.Array, "pairs Cp"]
    changes: Float[jax.Array, "pairs Cp"]
    bends: Float[jax.Array, " pairs"]
    # The inverse of the triangle of products of each step with its own and later changes.
    inverse: Float[jax.Array, "pairs pairs"]

    def solve(self, newest: Pair, vector: Array, base: Callable[[Array], Array], rescale: bool) -> Array:
        """Solve with `base`, corrected by the ring and then by `newest`, which may also `rescale` it."""
        if not len(self.bends):
            return base(vector)
        shape, share = vector.shape, newest.inverse * (newest.step * vector.ravel()).sum()
        vector = vector.ravel() - share * newest.change
        shares = (self.inverse * (self.steps @ vector)).sum(1)
        solution = base((vector - shares @ self.changes).reshape(shape)).ravel()
        if rescale:
            overshoot = newest.inverse * (newest.change * base(newest.change.reshape(shape)).ravel()).sum()
            solution = solution / jnp.where(overshoot > 0, overshoot, 1)
        solution += (self.inverse.T * (self.bends * shares - self.changes @ solution)).sum(1) @ self.steps
        solution += (share - newest.inverse * (newest.change * solution).sum()) * newest.step
        return solution.reshape(shape)

    def remember(self, count: Array, newest: Pair, helps: Array) -> "Pairs":
        """`count` is the number of pairs so far, which is the same for a whole batch."""
        if not len(self.bends):
            return self
        slot = count % len(self.bends)
        is_new, products = jnp.arange(len(self.bends)) == slot, self.steps @ newest.change
        older = jnp.where(is_new | is_new[:, None], 0, self.inverse)
        column = newest.inverse * (is_new - (older * products).sum(1))
        # As this depends on every reading of the ring, XLA overwrites it in place.
        helps &= jnp.isfinite(column).all() & (newest.inverse > 0)
        steps, changes, bends = (
            jax.lax.dynamic_update_index_in_dim(ring, jnp.where(helps, entry, 0), slot, 0)
            for ring, entry in zip(self[:3], (newest.step, newest.change, 1 / newest.inverse), strict=True)
        )
        return Pairs(steps, changes, bends, older + jnp.where(helps & is_new, column[:, None], 0))


def no_pairs(size: int, theta: Float[jax.Array, "members C p"]) -> Pairs:
    shapes = (size, theta[0].size), (size, theta[0].size), (size,), (size, size)
    return Pairs(*(jnp.zeros((len(theta), *shape), theta.dtype) for shape in shapes))


def mended(hessian: Float[jax.Array, "Cp Cp"], pair: Pair, wanted: Array) -> Array:
    """The BFGS update of a whole Hessian, for a method that needs its entries."""
    expected = hessian @ pair.step
    bend = (pair.step * expected).sum()
    found, lost = (
        jnp.where(wanted & _is_usable(bend), vector, 0)
        for vector in (pair.change * jnp.sqrt(pair.inverse), expected * jax.lax.rsqrt(bend))
    )
    return hessian + found * found[:, None] - lost * lost[:, None]
