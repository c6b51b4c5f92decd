"""Normal priors on the coefficients and on the logit at the mean row, as part of the objective."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxlogreg._arrays import Array, pad_to
from jaxlogreg._inference.adjusted import Springs
from jaxlogreg._inference.study import Quadratic, Study, class_directions
from jaxlogreg._model.evidence import log_evidence


class Prior(NamedTuple):
    """Standard deviations on the caller's scale; inf is flat."""

    scale: Float[Array, " d"]
    logit_scale: float
    mean_row: Float[Array, " d"]

    def _precision(self, study: Study) -> Float[Array, " 1+d"]:
        """Of the logit at the mean row, and of each coefficient in the solvers' coordinates."""
        with np.errstate(over="ignore", divide="ignore"):
            return np.minimum(np.append(self.logit_scale, self.scale * study.basis.scale) ** -2.0, 1e100)

    def added_to(self, study: Study) -> Study:
        basis, likelihood, precision = study.basis, study.objective.model.likelihood, self._precision(study)
        ridge = study.ridge.copy()
        ridge[1 : len(precision)] = precision[1:] / (2 * study.size)
        row = pad_to(np.append(1, (self.mean_row - basis.centre) / basis.scale), len(ridge))
        # What all classes have in common moves no probability, so only the rest is modelled.
        classes = class_directions(likelihood)
        centring = np.linalg.pinv(classes) @ classes
        directions = centring[..., None] * row * np.sqrt(basis.ones * precision[0] / study.size)
        springs = Springs(directions[None], np.zeros((1, len(directions))))
        return study._replace(objective=study.objective.replace(springs=springs), ridge=ridge)

    def log_evidence(self, study: Study, mode: Quadratic) -> float | None:
        """Laplace's approximation. A flat prior has no scale, and so gives no evidence."""
        if np.isinf(np.append(self.logit_scale, self.scale)[study.terms]).any():
            return None
        precision = np.tile(self._precision(study)[study.terms], len(mode.root) // len(study.terms))
        return float(log_evidence(study.size * mode.value, mode.log_det, precision))
