"""What the slopes at a point could gain, even if weight moves between columns that the data cannot part."""

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp

from jaxlogreg._arrays import Array
from jaxlogreg._solvers.cholesky import least_curvature
from jaxlogreg._solvers.rank import ROUNDING

if TYPE_CHECKING:
    from jaxlogreg._solvers.curvature import Point


class Bounds(NamedTuple):
    """For `Trust.NEVER`, `IF_FENCED` and `IF_ROUNDING`, a bound that may be inf."""

    strict: Array
    fenced: Array
    rounded: Array
    # How far rounding moves the logits.
    blur: Array


def bounds_at(point: Point, slopes: Array, mean: Array, variance: Array) -> Bounds:
    """`slopes` are those that the intercept leaves; `mean` and `variance` are as in `Separable`."""
    theta, eps = point.theta, jnp.finfo(point.theta.dtype).eps
    shrinks, slopes = slopes * theta > 0, abs(slopes)
    # The L2 penalty is curvature that holds everywhere.
    is_intercept = jnp.arange(theta.shape[1]) == 0
    certain = 2 * point.ridge + is_intercept * (variance + least_curvature(theta.dtype))
    # Dividing first keeps a tiny square from underflowing.
    strict = fenced = gains = jnp.where(slopes == 0, 0, slopes * (slopes / certain)) / 2
    if pulls := [pull for pull in (point.lasso, point.pull) if pull is not None]:
        fence = sum(pulls)
        is_fenced = (100 * slopes <= fence) & (fence > 0)
        fenced = jnp.where(is_fenced, 0, strict) if point.pull is None else strict
        # A coefficient shrinks only to zero, and grows only by what another's penalty frees.
        reach = jnp.where(shrinks, abs(theta), (fence * abs(theta)).max() / fence)
        gains = jnp.where(is_fenced, jnp.minimum(strict, slopes * reach), strict)

    blur = eps * jnp.sqrt(abs(theta**2 * (variance + variance[:, :1] * mean**2)).sum())
    # So small a slope would vanish if the column or the logits were rounded differently.
    noise = (max(float(eps), ROUNDING) + blur / 2) * jnp.sqrt(abs(variance))
    is_rounding = slopes <= noise
    if point.lasso is not None:
        # The penalty's own slope would not, however small it is.
        is_rounding &= (10 * noise < point.lasso) | (4 * point.lasso * abs(theta) <= point.allowed)
    return Bounds(strict.sum(), fenced.sum(), jnp.where(is_rounding, 0, gains).sum(), blur)
