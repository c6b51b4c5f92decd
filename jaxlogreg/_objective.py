"""The one place where likelihood, penalties and X combine: value, gradient and curvature.

`direct_loss` is the objective of one fit on the caller's X, for autodiff. `Objective` is the same sum for
a batch of members over the working copy, with the per-row derivatives pushed through the design.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from jaxlogreg._arrays import (
    Array,
    bucket,
    namespace,
    on_cpu,
    pad_to,
    patternless,
    pick,
    upper_triangle,
    widest_float,
)
from jaxlogreg._design import matrix
from jaxlogreg._design.basis import Basis
from jaxlogreg._design.rows import Blocks, Rows, working_copy
from jaxlogreg._design.statistics import column_reach, typical_row
from jaxlogreg._model import link
from jaxlogreg._model.likelihood import Likelihood
from jaxlogreg._model.model import Model
from jaxlogreg._model.penalty import lasso_penalty, ridge_penalty
from jaxlogreg._task import Task

Thetas = Float[jax.Array, "members C p"]

_SHORT_SUM = 8192
_FEW_COLUMNS = 16


def direct_loss(theta: Float[jax.Array, "C 1+d"], task: Task, member: Array = 0) -> Float[jax.Array, ""]:
    """The whole objective of one member of a task, in the caller's coordinates."""
    lane, coef = jnp.asarray(task.lane)[member], theta[:, 1:]
    y, weight, l1_weight, l2_weight = (
        lanes[0] if len(lanes) == 1 else jnp.asarray(lanes)[lane]
        for lanes in (task.y, task.weight, task.l1_weight, task.l2_weight)
    )
    logits = (task.X @ coef.T).T + theta[:, :1] * task.model.fit_intercept
    logits = logits if task.offset is None else logits + task.offset
    return (
        _weighted_sum(task.model.likelihood, logits, y, weight)
        + ridge_penalty(coef, jnp.asarray(task.l2)[member] * l2_weight)
        + lasso_penalty(coef, jnp.asarray(task.l1)[member] * l1_weight)
        + task.model.custom_penalty(theta)
    )


def _weighted_sum(likelihood: Likelihood, logits: Array, y: Array, weight: Array, run: int = 1) -> Array:
    """Runs of terms, whose length must divide their number, are added up by a product."""
    losses = likelihood.losses(logits, y)
    if likelihood.row_loss is not None:
        # A caller's loss may be infinite on a row that has no weight.
        losses = jnp.where((weight == 0) & ~jnp.isfinite(losses), 0, losses)
    # Fused with a float64 sum, float32 losses would be computed half as many at a time.
    terms = weight * (losses if losses.dtype == weight.dtype else jax.lax.optimization_barrier(losses))
    if terms.dtype != np.float64 and run > 1:
        # Under a caller's `jit`, XLA would hand a sum, and all that feeds it, to a slow library.
        terms = terms.reshape(-1, run) @ jnp.ones(run, terms.dtype)
    if terms.dtype == np.float64 or terms.size * run <= _SHORT_SUM:
        return terms.sum()
    # Many near-equal terms all round the same way in float32. Their differences from the mean do not.
    rough = jax.lax.stop_gradient(terms.sum())
    return rough + (terms - rough / terms.size).sum()


def logits_at(task: Task, theta: Float[Array, "members C 1+d"]) -> Float[Array, "members C n"]:
    xp, (n, d) = namespace(task.weight, theta), task.X.shape
    logits = theta[..., :1] + xp.zeros(n, theta.dtype) + (0 if task.offset is None else task.offset)
    if xp is not np or theta[..., 1:].any():
        coef = theta[..., 1:].reshape(len(theta) * theta.shape[1], d)
        logits += matrix.product(task.X, coef.T).T.reshape(logits.shape)
    return logits


def host_proba(task: Task, theta: Float[Array, "C 1+d"]) -> Float[Array, "n K"]:
    likelihood = task.model.likelihood
    return likelihood.proba(likelihood.for_caller(logits_at(task, theta[None])[0]))


