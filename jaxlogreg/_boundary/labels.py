"""Reading `y`, `classes` and `groups`."""

import numbers
from typing import Any

import numpy as np

from jaxlogreg._arrays import Array, is_traced
from jaxlogreg._boundary.checks import as_array, per_row, require
from jaxlogreg._boundary.classes import ZERO_AND_ONE, Labels, TracedLabels, are_proportions
from jaxlogreg._boundary.features import is_frame

# Labels look like a continuous target when there are more classes than this, with under two rows each.
_SUSPICIOUS_CLASSES = 50


def label_array(y: Any, n: int) -> Array:
    """`y` as an array `(*batch, n)` of numbers or of text, with nothing missing."""
    if y is None:
        raise ValueError("y is missing: pass one label for each row of X.")
    array = per_row("y", _objects_kept("y", y), n)
    if array.dtype == object and any(map(_is_interval, array.flat[:1])):
        array = np.frompyfunc(_as_label, 1, 1)(array)
    return _plain("y", array)


def _is_interval(label: Any) -> bool:
    return hasattr(label, "closed")


def _as_label(category: Any) -> Any:
    """An interval, as from `pandas.cut`, goes by its text."""
    return str(category) if _is_interval(category) else category


def categories_of(y: Any) -> list | None:
    """The categories, in order, of a categorical series or of a frame that holds only one."""
    dtypes = list(y.dtypes) if is_frame(y) and hasattr(y, "dtypes") else [getattr(y, "dtype", None)]
    categories = getattr(dtypes[0], "categories", None) if len(dtypes) == 1 else None
    if categories is None or not hasattr(categories, "to_list"):
        return None
    return [_as_label(category) for category in categories.to_list()]


def read_labels(
    y: Any, n: int, classes: Any, categories: list | None = None
) -> tuple[Array, Labels | TracedLabels]:
    """The codes of `y`, and its classes: `classes` if given, else those that occur, in the order of
    `categories` or of `y`'s own."""
    array, categories = label_array(y, n), categories or categories_of(y)
    labels: Labels | TracedLabels
    if classes is not None:
        labels = _given_classes(classes)
    elif is_traced(array):
        labels = TracedLabels.of(array)
    elif categories is None and are_proportions(array):
        labels = ZERO_AND_ONE
    else:
        labels = _occurring_classes(array, categories)
    return labels.encode(array), labels


def _objects_kept(name: str, values: Any) -> Array:
    array = as_array(name, values)
    # NumPy would turn a NaN or a number in a list of strings into text.
    return np.array(values, object) if array.dtype.kind == "U" and isinstance(values, list | tuple) else array


def _plain(name: str, array: Array) -> Array:
    if is_traced(array):
        return array
    if array.dtype.kind in "OT":
        array = array.astype(object, copy=False)
        types = set(map(type, array.flat))
        if not all(issubclass(kind, str) for kind in types):
            family = str if any(issubclass(kind, str) for kind in types) else (numbers.Real, np.bool_)
            alike = np.vectorize(lambda label: isinstance(label, family), otypes=[bool])(array)
            require(name, array, alike, "labels must be all text or all numbers, with none missing")
            array = np.array(array.tolist())
    if array.dtype.kind == "f":
        require(name, array, np.isfinite(array), "drop the rows whose label is missing")
    elif array.dtype.kind not in "biuOUS":
        raise ValueError(f"{name} has dtype {array.dtype}; labels must be text, numbers or booleans.")
    return array


def _given_classes(classes: Any) -> Labels:
    if is_traced(classes):
        raise ValueError("classes is traced; it fixes shapes, so pass it as a list or a NumPy array.")
    array = _plain("classes", _objects_kept("classes", classes))
    if array.ndim != 1 or len(array) < 2 or len(set(array.tolist())) < len(array):
        raise ValueError(f"classes is {classes!r}; it must list at least two labels, each once.")
    return Labels.of(array)


def distinct_labels(y: np.ndarray) -> np.ndarray:
    """`np.unique`, with no sort or hash of every row in the usual case of two classes."""
    y = y.ravel()
    differs = y != y[0]
    pair = y[[0, differs.argmax()]]
    if (differs == (y == pair[1])).all():
        return np.sort(pair)
    return np.array(sorted(set(y)), object) if y.dtype == object else np.unique(y)


def _occurring_classes(y: np.ndarray, categories: list | None) -> Labels:
    if not y.size:
        raise ValueError(f"y has shape {y.shape}, with no labels. Give at least one target.")
    classes = distinct_labels(y)
    if categories is not None:
        rank = {label: position for position, label in enumerate(categories)}
        classes = classes[np.argsort([rank[label] for label in classes.tolist()])]
    elif y.dtype.kind == "f" and (classes % 1).any():
        rule = "y must hold labels, or proportions between 0 and 1, not a continuous target"
        require("y", y, y == y.round(), rule)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.item(0)!r}; a fit needs rows of at least two.")
    if len(classes) > max(_SUSPICIOUS_CLASSES, y.shape[-1] / 2):
        raise ValueError(
            f"y has {len(classes):,} different values in {y.shape[-1]:,} rows, like a continuous target. "
            "Group them into classes, or list them in classes= if they are classes."
        )
    return Labels.of(classes)


def read_groups(groups: Any, n: int) -> np.ndarray:
    """Each row's group, as a number from 0 up."""
    array = per_row("groups", _objects_kept("groups", groups), n)
    if array.ndim != 1:
        raise ValueError(f"groups has shape {array.shape}; give one label for each row.")
    if array.dtype.kind in "mM":
        require("groups", array, ~np.isnat(array), "each row needs a group")
    else:
        array = _plain("groups", array)
    return np.unique(array, return_inverse=True)[1]
