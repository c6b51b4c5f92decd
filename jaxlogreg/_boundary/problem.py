"""The data and the model keywords of one call, checked and encoded: one value that every verb starts from."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from jax.dtypes import canonicalize_dtype
from jaxtyping import Float

from jaxlogreg._arrays import Array, is_traced, namespace
from jaxlogreg._boundary.checks import as_flag, as_floats, as_optional_flag, broadcast_shapes, unkeyed
from jaxlogreg._boundary.classes import Labels, TracedLabels
from jaxlogreg._boundary.columns import Columns, matched_by_name, require_aligned
from jaxlogreg._boundary.features import as_jax_matrix, is_jax_matrix, read_features
from jaxlogreg._boundary.labels import read_labels
from jaxlogreg._boundary.pieces import Table, read_chunks
from jaxlogreg._boundary.schema import Schema, read_offset, read_weight
from jaxlogreg._design.chunks import Chunks
from jaxlogreg._design.matrix import Matrix
from jaxlogreg._model.closures import closes_over_tracers
from jaxlogreg._model.likelihood import RowLoss, likelihood_for
from jaxlogreg._model.model import Model, Penalty

# How far from a whole number of successes the rounding of a printed proportion may leave it.
_ROUNDING = 0.1


class ModelKeywords(TypedDict, total=False):
    """The model keywords but for the strengths, which each verb reads in its own way."""

    sample_weight: Any
    class_weight: str | Mapping[Any, float] | None
    offset: Any
    penalty_weight: Any
    fit_intercept: bool
    standardize: bool
    classes: Any
    row_loss: RowLoss | None
    penalty: Penalty | None


@dataclasses.dataclass(frozen=True)
class Problem:
    """Arrays are NumPy wherever they are concrete, except that X is a JAX matrix in a JAX call."""

    X: Matrix
    y: Float[Array, "*#lanes n"]
    # Frequencies as the caller gave them, with no class weights.
    weight: Float[Array, "*#lanes n"]
    offset: Float[Array, "C n"] | None
    penalty_weight: Float[Array, " d"]
    # None, "balanced", or one weight for each class.
    class_weight: Any
    standardize: bool
    model: Model
    schema: Schema
    host: bool

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float64) if self.host else self.X.dtype

    @property
    def lane_shape(self) -> tuple[int, ...]:
        return broadcast_shapes(
            {"y's leading axes": self.y.shape[:-1], "sample_weight's": self.weight.shape[:-1]}
        )

    @property
    def sample_size(self) -> Array:
        """The sum of one model's weights, which balancing the classes leaves as it is."""
        if self.class_weight is None or isinstance(self.class_weight, str):
            return self.weight.sum()
        return (self.weight * self.model.likelihood.by_class(self.class_weight, self.y)).sum()

    @property
    def counts_trials(self) -> bool:
        """Whether this is a table of counts: there are proportions, and each makes a whole number of
        successes, and of failures, of its row's weight. Labels and weights must be concrete."""
        y, weight = np.broadcast_arrays(self.y, self.weight)
        mixed = (y != y.round()) & (weight > 0)
        trials, successes = weight[mixed], y[mixed] * weight[mixed]
        whole = successes.round()
        return bool(
            mixed.any() and ((abs(successes - whole) < _ROUNDING) & (whole > 0) & (whole < trials)).all()
        )

    def replace(self, **changes: Any) -> "Problem":
        return dataclasses.replace(self, **changes)