def host_values(task: Task, index: Array, theta: Float[Array, "members C 1+d"]) -> Float[Array, " members"]:
    """The objective of some members of a host task with no functions of the caller's, in NumPy."""
    likelihood, lane, coef = task.model.likelihood, task.lane[index], theta[..., 1:]
    losses = likelihood.log_losses(likelihood.for_caller(logits_at(task, theta)), pick(task.y, lane))
    penalties = (task.ridge(index)[:, None] * coef + task.lasso(index)[:, None] * np.sign(coef)) * coef
    return (losses * pick(task.weight, lane)).sum(1) + penalties.sum((1, 2))


def row_slopes(task: Task, lane: Array, theta: Float[Array, "members C 1+d"]) -> Float[Array, "members C n"]:
    """What X's transpose turns into the gradient of the mean loss, at points where the intercept is
    optimal."""
    xp, n, logits = namespace(task.weight, theta), task.X.shape[0], logits_at(task, theta)
    y, weight = xp.broadcast_to(pick(task.y, lane), (len(theta), n)), pick(task.weight, lane)[:, None]
    padded = (pad_to(pad_to(part, bucket(n)), bucket(len(part), 1, 4), 0) for part in (logits, y))
    slopes = xp.asarray(_slopes(task.model.likelihood, *padded))[: len(theta), :, :n] * weight
    # What is left of the intercept's own gradient would be multiplied by each column's mean.
    return slopes - weight * slopes.sum(-1, keepdims=True) if task.model.fit_intercept else slopes


@functools.partial(jax.jit, static_argnames="likelihood")
def _slopes(likelihood: Likelihood, logits: Array, y: Array) -> Array:
    return jax.vmap(likelihood.slopes)(logits, y)


class Members(NamedTuple):
    """What tells the members of a batch apart, in the solvers' coordinates."""

    lane: Int[Array, " members"]
    ridge: Float[Array, "members p"]
    lasso: Float[Array, "members p"] | None


