"""The result of `cross_validate`."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxlogreg._arrays import Array
from jaxlogreg._results.display import Tabular, counted
from jaxlogreg._results.fit import Fit
from jaxlogreg._results.tables import describe_model


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(Tabular):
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
    # Under "best" and "one_se", the places of those fits in the flattened `path`.
    _places: dict[str, np.ndarray]

    @property
    def _scoring_name(self) -> str:
        return self.scoring if isinstance(self.scoring, str) else getattr(self.scoring, "__name__", "score")

    def _heading(self) -> list[str]:
        model = describe_model(self.path._schema, self.path.penalty_weight.shape[-1])
        sizes = f"{counted(len(self.scores), 'fold')}, {counted(np.size(self.mean_score), 'fit')} in each"
        lines = [f"Cross-validation: {model}", f"{sizes}, scored by {self._scoring_name}"]
        if self.best.shape:
            return [*lines, f"best and one_se have shape {self.best.shape}, one fit for each target"]
        for name, at in self._places.items():
            fit = getattr(self, name)
            score = f"{np.ravel(self.mean_score)[at]:.4g} (standard error {np.ravel(self.stderr)[at]:.2g})"
            lines.append(f"{name}: l1 = {float(fit.l1):.4g}, l2 = {float(fit.l2):.4g}, score {score}")
        return lines

    def _table(self) -> dict[str, Any]:
        members = self.path._members()
        best, one_se = (np.isin(np.arange(np.size(self.mean_score)), at) for at in self._places.values())
        return {
            **{name: members[name] for name in ("member", "l1", "l2", "nonzero")},
            "mean_score": np.ravel(self.mean_score),
            "stderr": np.ravel(self.stderr),
            "choice": np.array(["", "best", "one_se", "best, one_se"])[best + 2 * one_se],
        }

    def _notable_rows(self) -> list[int]:
        return np.unique(list(self._places.values())).tolist()
