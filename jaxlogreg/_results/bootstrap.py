"""The result of `bootstrap`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlogreg._arrays import Array, namespace
from jaxlogreg._boundary.checks import as_level
from jaxlogreg._model.params import Params
from jaxlogreg._results.display import Tabular
from jaxlogreg._results.fit import Fit
from jaxlogreg._results.tables import describe_model, describe_statuses, long_table


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Tabular):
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
        # Where fewer than two replicates converged there is no spread to report.
        converged = self.fits.converged
        enough = converged.sum(0) > 1

        def summary(draws: Array) -> Array:
            xp, axes = namespace(draws), (..., *[None] * (draws.ndim - converged.ndim))
            kept = xp.where(enough[axes], xp.where(converged[axes], draws, np.nan), 0)
            return xp.where(enough[axes], statistic(kept), np.nan)[()]

        return jax.tree.map(summary, self.fits.params)

    def _heading(self) -> list[str]:
        model = describe_model(self.fit._schema, self.fit.penalty_weight.shape[-1])
        replicates = f"{len(self.fits):,} replicates, 95% percentile intervals"
        return [f"Bootstrap: {model}", f"{replicates}; {describe_statuses(self.fits.status)}"]

    def _table(self) -> dict[str, Any]:
        low, high = self.interval()
        return long_table(self.fit._schema, coef=self.fit.params, stderr=self.stderr, low=low, high=high)
