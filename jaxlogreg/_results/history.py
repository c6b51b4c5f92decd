"""The course of a fit, step by step."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxlogreg._arrays import Array
from jaxlogreg._model.params import Params
from jaxlogreg._results.display import Tabular, counted
from jaxlogreg._results.tables import member_labels


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class History(Tabular):
    """One row for the start and one after each step. In a batch or a JAX call, unused rows are NaN.

    Attributes
    ----------
    objective, grad_norm : arrays of shape (*batch, steps)
    params : Params
        Each array leads with `(*batch, steps)`.
    passes : array of shape (*batch, steps)
        The passes over X spent by then.
    """

    objective: Float[Array, "*batch steps"]
    grad_norm: Float[Array, "*batch steps"]
    params: Params
    passes: Float[Array, "*batch steps"]

    def _heading(self) -> list[str]:
        used = ~np.isnan(np.asarray(self.passes))
        steps = counted(max(int(used.sum(-1).max()) - 1, 0), "step")
        return [
            f"History of {counted(used[..., 0].size, 'fit')}: up to {steps}"
            if used.ndim > 1
            else f"History: {steps}"
        ]

    def _table(self) -> dict[str, Any]:
        used = ~np.isnan(np.asarray(self.passes))
        member, step = np.nonzero(used.reshape(-1, used.shape[-1]))
        labels = {"member": member_labels(used.shape[:-1])[member]} if used.ndim > 1 else {}
        values = {
            name: np.asarray(getattr(self, name))[used] for name in ("passes", "objective", "grad_norm")
        }
        return {**labels, "step": step, **values}
