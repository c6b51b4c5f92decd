"""A fitted model, or a batch of them."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxlogreg._arrays import Array, is_traced, namespace, numerics
from jaxlogreg._boundary.checks import as_floats, broadcast_shapes, require
from jaxlogreg._boundary.columns import require_aligned
from jaxlogreg._boundary.fusing import jit_for_jax
from jaxlogreg._boundary.labels import label_array
from jaxlogreg._boundary.schema import Schema, read_weight
from jaxlogreg._extras import import_extra
from jaxlogreg._model.params import Params
from jaxlogreg._results.display import counted
from jaxlogreg._results.fitted import Fitted
from jaxlogreg._results.history import History
from jaxlogreg._results.prediction import predicted_logits, proba_of
from jaxlogreg._results.scores import checked_score
from jaxlogreg._results.tables import (
    describe_model,
    describe_statuses,
    member_columns,
    params_columns,
    status_names,
    term_names,
    wide_names,
    with_intercept,
)
from jaxlogreg._task import Status

# The threshold at which no row is positive, even one whose probability rounds to 1 in float32.
_ABOVE_ONE = float(np.nextafter(np.float32(1), np.float32(2)))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fit(Fitted):
    """A fitted model, as a pytree. In a batch, every array and prediction leads with the batch's axes.

    Attributes
    ----------
    params : Params
        On the caller's scale. With two classes, they are the log-odds of `classes[1]`.
    objective : array of shape batch
    l1, l2 : arrays of shape batch
    penalty_weight : array of shape (*batch, d)
    status : array of shape batch, of `Status` integers
    steps : array of shape batch
    history : History or None
    """

    params: Params
    objective: Float[Array, "*batch"]
    l1: Float[Array, "*batch"]
    l2: Float[Array, "*batch"]
    penalty_weight: Float[Array, "*batch d"]
    status: Int[Array, "*batch"]
    steps: Int[Array, "*batch"]
    history: History | None
    _schema: Schema

    @property
    def coef(self) -> Array:
        """`(*batch, d)` for two classes, `(*batch, d, K)` for more."""
        return self.params.coef

    @property
    def intercept(self) -> Array:
        """`(*batch,)` for two classes, `(*batch, K)` for more."""
        return self.params.intercept

    @property
    def converged(self) -> Bool[Array, "*batch"]:
        """Whether the objective is within `tol` of its minimum."""
        return self.status == Status.CONVERGED.value

    @property
    def shape(self) -> tuple[int, ...]:
        """The axes of the batch; `()` for a single fit."""
        return np.shape(self.status)

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A single fit has no length; only a batch, as from sweep, has.")
        return self.shape[0]

    def __iter__(self) -> Iterator["Fit"]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> "Fit":
        """Members of a batch, by any NumPy index on the batch's axes."""
        if not self.shape:
            raise IndexError("A single fit cannot be indexed; only a batch, as from sweep, can.")
        members: Array = np.arange(math.prod(self.shape)).reshape(self.shape)
        # NumPy checks the bounds, which JAX would clamp.
        return self._take(jax.numpy.asarray(members)[index] if is_traced(index) else members[index])

    @jit_for_jax()
    def _take(self, members: Array) -> "Fit":
        """Members by their places in the flattened batch."""
        size, axes = math.prod(self.shape), len(self.shape)
        return jax.tree.map(lambda leaf: leaf.reshape(size, *leaf.shape[axes:]).take(members, 0), self)

    def decision_function(self, X: Any, *, offset: Any = None) -> Array:
        """The logits: `(n,)` for two classes, `(n, K)` for more."""
        return predicted_logits(self._schema, self.params, X, offset, by_class=False)

    def _logits_by_class(self, X: Any, offset: Any) -> Array:
        return predicted_logits(self._schema, self.params, X, offset, by_class=True)

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Float[Array, "*batch n K"]:
        """The logarithm of each class's probability, finite at any logit."""
        return proba_of(self._schema.likelihood, self._logits_by_class(X, offset), log=True)

    def predict_proba(self, X: Any, *, offset: Any = None) -> Float[Array, "*batch n K"]:
        """Each class's probability, in the order of `classes`."""
        return proba_of(self._schema.likelihood, self._logits_by_class(X, offset))

    def predict(self, X: Any, threshold: Any = None, *, offset: Any = None) -> Array:
        """The caller's labels: the most probable, or `classes[1]` where its probability is at least
        `threshold`."""
        schema = self._schema
        if threshold is None:
            return schema.labels.decode(
                schema.likelihood.most_probable(self.decision_function(X, offset=offset))
            )
        if len(schema.labels) > 2:
            raise ValueError(
                f"threshold needs two classes, and this model has {len(schema.labels)}. Leave it out."
            )
        threshold = as_floats("threshold", threshold)
        require(
            "threshold", threshold, (threshold >= 0) & (threshold <= _ABOVE_ONE), "it must be a probability"
        )
        broadcast_shapes({"threshold": threshold.shape, "the batch": self.shape})
        with numerics(host=False):
            positive = self.predict_proba(X, offset=offset)[..., 1] >= threshold[..., None]
        return schema.labels.decode(positive.astype("int32"))

    def score(
        self, X: Any, y: Any, scoring: Any = "log_loss", sample_weight: Any = None, *, offset: Any = None
    ) -> Float[Array, "*batch"]:
        """The weighted `"log_loss"`, `"brier"`, `"accuracy"` or `"auc"`, or `scoring(y, proba, weight)`.

        A function gets `y` as the numbers of the columns of `proba`, or as proportions.
        """
        require_aligned(X=X, y=y, sample_weight=sample_weight, offset=offset)
        schema, logits = self._schema, self._logits_by_class(X, offset)
        n = logits.shape[len(self.shape)]
        if n == 0:
            raise ValueError("X has no rows, so there is nothing to score.")
        codes, weight = schema.labels.encode(label_array(y, n)), read_weight(sample_weight, n)
        broadcast_shapes(
            {
                "the batch": self.shape,
                "y's leading axes": codes.shape[:-1],
                "sample_weight's": weight.shape[:-1],
            }
        )
        return checked_score(scoring, schema.likelihood, logits, codes, weight)

    def to_frame(self) -> Any:
        """A pandas data frame: a row for each term, or in a batch a row for each member, which ends with
        its `intercept` and a column `coef[name]` for each feature."""
        frame = super().to_frame()
        if not self.shape:
            return frame
        pandas, values = import_extra("pandas", "pandas"), with_intercept(self._schema, self.params)
        names = wide_names(self._schema, self.penalty_weight.shape[-1])
        return frame.join(pandas.DataFrame(values.reshape(len(frame), len(names)), columns=names))

    def _heading(self) -> list[str]:
        model = describe_model(self._schema, self.penalty_weight.shape[-1])
        if self.shape:
            return [f"Batch of fits, shape {self.shape}: {model}", describe_statuses(self.status)]
        ending = f"{status_names(self.status)[0]} after {counted(int(self.steps), 'step')}"
        zeros = np.size(self.coef) - np.count_nonzero(self.coef)
        sparsity = f"; {zeros:,} of {np.size(self.coef):,} coefficients are zero" if self.l1 else ""
        strengths = f"l1 = {float(self.l1):.4g}, l2 = {float(self.l2):.4g}"
        return [f"Fit: {model}", f"{strengths}, objective {float(self.objective):.6g}, {ending}{sparsity}"]

    def _table(self) -> dict[str, Any]:
        if not self.shape:
            terms = term_names(self._schema, self.penalty_weight.shape[-1])
            return {"term": terms, **params_columns(self._schema, self.params)}
        return self._members()

    def _members(self) -> dict[str, Any]:
        used = (np.asarray(self.coef) != 0).sum(tuple(range(len(self.shape), self.coef.ndim)))
        return member_columns(
            self.shape, l1=self.l1, l2=self.l2, objective=self.objective, nonzero=used, steps=self.steps
        ) | {"status": status_names(self.status)}

    def _is_concrete(self) -> bool:
        # The gradient with respect to a fit is a fit too, whose statuses are not integers.
        return super()._is_concrete() and self.status.dtype.kind == "i"


def join_fits(fits: list[Fit], axis: int) -> Fit:
    """Batches as one, along an axis of the batch counted from its first."""
    return jax.tree.map(lambda *leaves: namespace(*leaves).concatenate(leaves, axis), *fits)
