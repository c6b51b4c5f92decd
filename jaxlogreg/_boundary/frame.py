"""A caller's data frame, of any library, read by blocks of plain numbers or column by column."""

import collections
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from jaxlogreg._boundary.checks import listed
from jaxlogreg._boundary.columns import require_distinct
from jaxlogreg._boundary.series import Factor, factor_of, holds_numbers, levels_of, numbers_of

# The entries that are copied out of a frame at once.
_BLOCK_ENTRIES = 1 << 18
# The dtypes that reach NumPy as numbers, with NaN for a missing value.
_PLAIN = {
    *(nw.Float32, nw.Float64),
    *(nw.Int8, nw.Int16, nw.Int32, nw.Int64),
    *(nw.UInt8, nw.UInt16, nw.UInt32, nw.UInt64),
}


class Frame:
    """Columns go by the text of their names, and are factorized once at most.

    A library takes about 100 microseconds to hand over a column, so plain numbers are taken many at a time.
    """

    def __init__(self, X: Any) -> None:
        self._native, self._is_pandas = X, nw.dependencies.is_pandas_like_dataframe(X)
        self._keys = X.columns.tolist() if self._is_pandas else self._frame.columns
        self.names = tuple(map(str, self._keys))
        require_distinct(self.names)
        self._series: dict[str, nw.Series] = {}
        self._factors: dict[str, Factor] = {}

    @functools.cached_property
    def _frame(self) -> nw.DataFrame:
        """Made on first use, since a pandas frame of plain numbers does without it."""
        frame = nw.from_native(self._native)
        if not isinstance(frame, nw.DataFrame):
            raise ValueError(f"X is a {type(self._native).__name__}, which is lazy. Pass X.collect().")
        return frame

    @functools.cached_property
    def places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    @functools.cached_property
    def _plain_dtypes(self) -> list[Any]:
        """Each column's dtype if it holds plain numbers, else None."""
        if self._is_pandas:
            dtypes = self._native.dtypes.tolist()
            return [
                each.str if isinstance(each, np.dtype) and each.kind in "biuf" else None for each in dtypes
            ]
        return [type(each) if type(each) in _PLAIN else None for each in self._frame.schema.values()]

    def __len__(self) -> int:
        return len(self._native)

    def require(self, names: Iterable[str]) -> None:
        if missing := [name for name in names if name not in self.places]:
            raise ValueError(
                f"X lacks the model's column {listed(missing)}; it has {listed(self.names)}. "
                "Columns are matched by name, so add or rename them."
            )

    def is_plain(self, name: str) -> bool:
        return self._plain_dtypes[self.places[name]] is not None

    def as_block(self) -> np.ndarray | None:
        """All columns in one call, often with no copy, if they are plain numbers."""
        dtypes = set(self._plain_dtypes)
        if None in dtypes or not dtypes:
            return None
        if self._is_pandas:
            return self._native.to_numpy(None if len(dtypes) == 1 else np.float64)
        # Mixed dtypes would be promoted by the library's own rules, which may round.
        return self._frame.to_numpy() if len(dtypes) == 1 else None

    def blocks(self, names: Iterable[str]) -> Iterator[tuple[list[str], np.ndarray]]:
        """Columns as numbers, in some order: a few names at a time, each with its row of an array."""
        by_dtype = collections.defaultdict(list)
        for name in names:
            by_dtype[self._plain_dtypes[self.places[name]]].append(name)
        for dtype, alike in by_dtype.items():
            step = 1 if dtype is None else max(_BLOCK_ENTRIES // max(len(self), 1), 1)
            for few in (alike[first : first + step] for first in range(0, len(alike), step)):
                yield few, self._block(few)

    def _block(self, names: list[str]) -> np.ndarray:
        if self._is_pandas and len(names) == 1 and self.is_plain(names[0]):
            return self._native.iloc[:, self.places[names[0]]].to_numpy()[None]
        if len(names) == 1:
            return numbers_of(names[0], self.series(names[0]), self._factors.get(names[0]))[None]
        if self._is_pandas:
            return self._native.take([self.places[name] for name in names], axis=1).to_numpy().T
        return self._frame[:, names].to_numpy().T

    def series(self, name: str) -> nw.Series:
        if name not in self._series:
            self._series[name] = self._frame.get_column(self._keys[self.places[name]])
        return self._series[name]

    def factor(self, name: str) -> Factor:
        if name not in self._factors:
            self._factors[name] = factor_of(name, self.series(name))
        return self._factors[name]

    def levels(self, name: str) -> tuple[str, ...] | None:
        """The levels that occur, in no order; None for a column of numbers."""
        if self.is_plain(name) or holds_numbers(self.series(name).dtype):
            return None
        return levels_of(name, self.series(name), self.factor(name))
