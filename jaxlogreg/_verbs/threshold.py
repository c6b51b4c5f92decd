"""`choose_threshold`: every rule that a threshold can make, scored after one sort."""

from typing import Any, NamedTuple

import numpy as np

from jaxlogreg._arrays import Array
from jaxlogreg._boundary.checks import as_floats, refuse_traced
from jaxlogreg._boundary.columns import require_aligned
from jaxlogreg._boundary.labels import read_labels
from jaxlogreg._boundary.probabilities import read_probability
from jaxlogreg._boundary.schema import read_weight


class _Counts(NamedTuple):
    """The weight of each class that each rule calls positive, from the rule that calls none to all."""

    true: Array
    false: Array

    def saving(self, false_positive: float, false_negative: float) -> Array:
        return false_negative * self.true - false_positive * self.false


_METRICS = {
    "f1": lambda counts: counts.true / (counts.true + counts.false + counts.true[-1]),
    "accuracy": lambda counts: counts.saving(1, 1),
    "balanced_accuracy": lambda counts: counts.saving(counts.true[-1], counts.false[-1]),
}


def choose_threshold(
    y: Any,
    probability: Any,
    metric: str | None = None,
    *,
    costs: Any = None,
    sample_weight: Any = None,
    classes: Any = None,
) -> float:
    """The threshold at which `predict(X, threshold=...)` does best on these rows.

    It lies midway between two neighbouring probabilities, so rounding cannot move a row across it. Of
    equally good thresholds, it is the highest.

    Parameters
    ----------
    y : array of shape (n,)
        Labels of two classes, or proportions.
    probability : array of shape (n,) or (n, 2)
        That of `classes[1]`, or all of `predict_proba`. Use held-out rows, as in `cv.proba`. Rows of NaN,
        which were never held out, do not count.
    metric : "f1", "accuracy" or "balanced_accuracy"
        "f1" unless `costs` is given.
    costs : (false_positive, false_negative), optional
        Minimize the total cost of the errors instead.
    sample_weight, classes
        As for `fit`.
    """
    refuse_traced("choose_threshold", y, probability, costs, sample_weight)
    require_aligned(y=y, probability=probability, sample_weight=sample_weight)
    merit = _read_goal(metric, costs)
    probability, share, weight = _read_rows(y, probability, sample_weight, classes)
    order = np.argsort(probability)[::-1]
    probability, share, weight = probability[order], share[order], weight[order]
    # A rule takes a whole run of ties or none of it.
    ends = np.flatnonzero(np.append(probability[1:] != probability[:-1], True))
    counts = _Counts(*(np.append(0, np.cumsum(weight * part)[ends]) for part in (share, 1 - share)))
    if costs is None and metric != "accuracy" and not (counts.true[-1] and counts.false[-1]):
        raise ValueError("y needs rows of both classes, with positive weight, to choose by this metric.")
    best, levels = int(np.argmax(merit(counts))), probability[ends]
    if best == len(levels):
        return float(levels[-1] / 2)
    highest_negative, one = levels[best], levels.dtype.type(1)
    middle = (highest_negative + (levels[best - 1] if best else one)) / 2
    return float(max(middle, np.nextafter(highest_negative, one + one)))


def _read_goal(metric: Any, costs: Any) -> Any:
    if costs is None:
        metric = "f1" if metric is None else metric
        if not isinstance(metric, str) or metric not in _METRICS:
            raise ValueError(f"metric is {metric!r}; pass one of {', '.join(_METRICS)}, or costs=.")
        return _METRICS[metric]
    if metric is not None:
        raise ValueError("metric and costs are both given, and each chooses its own threshold. Pass one.")
    costs = as_floats("costs", costs, non_negative=True)
    if costs.shape != (2,) or not costs.any():
        raise ValueError(f"costs is {costs.tolist()}; pass (false_positive, false_negative), not both 0.")
    return lambda counts: counts.saving(*costs)


def _read_rows(y: Any, probability: Any, sample_weight: Any, classes: Any) -> tuple[Array, Array, Array]:
    """The probability and the share of `classes[1]`, and the weight, of the rows that count."""
    columns, counts = read_probability(probability)
    n = len(columns)
    if columns.shape[1] > 2:
        raise ValueError(
            f"probability has shape {columns.shape}; it needs (n,) or (n, 2), from one model of two classes."
        )
    for name, values in (("y", y), ("sample_weight", sample_weight)):
        if np.shape(values) not in ((), (n,), (n, 1)):
            raise ValueError(
                f"{name} has shape {np.shape(values)}; give one value for each of {n:,} probabilities."
            )
    (share, labels), weight = read_labels(y, n, classes), read_weight(sample_weight, n)
    if len(labels) > 2:
        raise ValueError(
            f"A threshold needs two classes, and y has {len(labels):,}. Pass y == label for one."
        )
    counts &= weight > 0
    if not counts.any():
        raise ValueError("sample_weight is 0 in every row that has a probability. Give some of them weight.")
    return columns[counts, -1], share[counts], weight[counts]
