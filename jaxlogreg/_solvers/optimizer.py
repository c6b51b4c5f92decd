"""One member's update by an optax optimizer, exactly as a hand-written loop makes it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxlogreg._arrays import Array
from jaxlogreg._model.likelihood import Likelihood
from jaxlogreg._model.params import Params
from jaxlogreg._objective import Members, Objective
from jaxlogreg._solvers.unscaled import smooth_part


class Walker(NamedTuple):
    """What one member carries from update to update."""

    # With an L1 penalty, `coef` stacks u and v, where the coefficients are u - v.
    position: Params
    state: Any
    passes: Array


class Landscape(NamedTuple):
    """One member's objective as the optimizer sees it, on all rows or on a minibatch."""

    objective: Objective
    member: Members

    @property
    def likelihood(self) -> Likelihood:
        return self.objective.model.likelihood

    def lasso(self, position: Params) -> Array:
        assert self.member.lasso is not None
        return self.likelihood.for_caller(self.member.lasso[None, 1 : 1 + position.coef.shape[1]])

    def position(self, theta: Array) -> Params:
        coef, intercept = self.likelihood.unpack(theta)
        if self.member.lasso is None:
            return Params(coef, intercept)
        return self.projected(Params(jnp.stack([coef, -coef]), intercept))

    def projected(self, position: Params) -> Params:
        """u and v are not negative, but a column with no L1 penalty is u alone, and moves as if unsplit."""
        coef, intercept = position
        if self.member.lasso is not None:
            unsplit = coef.at[1].set(0)
            coef = jnp.where(self.lasso(position) > 0, jnp.maximum(coef, 0), unsplit)
        return Params(coef, intercept if self.objective.model.fit_intercept else jnp.zeros_like(intercept))

    def theta(self, position: Params) -> Array:
        coef, intercept = position
        if self.member.lasso is not None:
            coef = coef[0] - jnp.where(self.lasso(position) > 0, coef[1], 0)
        return self.likelihood.pack(Params(coef, intercept))

    def value(self, position: Params) -> Array:
        """A function that line searches may differentiate once, with the gradient of the blocked pass."""
        theta = self.theta(position)
        fixed = jax.lax.stop_gradient(theta)
        value, gradient = smooth_part(self.objective, self.member, fixed)
        value = value + (gradient * (theta - fixed)).sum()
        return value if self.member.lasso is None else value + (self.lasso(position) * position.coef).sum()

    def overlap(self, position: Params) -> Array:
        """How far `value` lies above the objective, while some u and its v are both positive."""
        if self.member.lasso is None:
            return 0
        return 2 * (self.lasso(position) * position.coef.min(0)).sum()


def first_walker(optimizer: Any, landscape: Landscape, theta: Array) -> Walker:
    position = landscape.position(theta)
    walker = jax.tree.map(jnp.asarray, Walker(position, optimizer.init(position), jnp.zeros((), theta.dtype)))
    return _typed_like(walker, walker)


def update(optimizer: Any, landscape: Landscape, walker: Walker, slope: tuple, share: float = 1) -> Walker:
    """`slope` is the value and gradient at the walker's position, on this `share` of the rows."""
    value, gradient = slope
    updates, state = optax.with_extra_args_support(optimizer).update(
        gradient, walker.state, walker.position, value=value, grad=gradient, value_fn=landscape.value
    )
    trials = sum(count for _, count in optax.tree.get_all_with_path(state, "num_linesearch_steps"))
    position = landscape.projected(optax.apply_updates(walker.position, updates))
    return _typed_like(Walker(position, state, walker.passes + share * (1 + trials)), walker)


def _typed_like(new: Walker, old: Walker) -> Walker:
    """A compiled loop needs the firm, unchanging dtypes that a Python loop can do without."""
    return jax.tree.map(lambda leaf, model: jnp.asarray(leaf, model.dtype), new, old)
