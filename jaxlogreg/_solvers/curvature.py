"""Three models of one member's curvature, and the step that each proposes."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jaxlogreg._arrays import Array, one_at_a_time
from jaxlogreg._model.penalty import least_subgradient
from jaxlogreg._solvers.active_set import proximal_step
from jaxlogreg._solvers.bounds import Bounds, bounds_at
from jaxlogreg._solvers.cholesky import Factor, least_curvature


class Point(NamedTuple):
    """One member, where a step is wanted."""

    theta: Float[jax.Array, "C p"]
    gradient: Float[jax.Array, "C p"]
    ridge: Float[jax.Array, "*C p"]
    lasso: Float[jax.Array, " p"] | None
    # The columns whose coefficients sum to 0 over the classes.
    gauge: Float[jax.Array, " p"] | None
    # `corrected(vector, base, rescale)` solves with `base` and the quasi-Newton pairs.
    corrected: Callable[[Array, Callable[[Array], Array], bool], Array]
    # Whether the step will be used.
    wanted: Array = True
    # The gap that counts as converged.
    allowed: Array = jnp.inf
    # The size of the slope of a caller's penalty. Where there is no Hessian, its curvature is in `ridge`.
    pull: Float[jax.Array, "C p"] | None = None


class Proposal(NamedTuple):
    direction: Float[jax.Array, "C p"]
    # The fall in the objective that the model predicts.
    decrement: Array
    singular: Array = False
    # Whether `direction` leads to the model's minimum.
    complete: Array = True
    bounds: Bounds | None = None


def centred(theta: Array, gauge: Array | None) -> Array:
    return theta if gauge is None else theta - gauge * theta.mean(-2, keepdims=True)


class Factored(NamedTuple):
    """The whole Hessian, for a smooth objective."""

    factor: Factor

    def propose(self, point: Point) -> Proposal:
        singular = []

        def solve(vector: Array) -> Array:
            solution, flag = one_at_a_time(Factor.solve)(self.factor, vector.ravel())
            singular.append(flag)
            return centred(solution.reshape(vector.shape), point.gauge)

        direction = -point.corrected(point.gradient, solve, False)
        return Proposal(direction, abs((point.gradient * direction).sum()) / 2, singular=singular[0])


class Quadratic(NamedTuple):
    """The whole Hessian, with an L1 penalty."""

    hessian: Float[jax.Array, "Cp Cp"]

    def propose(self, point: Point) -> Proposal:
        assert point.lasso is not None
        theta, lasso = point.theta, jnp.broadcast_to(point.lasso, point.theta.shape)
        level = None if point.gauge is None else (point.ridge == 0) & (point.lasso > 0)
        limits = jnp.asarray(point.wanted), jnp.asarray(point.allowed), level
        search = one_at_a_time(proximal_step)(self.hessian, theta, point.gradient, lasso, *limits)
        direction = centred(search.point.reshape(theta.shape) - theta, point.gauge)
        return Proposal(direction, search.decrement, singular=search.singular, complete=search.complete)


class Separable(NamedTuple):
    """Each class on its own: one Hessian a class, or only the variances of the columns about their means."""

    # Weighted by the rows' curvature. The intercept's mean is 0, and its variance is the total curvature.
    mean: Float[jax.Array, "C p"]
    variance: Float[jax.Array, "C p"]
    # The `inverse_root` of each Hessian. Products with these take one call, where solves take two a class.
    roots: Float[jax.Array, "C p p"] | None

    def _eliminated(self, vector: Array) -> Array:
        """The vector once the intercept has taken up its part."""
        return vector - self.mean * vector[:, :1]

    def propose(self, point: Point) -> Proposal:
        theta, least = point.theta, least_curvature(point.theta.dtype)
        is_intercept = jnp.arange(theta.shape[1]) == 0
        slope, moving, curvature = point.gradient, jnp.asarray(True), self.variance + 2 * point.ridge + least
        if point.lasso is not None:
            slope = least_subgradient(theta, slope, point.lasso)
            moving = (theta != 0) | (slope != 0) | (point.lasso == 0)
            # A column whose rows are saturated has no curvature, yet its coefficient falls no further than 0.
            curvature += jnp.where((point.lasso > 0) & (slope * theta > 0), 0.3 * slope / theta, 0)

        def solve(vector: Array) -> Array:
            if self.roots is not None:
                half = jnp.einsum("kij,kj->ki", self.roots, vector)
                return centred(jnp.einsum("ki,kij->kj", half, self.roots), point.gauge)
            solution = moving * self._eliminated(vector) / curvature
            return centred(
                solution - is_intercept * (self.mean * solution).sum(1, keepdims=True), point.gauge
            )

        direction = -point.corrected(slope, solve, True)
        if point.lasso is not None:
            # A zero may leave only in the direction in which the objective falls.
            direction = jnp.where((theta == 0) & (point.lasso > 0) & (direction * slope >= 0), 0, direction)
        bounds = bounds_at(point, moving * self._eliminated(slope), self.mean, self.variance)
        return Proposal(direction, abs((slope * direction).sum()) / 2, bounds=bounds)


Curvature = Factored | Quadratic | Separable
