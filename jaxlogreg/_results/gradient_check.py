"""The result of `check_gradients`."""

import dataclasses
import textwrap
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxlogreg._results.display import Tabular


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class GradientCheck(Tabular):
    """How several ways of computing a gradient and a Hessian compare. It is true if it is `ok`.

    Attributes
    ----------
    ok : bool
        Whether every error is within its tolerance, and the Taylor remainders fall as they should.
    diagnosis : str
        A sentence that names the likely mistake, or else the coordinates that differ.
    errors, tolerances : dicts of floats
        For each comparison with reverse mode, the largest relative error and the most that is allowed.
    steps : array of shape (steps,)
        The lengths of the steps in the Taylor test.
    remainders : dict of arrays of shape (steps,)
        What is left of the loss's change after the "gradient" term, and after the "hessian" term.
    orders : dict of floats
        The power of the step with which each falls: 2 and 3 if all is well, NaN if rounding hides it.
    """

    ok: bool
    diagnosis: str
    errors: dict[str, float]
    tolerances: dict[str, float]
    steps: Float[np.ndarray, " steps"]
    remainders: dict[str, Float[np.ndarray, " steps"]]
    orders: dict[str, float]

    @property
    def error(self) -> float:
        """The largest of `errors`."""
        return float(np.max(list(self.errors.values())))

    def __bool__(self) -> bool:
        return self.ok

    def _heading(self) -> list[str]:
        orders = ", ".join(
            f"{'lost in rounding' if np.isnan(order) else f'{order:.1f}'} after the {name}"
            for name, order in self.orders.items()
        )
        verdict = f"Gradient check: {'passed' if self.ok else 'FAILED'}"
        return [verdict, *textwrap.wrap(self.diagnosis, 110), f"Order of the Taylor remainder: {orders}"]

    def _table(self) -> dict[str, Any]:
        errors, tolerances = (np.array(list(column.values())) for column in (self.errors, self.tolerances))
        return {
            "check": list(self.errors),
            "error": errors,
            "tolerance": tolerances,
            "ok": errors <= tolerances,
        }
