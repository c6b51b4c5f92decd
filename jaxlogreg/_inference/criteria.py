"""What one fit's expansion says of new rows: approximate leave-one-out, and the Laplace evidence.

Each criterion has a `value`, per row and lower for a better fit, and its `gradient()` in the logarithms of
the columns' L2 strengths.
"""

import functools

import jax
import numpy as np
from jaxtyping import Float

from jaxlogreg._arrays import Array, namespace
from jaxlogreg._inference.expansion import Expansion
from jaxlogreg._inference.per_row import per_row
from jaxlogreg._model.evidence import log_evidence
from jaxlogreg._model.likelihood import Likelihood

# Keeps the step finite for a row that alone determines some coefficient.
_SLACK = 1e-10


def _left_out_step(slopes: Array, curvatures: Array, variance: Array, drift: Array, share: Array) -> Array:
    """The change in each row's logits by a Newton step on the objective without its `share` of the weight."""
    xp = namespace(slopes, variance)
    push = xp.where(share > 0, share * ((variance * slopes).sum(1) - drift), 0)
    leverage = xp.where(share > 0, share * (variance[:, :, None] * curvatures).sum(1), 0)
    if len(push) == 1:
        return push / xp.maximum(1 - leverage[0], _SLACK)
    systems = (1 + _SLACK) * xp.eye(len(push)) - xp.moveaxis(leverage, -1, 0), push.T[..., None]
    # In JAX a loop, since batched LAPACK calls can deadlock on a CPU.
    steps = np.linalg.solve(*systems) if xp is np else jax.lax.map(lambda row: xp.linalg.solve(*row), systems)
    return steps[..., 0].T


@functools.partial(jax.jit, static_argnums=0)
def _left_out_pullback(likelihood: Likelihood, *arrays: Array) -> tuple[Array, ...]:
    *moving, y, share, weight = arrays

    def loss(logits: Array, variance: Array, drift: Array) -> Array:
        slopes, curvatures = likelihood.slopes(logits, y), likelihood.curvatures(logits, y)
        logits = logits + _left_out_step(slopes, curvatures, variance, drift, share)
        return weight @ _log_likelihood(likelihood).losses(logits, y)

    return jax.grad(loss, (0, 1, 2))(*moving)


def _log_likelihood(likelihood: Likelihood) -> Likelihood:
    """Predictions are scored by their log loss, whatever loss was fitted."""
    return type(likelihood)(likelihood.classes)


class LeaveOneOut:
    """`frequency` is the caller's sample weight: one unit is left out, or the whole of a lighter row."""

    def __init__(
        self, fit: Expansion, variance: Float[np.ndarray, "C C n"], frequency: np.ndarray, balanced: bool
    ) -> None:
        self.fit, self.weight, span = fit, frequency / frequency.sum(), fit.span
        self.share = fit.weight / np.maximum(frequency, 1)
        # The weight that a row gives up goes to all the others, or if classes are balanced, to its own.
        self.peers = fit.likelihood.shares(fit.y).T[:, None] if balanced else np.ones((1, 1, span.n))
        self.gains = self.peers * fit.weight
        self.gains /= np.maximum(self.gains.sum(-1, keepdims=True), np.finfo(float).tiny)
        self.steps = fit.solve(span.transpose(np.where(self.gains > 0, self.gains * fit.slopes, 0)))
        self.variance, self.drift = variance, (self.peers * span.apply(self.steps)).sum(0)

    @functools.cached_property
    def logits(self) -> Float[np.ndarray, "C n"]:
        fit = self.fit
        return fit.logits + _left_out_step(fit.slopes, fit.curvatures, self.variance, self.drift, self.share)

    @property
    def value(self) -> float:
        likelihood = self.fit.likelihood
        return self.weight @ likelihood.log_losses(likelihood.for_caller(self.logits), self.fit.y)

    def gradient(self) -> Float[np.ndarray, " d"]:
        fit, span, size = self.fit, self.fit.span, self.fit.active.size
        arrays = fit.logits, self.variance, self.drift, fit.y, self.share, self.weight
        logits, variance, drift = per_row(_left_out_pullback, fit.likelihood, *arrays)
        inverse, steps = fit.inverse.reshape(size, size), fit.solve(span.transpose(self.peers * drift))
        hessian = inverse @ span.gram((variance + variance.swapaxes(0, 1)) / 2).reshape(size, size) @ inverse
        hessian += steps.reshape(-1, size).T @ self.steps.reshape(-1, size)
        hessian = -(hessian + hessian.T).reshape(fit.inverse.shape) / 2
        return fit.by_column(fit.to_strengths(hessian, (self.gains * span.apply(steps)).sum(0), logits))


class Evidence:
    """Minus the log evidence per row. The L2 penalty is the prior, and unpenalized terms have a flat one."""

    def __init__(self, fit: Expansion, objective: float, rows: float) -> None:
        self.fit, self.rows, self.parameters = fit, rows, fit.active.sum(0) - fit.gauge
        precision = np.repeat(2 * rows * fit.ridge, self.parameters)
        log_det = fit.log_det + len(precision) * np.log(rows)
        self.value = -log_evidence(rows * objective, log_det, precision) / rows

    def gradient(self) -> Float[np.ndarray, " d"]:
        fit, none = self.fit, np.zeros_like(self.fit.logits)
        volume = fit.to_strengths(fit.inverse, none, none) - np.diag(self.parameters * (fit.ridge > 0))
        return fit.column_ridge * (fit.theta[:, 1:] ** 2).sum(0) + fit.by_column(volume) / (2 * self.rows)