def members_of(task: Task, basis: Basis, index: Array) -> Members:
    lasso = basis.strengths(task.lasso(index), 1) if task.model.has_lasso else None
    return Members(task.lane[index], basis.strengths(task.ridge(index), 2), lasso)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Objective:
    """The smooth part of the objective: everything but the L1 penalty."""

    blocks: Blocks
    # Only a caller's penalty needs the way back to their coordinates.
    basis: Basis | None
    model: Model = dataclasses.field(metadata={"static": True})
    # For a softmax's curvature only: the probability that each member spreads over all classes of any row.
    floor: Float[jax.Array, " members"] | None = dataclasses.field(default=None, kw_only=True)

    def damped(self, floor: Array) -> "Objective":
        return dataclasses.replace(self, floor=floor)

    def on(self, blocks: Blocks) -> "Objective":
        return dataclasses.replace(self, blocks=blocks)

    def per_row(self, function: Callable, rows: Rows, lane: Array, theta: Thetas) -> Array:
        """`function(logits, y, weight)` for each member, on one shared product with X."""
        # Rounding a row's loss to float32 averages out over the rows. Rounding its weight or offset may not.
        logits = rows.X.apply(theta)
        logits = logits if rows.offset is None else logits + rows.offset
        if self.floor is not None:
            lowest = jnp.log(self.floor / theta.shape[1]).astype(logits.dtype)[:, None, None]
            gap = logits.max(1, keepdims=True) - logits
            # An outlier may move in proportion to how far out it is.
            logits = jnp.maximum(-gap, lowest - 2 * jnp.log1p(gap / 30))
        lanes = [
            lanes[0] if len(lanes) == 1 else lanes[lane]
            for lanes in (rows.y.astype(logits.dtype), rows.weight)
        ]
        return jax.vmap(function, (0, *(0 if part.ndim == 2 else None for part in lanes)))(logits, *lanes)

    def value_and_gradient(
        self, members: Members, theta: Thetas
    ) -> tuple[Float[jax.Array, " members"], Thetas]:
        def data_loss(logits: Array, y: Array, weight: Array) -> Array:
            # A GPU's float32 logarithms err to one side, which no number of rows averages out.
            logits, y = (part if on_cpu() else part.astype(widest_float()) for part in (logits, y))
            return _weighted_sum(self.model.likelihood, logits, y, weight, math.gcd(len(y), 64))

        def block(rows: Rows) -> tuple[Array, Array]:
            value, slopes = self.per_row(jax.value_and_grad(data_loss), rows, members.lane, theta)
            return value, rows.X.transpose(slopes)

        def penalty(theta: Array, ridge: Array) -> Array:
            return ridge_penalty(theta, ridge) + self.custom_penalty(theta)

        data = self.blocks.sum(block)
        penalties = jax.vmap(jax.value_and_grad(penalty))(theta.astype(widest_float()), members.ridge)
        return data[0] + penalties[0], (data[1] + penalties[1]).astype(theta.dtype)

    def custom_penalty(self, theta: Array) -> Array:
        return 0 if self.basis is None else self.model.custom_penalty(self.basis.to_caller(theta))

    def custom_pulls(self, theta: Thetas) -> tuple[Thetas, Thetas]:
        """The size of a caller's penalty's slope and curvature in each coordinate. One product stands for the
        diagonal of its Hessian, which it is if the penalty is a sum over coefficients."""
        signs = np.sign(patternless(*theta.shape[1:])).astype(theta.dtype)
        pulls = jax.vmap(lambda theta: jax.jvp(jax.grad(self.custom_penalty), (theta,), (signs,)))(theta)
        return jnp.nan_to_num(abs(pulls[0])), jnp.nan_to_num(abs(pulls[1]))

    def data_hessian(self, lane: Array, theta: Thetas) -> Float[jax.Array, "members C p C p"]:
        if self.model.likelihood.row_loss is None and theta.shape[2] <= _FEW_COLUMNS < theta.shape[1]:
            return self.blocks.sum(lambda rows: self._softmax_hessian(rows, lane, theta)).astype(theta.dtype)
        upper, position = upper_triangle(theta.shape[1])

        def weighted(logits: Array, y: Array, weight: Array) -> Array:
            return weight * self.model.likelihood.curvatures(logits, y)[upper]

        grams = self.blocks.sum(lambda rows: rows.X.gram(self.per_row(weighted, rows, lane, theta)))
        return grams.astype(theta.dtype)[:, position].swapaxes(2, 3)

    def _softmax_hessian(self, rows: Rows, lane: Array, theta: Thetas) -> Array:
        """Between two classes, a row's curvature is minus the product of their probabilities. So one matrix
        product serves all pairs, which is faster where they outnumber the pairs of columns."""
        members, C, p = theta.shape

        def roots(logits: Array, _: Array, weight: Array) -> Array:
            return jnp.sqrt(weight).astype(logits.dtype) * link.softmax_moments(logits)[0]

        columns = rows.X.apply(jnp.eye(p, dtype=theta.dtype))
        factor = (self.per_row(roots, rows, lane, theta)[:, :, None] * columns).reshape(members, C * p, -1)
        between = -jnp.einsum("min,mjn->mij", factor, factor).reshape(members, C, p, C, p)
        within = rows.X.gram(self.spreads(rows, lane, theta))
        return jnp.where(np.eye(C, dtype=bool)[:, None, :, None], within[:, :, :, None], between)

    def spreads(self, rows: Rows, lane: Array, theta: Thetas) -> Float[jax.Array, "members C n"]:
        """The weighted curvature of each row in each logit."""
        return self.per_row(
            lambda z, y, weight: weight * self.model.likelihood.spreads(z, y), rows, lane, theta
        )


def basis_for(task: Task, scaled: bool) -> Basis:
    xp, fit_intercept = namespace(task.weight), task.model.fit_intercept
    if fit_intercept:
        centre = typical_row(task.X, pick(task.weight, task.lane[:1])[0])
    else:
        centre = xp.zeros(task.X.shape[1], task.weight.dtype)
    return Basis(centre, column_reach(task.X, centre) if scaled else None, float(fit_intercept))


def objective_of(task: Task, basis: Basis, dtype: np.dtype) -> Objective:
    blocks = working_copy(Rows(task.X, task.y, task.weight, task.offset), basis, dtype)
    return Objective(blocks, None if task.model.penalty is None else basis, task.model)
