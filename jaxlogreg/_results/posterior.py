"""The results of `laplace` and `sample`."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.special
from jaxtyping import Float

from jaxlogreg._arrays import Array, bucket, numerics, pad_to
from jaxlogreg._boundary.checks import as_level, refuse_traced
from jaxlogreg._boundary.schema import Schema
from jaxlogreg._design.matrix import Matrix, on_host
from jaxlogreg._model.likelihood import Likelihood
from jaxlogreg._model.params import Params
from jaxlogreg._results.display import counted
from jaxlogreg._results.fitted import Fitted
from jaxlogreg._results.inference import covariance, normal_quantile
from jaxlogreg._results.prediction import logits_of, read_rows
from jaxlogreg._results.tables import describe_model, long_table

# The most logits that exist at once.
_ENTRIES = 1 << 19


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Posterior(Fitted):
    """A distribution over the parameters, on the caller's scale. A softmax's are centred across classes.

    Attributes
    ----------
    mean, sd : Params
    draws : Params
        With one leading axis.
    """

    mean: Params
    sd: Params
    draws: Params
    _schema: Schema
    _fit_intercept: bool

    @abc.abstractmethod
    def interval(self, level: float = 0.95) -> tuple[Params, Params]:
        """The low and high ends of each central credible interval."""

    def predict_proba(self, X: Any, *, offset: Any = None) -> Float[np.ndarray, "n K"]:
        """Each class's probability, averaged over the posterior."""
        return self._in_blocks(self._mean_proba, X, offset)

    def predict_interval(self, X: Any, level: float = 0.95, *, offset: Any = None) -> tuple[Array, Array]:
        """The low and high ends, each `(n, K)`, of the central credible interval of each probability."""
        low, high = self._in_blocks(functools.partial(self._proba_interval, as_level(level)), X, offset)
        return low, high

    @property
    def _logits_in_a_row(self) -> int:
        return self.draws.intercept.size

    def _in_blocks(self, function: Callable[[Matrix, Array], Array], X: Any, offset: Any) -> Array:
        refuse_traced("A posterior's prediction", X, offset)
        X, offset = read_rows(self._schema, len(self.mean.coef), on_host(X), offset)
        step = max(_ENTRIES // self._logits_in_a_row, 1)
        blocks = (slice(start, start + step) for start in range(0, max(X.shape[0], 1), step))
        with numerics(host=True):
            parts = [function(X[rows], None if offset is None else offset[:, rows]) for rows in blocks]
        return np.concatenate(parts, -2)

    def _logits(self, params: Params, X: Matrix, offset: Array | None) -> Array:
        return logits_of(self._schema.likelihood, params, X, offset)

    def _mean_proba(self, X: Matrix, offset: Array | None) -> Float[Array, "n K"]:
        n, logits = X.shape[0], np.moveaxis(self._logits(self.draws, X, offset), 1, 0)
        rows = max(_ENTRIES // self._logits_in_a_row, 1)
        padded = pad_to(logits, rows if 8 * n > rows else bucket(n, 1, 8), 0)
        return np.array(_mean_proba(self._schema.likelihood, padded))[:n]

    def _proba_interval(self, level: float, X: Matrix, offset: Array | None) -> Float[Array, "2 n K"]:
        likelihood, logits = self._schema.likelihood, self._logits(self.draws, X, offset)
        if likelihood.class_shape:
            return _central(likelihood.proba(logits), level)
        # The sigmoid keeps the order of the draws, so only the ends need it.
        return np.sort(likelihood.proba(_central(logits, level)), 0)

    def _statistics(self) -> dict[str, Params]:
        low, high = self.interval()
        return {"mean": self.mean, "sd": self.sd, "low": low, "high": high}

    def _table(self) -> dict[str, Any]:
        first = 0 if self._fit_intercept else self._schema.likelihood.outputs
        return {
            name: column[first:] for name, column in long_table(self._schema, **self._statistics()).items()
        }


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Laplace(Posterior):
    """The normal distribution that matches the posterior at its mode.

    Attributes
    ----------
    cov : array
        The covariance of `mean.ravel()`, less the intercept if none was fitted.
    log_evidence : float or None
        The log of the marginal likelihood; None where some prior is flat.
    """

    log_evidence: float | None
    # Standard normal multiples of these, added to the mean, are a draw.
    _root: Params

    @property
    def cov(self) -> Float[np.ndarray, "k k"]:
        return covariance(self._root, self._fit_intercept)

    def interval(self, level: float = 0.95) -> tuple[Params, Params]:
        z = normal_quantile(level)
        return (
            jax.tree.map(lambda mean, sd: mean - z * sd, self.mean, self.sd),
            jax.tree.map(lambda mean, sd: mean + z * sd, self.mean, self.sd),
        )

    def _heading(self) -> list[str]:
        evidence = "flat prior" if self.log_evidence is None else f"log evidence {self.log_evidence:,.2f}"
        model = describe_model(self._schema, len(self.mean.coef))
        return [f"Laplace approximation: {model}", f"{evidence}, 95% credible intervals"]


class BinaryLaplace(Laplace):
    """With two classes a row's one logit is normal, so predictions need no draws."""

    @property
    def _logits_in_a_row(self) -> int:
        return max(len(self._root.intercept), len(_SCALES))

    def _logit_moments(self, X: Matrix, offset: Array | None) -> tuple[Array, Array]:
        return self._logits(self.mean, X, offset), np.linalg.norm(self._logits(self._root, X, None), axis=0)

    def _mean_proba(self, X: Matrix, offset: Array | None) -> Float[Array, "n K"]:
        mean, sd = self._logit_moments(X, offset)
        rarer = _SHARES @ scipy.special.ndtr(-abs(mean) / np.sqrt(sd**2 + _SCALES[:, None] ** 2))
        return np.where(np.stack([mean > 0, mean <= 0], -1), rarer[:, None], 1 - rarer[:, None])

    def _proba_interval(self, level: float, X: Matrix, offset: Array | None) -> Float[Array, "2 n K"]:
        (mean, sd), z = self._logit_moments(X, offset), normal_quantile(level)
        return np.sort(self._schema.likelihood.proba(np.stack([mean - z * sd, mean + z * sd])), 0)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Sampled(Posterior):
    """Draws from the posterior itself, chain after chain.

    Attributes
    ----------
    rhat : Params
        Split R-hat: the larger of that of the draws and that of their distance from the mean.
    ess : Params
        The effective sample size of each mean.
    chains, divergences : int
    """

    rhat: Params
    ess: Params
    chains: int
    divergences: int

    def interval(self, level: float = 0.95) -> tuple[Params, Params]:
        coef, intercept = (_central(part, as_level(level)) for part in self.draws)
        return Params(coef[0], intercept[0]), Params(coef[1], intercept[1])

    def _statistics(self) -> dict[str, Params]:
        return {**super()._statistics(), "rhat": self.rhat, "ess": self.ess}

    def _heading(self) -> list[str]:
        return [
            f"Posterior: {describe_model(self._schema, len(self.mean.coef))}",
            f"{counted(len(self.draws.coef), 'draw')} from {self.chains} chains, "
            f"{counted(self.divergences, 'divergence')}, 95% credible intervals",
        ]


def _central(draws: Float[Array, "draws *rest"], level: float) -> Float[Array, "2 *rest"]:
    """`np.quantile` at both tails. A vectorized sort of contiguous draws is several times faster."""
    ordered = np.array(np.moveaxis(draws, 0, -1), order="C")
    ordered.sort()
    below, share = np.divmod(np.array([1 - level, 1 + level]) / 2 * (len(draws) - 1), 1)
    low, high = (ordered[..., np.minimum(below.astype(int) + step, len(draws) - 1)] for step in (0, 1))
    return np.moveaxis(low + share * (high - low), -1, 0)


@functools.partial(jax.jit, static_argnames="likelihood")
def _mean_proba(likelihood: Likelihood, logits: Array) -> Float[jax.Array, "n K"]:
    return likelihood.proba(logits).mean(1)


def _sigmoid_as_probits() -> tuple[Array, Array]:
    """Scales and shares of normal distributions whose mixture is the logistic one.

    Half the scale has Kolmogorov's distribution, integrated here by the trapezoid rule in its logarithm. A
    normal logit's mean probability under each is in closed form, however wide the logit's own spread.
    """
    half, terms = np.geomspace(0.2, 6, 32), np.arange(1, 41)[:, None]
    shares = (-((-1.0) ** terms) * (terms * half) ** 2 * np.exp(-2 * (terms * half) ** 2)).sum(0)
    return 2 * half, shares / shares.sum()


_SCALES, _SHARES = _sigmoid_as_probits()
