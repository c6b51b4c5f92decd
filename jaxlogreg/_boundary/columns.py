"""What a model remembers of a data frame's columns, and matching other arguments to them by name."""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxlogreg._boundary.checks import listed


@dataclasses.dataclass(frozen=True)
class Columns:
    """Names and levels are text, so that they match across libraries and dtypes."""

    names: tuple[str, ...]
    # For each column, None if it holds numbers, else its levels with the reference first.
    levels: tuple[tuple[str, ...] | None, ...]

    @classmethod
    def of_numbers(cls, names: tuple[str, ...]) -> "Columns":
        return cls(names, (None,) * len(names))

    @functools.cached_property
    def is_numeric(self) -> bool:
        return self.levels.count(None) == len(self.levels)

    @functools.cached_property
    def feature_names(self) -> tuple[str, ...]:
        if self.is_numeric:
            return self.names
        return tuple(feature for features in self.features_by_column().values() for feature in features)

    def features_by_column(self) -> dict[str, list[str]]:
        return {
            name: [name] if levels is None else [f"{name}[{level}]" for level in levels[1:]]
            for name, levels in zip(self.names, self.levels, strict=True)
        }


def require_distinct(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        repeated = [name for name, count in collections.Counter(names).items() if count > 1]
        raise ValueError(f"X has more than one column named {listed(repeated)}. Rename or drop the repeats.")


def matched_by_name(name: str, values: Any, columns: Columns | None) -> Any:
    """A mapping or a pandas Series as a list with one entry for each coefficient, 1 where it names none.

    A column's name stands for all its indicators, and an indicator's own name overrides that. Any other
    kind of `values` is returned as it is.
    """
    if not hasattr(values, "items") or (columns is None and not isinstance(values, Mapping)):
        return values
    if columns is None:
        raise ValueError(f"{name} is a mapping, but X has no column names. Pass a data frame, or an array.")
    given = _by_text(name, values.items())
    known = {*columns.names, *columns.feature_names}
    if unknown := [key for key in given if key not in known]:
        raise ValueError(
            f"{name} names {listed(unknown)}, but the features of X are {listed(columns.feature_names)}. "
            "Use those names, or pass an array to go by position."
        )
    return [
        given.get(feature, given.get(column, 1.0))
        for column, features in columns.features_by_column().items()
        for feature in features
    ]


def _by_text(name: str, items: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for key, value in items:
        if str(key) in given:
            raise ValueError(f"{name} names {str(key)!r} twice. Give each name one value.")
        given[str(key)] = value
    return given


def require_aligned(**arguments: Any) -> None:
    """Rows are paired by position, so the pandas objects among `arguments` must have one index."""
    indexed = [(name, value.index) for name, value in arguments.items() if hasattr(type(value), "iloc")]
    for name, index in indexed[1:]:
        first, reference = indexed[0]
        # A different length gets its own error, when the argument is read.
        if len(index) == len(reference) and not index.equals(reference):
            pairs = enumerate(zip(reference.tolist(), index.tolist(), strict=True))
            for row, (expected, found) in pairs:
                if repr(expected) != repr(found):
                    raise ValueError(
                        f"{first} and {name} have different pandas indexes: row {row} is {expected!r} in "
                        f"{first} and {found!r} in {name}. Pass {name}.loc[{first}.index] to pair the rows "
                        f"by label, or {name}.to_numpy() to pair them by position."
                    )