def read_problem(X: Any, y: Any, keywords: Mapping[str, Any], others: Any = ()) -> Problem:
    """Read the model keywords in `keywords`. `others` are further arguments, which may make this a JAX
    call."""
    get = keywords.get
    class_weight = get("class_weight")
    numbers = [get("sample_weight"), get("offset"), unkeyed(get("penalty_weight")), others]
    host = not is_jax_matrix(X) and not is_traced(X, y, numbers, unkeyed(class_weight))
    if isinstance(X, Chunks):
        X, columns, y, weight, categories = _read_pieces(X, y, keywords, host)
    else:
        require_aligned(X=X, y=y, sample_weight=get("sample_weight"), offset=get("offset"))
        (X, columns), weight, categories = read_features(X), get("sample_weight"), None
    n, d = X.shape
    if n == 0:
        raise ValueError("X has no rows; a fit needs at least one of each class.")
    codes, labels = read_labels(y, n, get("classes"), categories)
    likelihood = likelihood_for(len(labels), read_function("row_loss", get("row_loss")))
    weight, offset = read_weight(weight, n), read_offset(get("offset"), n, likelihood)
    fit_intercept = as_flag("fit_intercept", get("fit_intercept", True))
    model = Model(likelihood, read_function("penalty", get("penalty")), fit_intercept)
    host = host and not closes_over_tracers(model, d)
    return Problem(
        X if host else as_jax_matrix(X, jax_dtype(X, numbers)),
        codes,
        weight,
        offset,
        read_penalty_weight(get("penalty_weight"), d, columns),
        _read_class_weight(class_weight, labels),
        as_flag("standardize", get("standardize", False)),
        model,
        Schema(labels, columns, offset is not None),
        host,
    )


def _read_pieces(chunks: Chunks, y: Any, keywords: Mapping[str, Any], host: bool) -> Table:
    if not host:
        raise ValueError("X is a Chunks, which is read on the host. Call this outside jit, vmap and grad.")
    if y is not None:
        raise ValueError("X is a Chunks, whose pieces hold the labels. Leave y out.")
    weight = keywords.get("sample_weight")
    table = read_chunks(chunks, as_optional_flag("progress", keywords.get("progress")))
    if weight is not None and table.weight is not None:
        raise ValueError("sample_weight is given both as a keyword and in the pieces of X. Give it once.")
    return table if weight is None else table._replace(weight=weight)


def jax_dtype(X: Matrix, others: Any) -> np.dtype:
    """JAX's promotion of X and the other JAX arrays, as a float of at least 32 bits."""
    arrays = [leaf for leaf in jax.tree.leaves(others) if isinstance(leaf, jax.Array)]
    with jax.numpy_dtype_promotion("standard"):
        return jnp.promote_types(jnp.result_type(canonicalize_dtype(X.dtype), float, *arrays), np.float32)


def read_function(name: str, function: Any) -> Any:
    if function is not None and not callable(function):
        remedy = (
            "For a lasso or ridge penalty, pass l1= or l2=." if name == "penalty" else "Pass one, or None."
        )
        raise ValueError(f"{name} is {function!r}, but it must be a JAX function. {remedy}")
    return function


def read_penalty_weight(weight: Any, d: int, columns: Columns | None = None) -> Array:
    if weight is None:
        return np.ones(d)
    weight = as_floats(
        "penalty_weight", matched_by_name("penalty_weight", weight, columns), non_negative=True
    )
    if weight.shape not in ((), (d,)):
        raise ValueError(
            f"penalty_weight has shape {weight.shape}; it needs ({d},), one for each coefficient."
        )
    return namespace(weight).broadcast_to(weight, (d,))


def _read_class_weight(class_weight: Any, labels: Labels | TracedLabels) -> Any:
    if class_weight is None or (isinstance(class_weight, str) and class_weight == "balanced"):
        return class_weight
    if isinstance(class_weight, str) or not hasattr(class_weight, "items"):
        raise ValueError(
            f'class_weight is {class_weight!r}; pass "balanced" or a mapping from label to weight.'
        )
    weights = {
        label: as_floats(f"class_weight[{label!r}]", weight, non_negative=True)
        for label, weight in class_weight.items()
    }
    for label in weights.keys() - set(labels.values):
        remedy = "; y is traced, so name any others in classes=" if isinstance(labels, TracedLabels) else ""
        raise ValueError(
            f"class_weight has the label {label!r}; use only the classes {labels.values}{remedy}."
        )
    for label in (label for label, weight in weights.items() if weight.shape):
        raise ValueError(f"class_weight[{label!r}] is an array; give each class one number.")
    return namespace(*weights.values()).asarray([weights.get(label, 1.0) for label in labels.values])
