"""L-BFGS: the last few steps and changes of gradient correct an approximate curvature."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxlogreg._arrays import Array


class Pairs(NamedTuple):
    """A ring of pairs. `count`, the number written so far, is passed beside it, being the same for a
    whole batch."""

    steps: Float[jax.Array, "pairs C p"]
    changes: Float[jax.Array, "pairs C p"]
    # 1 / (step . change), or 0 for a pair to be ignored.
    inverses: Float[jax.Array, " pairs"]

    def remember(self, count: Array, step: Array, change: Array) -> "Pairs":
        if not len(self.inverses):
            return self
        bend = (step * change).sum()
        usable = jnp.isfinite(bend) & (bend > jnp.finfo(step.dtype).tiny ** 0.5)
        entries = (jnp.where(usable, entry, 0) for entry in (step, change, 1 / bend))
        slot = count % len(self.inverses)
        return Pairs(
            *(jax.lax.dynamic_update_index_in_dim(*both, slot, 0) for both in zip(self, entries, strict=True))
        )

    def solve(self, count: Array, vector: Array, base: Callable[[Array], Array], rescale: bool) -> Array:
        """The two-loop recursion round `base`, which the newest pair may `rescale`."""
        size = len(self.inverses)
        if not size:
            return base(vector)
        held = jnp.minimum(count, size)

        def pair(age: Array) -> list[Array]:
            return [jax.lax.dynamic_index_in_dim(ring, (count - 1 - age) % size, 0, False) for ring in self]

        def backward(age: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            (vector, shares), (step, change, inverse) = carry, pair(age)
            share = inverse * (step * vector).sum()
            return vector - share * change, jax.lax.dynamic_update_index_in_dim(shares, share, age, 0)

        def forward(index: Array, vector: Array) -> Array:
            step, change, inverse = pair(held - 1 - index)
            share = jax.lax.dynamic_index_in_dim(shares, held - 1 - index, 0, False)
            return vector + (share - inverse * (change * vector).sum()) * step

        vector, shares = jax.lax.fori_loop(0, held, backward, (vector, jnp.zeros_like(self.inverses)))
        if rescale:
            _, change, inverse = pair(0)
            overshoot = inverse * (change * base(change)).sum()
            vector = vector / jnp.where(overshoot > 0, overshoot, 1)
        return jax.lax.fori_loop(0, held, forward, base(vector))


def no_pairs(size: int, theta: Float[jax.Array, "members C p"]) -> Pairs:
    ring = jnp.zeros((len(theta), size, *theta.shape[1:]), theta.dtype)
    return Pairs(ring, ring, jnp.zeros((len(theta), size), theta.dtype))
