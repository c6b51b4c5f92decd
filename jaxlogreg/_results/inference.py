"""The result of `infer`."""

import dataclasses
import warnings
from typing import Any

import jax
import numpy as np
import scipy.special
from jaxtyping import Float

from jaxlogreg._arrays import Array, numerics
from jaxlogreg._boundary.checks import as_level
from jaxlogreg._boundary.errors import ConvergenceWarning
from jaxlogreg._inference.profile import Profile
from jaxlogreg._model.params import Params
from jaxlogreg._results.display import Tabular
from jaxlogreg._results.fit import Fit
from jaxlogreg._results.tables import describe_model, term_names

_COVARIANCES = {"hessian": "model-based", "robust": "robust (HC0)", "clustered": "cluster-robust"}


def normal_quantile(level: Any) -> float:
    """How many standard deviations on each side of its mean cover `level` of a normal distribution."""
    return float(-scipy.special.ndtri((1 - as_level(level)) / 2))


def covariance(root: Params, fit_intercept: bool) -> Float[np.ndarray, "k k"]:
    """The sum of the outer products of a batch of `Params`, ordered as `ravel()`."""
    flat = np.concatenate([part.reshape(len(part), -1) for part in root[: 1 + fit_intercept]], 1)
    return flat.T @ flat


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Inference(Tabular):
    """Estimates with their standard errors, tests and intervals.

    With K > 2 classes, every `Params` here holds log-odds against `classes[0]`, in K - 1 columns.

    Attributes
    ----------
    fit : Fit
        The model, for prediction.
    params, stderr, z, pvalue : Params
        The estimates, and Wald's two-sided test that each is 0.
    cov : array
        The covariance of `params.ravel()`, less the intercept if none was fitted.
    log_likelihood, deviance, null_deviance : float
        Summed over the rows, with no penalty. The null model keeps the intercept and the offset.
    nobs : float
        The sum of the weights.
    """

    fit: Fit
    log_likelihood: float
    deviance: float
    null_deviance: float
    nobs: float
    # A row for each class but the first, with the intercept first.
    _estimate: Float[Array, "K-1 1+d"]
    _root: Float[Array, "m K-1 1+d"]
    _covariance: str
    _profile: Profile

    def _params(self, theta: Float[Array, "*batch K-1 1+d"]) -> Params:
        shape = (theta.shape[-2],) * len(self.fit._schema.likelihood.class_shape)
        coef = theta[..., 1:].swapaxes(-1, -2).reshape(*theta.shape[:-2], theta.shape[-1] - 1, *shape)
        return Params(coef.copy(), theta[..., 0].reshape(theta.shape[:-2] + shape).copy()[()])

    @property
    def _stderr(self) -> Array:
        return np.hypot.reduce(self._root, initial=0)

    @property
    def _z(self) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._estimate / self._stderr

    @property
    def params(self) -> Params:
        return self._params(self._estimate)

    @property
    def stderr(self) -> Params:
        return self._params(self._stderr)

    @property
    def z(self) -> Params:
        return self._params(self._z)

    @property
    def pvalue(self) -> Params:
        return jax.tree.map(_two_sided, self.z)

    @property
    def cov(self) -> Float[np.ndarray, "k k"]:
        return covariance(self._params(self._root), self._profile.study.objective.model.fit_intercept)

    @property
    def aic(self) -> float:
        return 2 * len(self._root) - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return float(np.log(self.nobs)) * len(self._root) - 2 * self.log_likelihood

    def interval(self, level: float = 0.95, method: str = "wald") -> tuple[Params, Params]:
        """The low and high ends of each confidence interval.

        `"wald"` is symmetric about the estimate. `"profile"` refits the model to find the values that a
        likelihood-ratio test just accepts, which is better in small samples and for Firth's fit.
        """
        low, high = self._interval(level, method)
        return self._params(low), self._params(high)

    def to_frame(self, level: float = 0.95, method: str = "wald") -> Any:
        """The whole table as a pandas data frame, with intervals as for `interval`."""
        return super().to_frame().assign(**self._flat(self._interval_columns(*self._interval(level, method))))

    def _interval(self, level: Any, method: str) -> tuple[Array, Array]:
        z = normal_quantile(level)
        if not isinstance(method, str) or method not in ("wald", "profile"):
            raise ValueError(f'method is {method!r}; pass "wald" or "profile".')
        down, up = (z * self._stderr,) * 2 if method == "wald" else self._profile_reach(z)
        return self._estimate - down, self._estimate + up

    def _profile_reach(self, z: float) -> Float[Array, "2 K-1 1+d"]:
        if self._covariance != "hessian":
            raise ValueError(
                'method="profile" trusts the likelihood, so it cannot honour robust or clustered errors. '
                'Use method="wald", or call infer without cov= and groups=.'
            )
        reach = np.zeros((2, *self._estimate.shape))
        with numerics(host=True):
            reach[..., self._profile.study.terms] = self._profile.reach(z).reshape(*reach.shape[:2], -1)
        if lost := np.isnan(reach).sum():
            message = f"{lost:,} ends of profile intervals were not found, and are NaN. Lower the level."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return reach

    def _interval_columns(self, low: Array, high: Array) -> dict[str, Array]:
        with np.errstate(over="ignore"):
            odds = {"odds_ratio": np.exp(self._estimate), "odds_low": np.exp(low), "odds_high": np.exp(high)}
        return {"low": low, "high": high, **odds}

    def _flat(self, columns: dict[str, Array]) -> dict[str, Array]:
        shape, terms = self._estimate.shape, self._profile.study.terms
        return {name: np.broadcast_to(column, shape)[:, terms].ravel() for name, column in columns.items()}

    def _heading(self) -> list[str]:
        schema, firth = self.fit._schema, self._profile.study.objective.jeffreys is not None
        model = describe_model(schema, self._estimate.shape[1] - 1)
        model += f", each against {schema.labels.values[0]!r}" * (len(self._estimate) > 1)
        return [
            f"{'Firth' if firth else 'Maximum-likelihood'} estimates: {model}",
            f"{self.nobs:,.10g} observations, {_COVARIANCES[self._covariance]} standard errors, "
            "95% Wald intervals",
            f"deviance {self.deviance:,.2f}, null deviance {self.null_deviance:,.2f}, "
            f"AIC {self.aic:,.2f}, BIC {self.bic:,.2f}",
        ]

    def _table(self) -> dict[str, Any]:
        names = np.array(term_names(self.fit._schema, self._estimate.shape[1] - 1), object)
        classes = {"class": self.fit.classes[1:, None]} if len(self._estimate) > 1 else {}
        tests = {"coef": self._estimate, "stderr": self._stderr, "z": self._z, "pvalue": _two_sided(self._z)}
        intervals = self._interval_columns(*self._interval(0.95, "wald"))
        return self._flat({"term": names, **classes, **tests, **intervals})


def _two_sided(z: Array) -> Array:
    return 2 * scipy.special.ndtr(-abs(z))
