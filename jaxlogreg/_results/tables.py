"""The words and columns that the tables of several results share."""

import math
from typing import Any

import numpy as np

from jaxlogreg._arrays import Array
from jaxlogreg._boundary.checks import listed
from jaxlogreg._boundary.schema import Schema
from jaxlogreg._model.params import Params
from jaxlogreg._results.display import counted
from jaxlogreg._task import Status


def feature_names(schema: Schema, d: int) -> list[str]:
    """The frame's names, or `x0`, `x1`, ..."""
    return list(schema.feature_names or (f"x{column}" for column in range(d)))


def term_names(schema: Schema, d: int) -> list[str]:
    return ["(intercept)", *feature_names(schema, d)]


def describe_model(schema: Schema, d: int) -> str:
    classes, features = schema.labels.values, counted(d, "feature")
    if len(classes) == 2:
        return f"log-odds of {classes[1]!r} against {classes[0]!r}, {features}"
    return f"softmax over {len(classes):,} classes ({listed(classes, 4)}), {features}"


def status_names(status: Array) -> np.ndarray:
    return np.array([kind.name.lower() for kind in Status])[np.ravel(status)]


def describe_statuses(status: Array) -> str:
    names, counts = np.unique(status_names(status), return_counts=True)
    return ", ".join(f"{count:,} {name}" for name, count in zip(names, counts, strict=True))


def with_intercept(schema: Schema, params: Params) -> np.ndarray:
    """`(*batch, 1 + d, C)`, in the order of `term_names`."""
    return schema.likelihood.pack(Params(*map(np.asarray, params))).swapaxes(-1, -2)


def params_columns(schema: Schema, params: Params) -> dict[str, np.ndarray]:
    """One fit's terms, in a column for each logit."""
    names = [f"coef[{label}]" for label in schema.labels.values] if len(schema.labels) > 2 else ["coef"]
    return dict(zip(names, with_intercept(schema, params).T, strict=True))


def wide_names(schema: Schema, d: int) -> list[str]:
    """A name for each entry of one fit's `with_intercept`, in C order."""
    terms = ["intercept", *(f"coef[{name}]" for name in feature_names(schema, d))]
    classes = schema.labels.values
    return [f"{term}[{label}]" for term in terms for label in classes] if len(classes) > 2 else terms


def member_labels(shape: tuple[int, ...]) -> np.ndarray:
    """Each member's index in the batch: a number, or text such as `2, 0`."""
    if len(shape) < 2:
        return np.arange(math.prod(shape))
    return np.array([", ".join(map(str, index)) for index in np.ndindex(shape)])


def member_columns(shape: tuple[int, ...], **arrays: Array) -> dict[str, Any]:
    return {"member": member_labels(shape), **{name: np.ravel(array) for name, array in arrays.items()}}


def long_table(schema: Schema, **statistics: Params) -> dict[str, Any]:
    """A row for each member, term and class, and a column for each of `statistics`."""
    values = {name: with_intercept(schema, params) for name, params in statistics.items()}
    *batch, terms, outputs = next(iter(values.values())).shape
    member, term, output = np.indices((math.prod(batch), terms, outputs)).reshape(3, -1)
    return {
        **({"member": member_labels(tuple(batch))[member]} if batch else {}),
        "term": np.array(term_names(schema, terms - 1), object)[term],
        **({"class": schema.labels.array[output]} if outputs > 1 else {}),
        **{name: array.ravel() for name, array in values.items()},
    }
