"""What a model remembers of the caller's data, in order to read more of it."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxlogreg._arrays import Array, namespace
from jaxlogreg._boundary.checks import as_floats, per_row, require
from jaxlogreg._boundary.classes import Labels, TracedLabels
from jaxlogreg._boundary.columns import Columns
from jaxlogreg._model.likelihood import Likelihood, likelihood_for


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Schema:
    """Part of a result's pytree. It has no leaves unless `y` was traced."""

    labels: Labels | TracedLabels
    # None unless X was a data frame.
    columns: Columns | None = dataclasses.field(default=None, metadata={"static": True})
    has_offset: bool = dataclasses.field(default=False, metadata={"static": True})

    @property
    def likelihood(self) -> Likelihood:
        return likelihood_for(len(self.labels))

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return None if self.columns is None else self.columns.feature_names


def read_offset(offset: Any, n: int, likelihood: Likelihood) -> Array | None:
    """The offset as `(C, n)`."""
    if offset is None:
        return None
    offset, shape = as_floats("offset", offset), (n, *likelihood.class_shape)
    if offset.ndim and not likelihood.class_shape:
        offset = per_row("offset", offset, n)
    if offset.shape not in ((), shape):
        raise ValueError(f"offset has shape {offset.shape}; it needs {shape}, one value for each logit.")
    return likelihood.from_caller(namespace(offset).broadcast_to(offset, shape))


def read_weight(weight: Any, n: int) -> Array:
    """Sample weights as `(*batch, n)`; ones by default."""
    if weight is None:
        return np.broadcast_to(1.0, n)
    weight = as_floats("sample_weight", weight, non_negative=True)
    weight = per_row("sample_weight", weight, n) if weight.ndim else namespace(weight).full(n, weight)
    total = weight.sum(-1)
    require("the sum of sample_weight", total, total > 0, "some row needs a positive weight")
    return weight
