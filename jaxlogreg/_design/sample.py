"""Importance samples of rows, from which curvature is estimated at a fraction of the cost."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxlogreg._design.rows import Blocks, Rows

_GOLDEN = (np.sqrt(5) - 1) / 2
# It divides the rows of any block.
_RUN = 32


@jax.jit
def leverage(blocks: Blocks) -> Float[jax.Array, " n"]:
    """Each row's share of the columns' sums of squares. The rows of a rare indicator get a large one."""

    def weight(rows: Rows) -> jax.Array:
        return rows.weight.sum(0)

    squares = blocks.sum(lambda rows: rows.X.squared().transpose(weight(rows)))
    inverse = jnp.where(squares > 0, 1 / squares, 0)
    return blocks.per_row(lambda rows: (rows.X.squared().apply(inverse) * weight(rows)).astype(blocks.dtype))


def draw(blocks: Blocks, score: Float[jax.Array, " n"], size: int) -> Blocks:
    """Up to `size` rows, chosen in proportion to `score` and weighted to keep sums unbiased.

    One row comes from each equal stretch of the cumulative score, so a row that is expected twice is
    never missed, and no row needs more.
    """
    expected = jnp.nan_to_num(score)
    for _ in range(3):
        expected = jnp.minimum(expected * (size / expected.sum()), 2)
    cumulative = _cumulative(expected)
    points = (np.arange(size) + (np.arange(1, size + 1) * _GOLDEN) % 1).astype(score.dtype)
    index = jnp.searchsorted(cumulative, points).clip(max=len(score) - 1)
    drawn = (points < cumulative[-1]) & (expected[index] > 0)
    return blocks.take(index, jnp.where(drawn, 1 / expected[index], 0))


def _cumulative(values: Float[jax.Array, " n"]) -> Float[jax.Array, " n"]:
    """Within short runs, a product with a triangle is several times faster than XLA's `cumsum`."""
    within = values.reshape(-1, _RUN) @ np.triu(np.ones((_RUN, _RUN), values.dtype))
    return (within + (jnp.cumsum(within[:, -1]) - within[:, -1])[:, None]).ravel()
