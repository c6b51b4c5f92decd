"""The result of `cross_validate`."""

import dataclasses
from typing import Any

from jaxtyping import Float

from jaxlogreg._arrays import Array
from jaxlogreg._results.fit import Fit


@dataclasses.dataclass(frozen=True, eq=False)
class CrossValidation:
    """Held-out scores of a batch of strengths, and the fits that they choose.

    Attributes
    ----------
    scores : array of shape (folds, *batch)
        NaN where a fold's fit failed.
    mean_score, stderr : arrays of shape batch
        The mean over the folds, and its standard error.
    path : Fit
        Every member of the batch, fitted on all rows.
    best, one_se : Fit
        For each target, the member with the best mean score, and the most penalized one within one
        standard error of it.
    proba : array of shape (*targets, n, K)
        Out-of-fold probabilities at `best`; NaN for a row that is never held out.
    scoring : str or function
    """

    scores: Float[Array, "folds *batch"]
    mean_score: Float[Array, "*batch"]
    stderr: Float[Array, "*batch"]
    path: Fit
    best: Fit
    one_se: Fit
    proba: Float[Array, "*targets n K"]
    scoring: Any
