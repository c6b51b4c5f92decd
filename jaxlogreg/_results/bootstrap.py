"""The result of `bootstrap`."""

import dataclasses
from collections.abc import Callable

import jax

from jaxlogreg._arrays import Array, namespace
from jaxlogreg._boundary.checks import as_level
from jaxlogreg._model.params import Params
from jaxlogreg._results.fit import Fit


@dataclasses.dataclass(frozen=True, eq=False)
class Bootstrap:
    """Fits on resampled rows. Replicates that did not converge are left out of `stderr` and `interval`.

    Attributes
    ----------
    fit : Fit
        The fit on the rows as given.
    fits : Fit
        The replicates, on the first axis.
    """

    fit: Fit
    fits: Fit

    @property
    def stderr(self) -> Params:
        """The standard deviation of the replicates."""
        return self._over_replicates(lambda draws: namespace(draws).nanstd(draws, axis=0, ddof=1))

    def interval(self, level: float = 0.95) -> tuple[Params, Params]:
        """The low and high ends of the percentile interval."""
        tail = (1 - as_level(level)) / 2
        return self._quantile(tail), self._quantile(1 - tail)

    def _quantile(self, share: float) -> Params:
        return self._over_replicates(lambda draws: namespace(draws).nanquantile(draws, share, axis=0))

    def _over_replicates(self, statistic: Callable[[Array], Array]) -> Params:
        converged = self.fits.converged

        def summary(draws: Array) -> Array:
            kept = converged.reshape(converged.shape + (1,) * (draws.ndim - converged.ndim))
            return statistic(namespace(draws).where(kept, draws, float("nan")))

        return jax.tree.map(summary, self.fits.params)
