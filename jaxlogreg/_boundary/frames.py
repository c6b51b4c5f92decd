"""Data frames as matrices: finding the encoding of their columns, and replaying it."""

from collections.abc import Iterable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse

from jaxlogreg._boundary.checks import listed
from jaxlogreg._boundary.columns import Columns, require_distinct
from jaxlogreg._boundary.series import (
    Factor,
    codes_of,
    declared_levels,
    factor_of,
    holds_categories,
    holds_numbers,
    levels_of,
    numbers_of,
    require_levels,
)
from jaxlogreg._design.matrix import Matrix

# An encoding is sparse if it has more features than this, and more than the second for each column.
_SPARSE_WIDTH, _SPARSE_RATIO = 512, 16


class Frame:
    """A caller's data frame, whose columns go by the text of their names and are factorized once at most."""

    def __init__(self, X: Any) -> None:
        try:
            self._frame = nw.from_native(X)
        except nw.exceptions.DuplicateError:
            require_distinct([str(key) for key in X.columns])
            raise
        if not isinstance(self._frame, nw.DataFrame):
            raise ValueError(f"X is a {type(X).__name__}, which is lazy. Pass X.collect().")
        keys = self._frame.columns
        self.names = tuple(map(str, keys))
        require_distinct(self.names)
        self._keys = dict(zip(self.names, keys, strict=True))
        self._series: dict[str, nw.Series] = {}
        self._factors: dict[str, Factor] = {}

    def __len__(self) -> int:
        return len(self._frame)

    def series(self, name: str) -> nw.Series:
        if name not in self._series:
            self._series[name] = self._frame.get_column(self._keys[name])
        return self._series[name]

    def factor(self, name: str) -> Factor:
        if name not in self._factors:
            self._factors[name] = factor_of(name, self.series(name))
        return self._factors[name]

    def numbers(self, name: str) -> np.ndarray:
        return numbers_of(name, self.series(name), self._factors.get(name))

    def levels(self, name: str) -> tuple[str, ...] | None:
        series = self.series(name)
        return None if holds_numbers(series.dtype) else levels_of(name, series, self.factor(name))

    def as_block(self) -> np.ndarray | None:
        """All columns in one call, often with no copy, if they are plain numbers."""
        native = self._frame.to_native()
        if self._frame.implementation.is_pandas_like():
            dtypes = set(native.dtypes.tolist())
            plain = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
            return native.to_numpy(None if len(dtypes) == 1 else np.float64) if plain else None
        # Other dtypes would be promoted by the library's own rules, which may round.
        dtypes = set(self._frame.schema.values())
        return self._frame.to_numpy() if dtypes in ({nw.Float64()}, {nw.Float32()}) else None

    def require(self, names: Iterable[str]) -> None:
        if missing := [name for name in names if name not in self._keys]:
            raise ValueError(
                f"X lacks the model's column {listed(missing)}; it has {listed(self.names)}. "
                "Columns are matched by name, so add or rename them."
            )


def read_frame(X: Any) -> tuple[Matrix, Columns]:
    """The matrix of a frame, not yet checked to be finite, and the encoding that made it."""
    frame = Frame(X)
    if (block := frame.as_block()) is not None:
        return block, Columns(frame.names, (None,) * len(frame.names))
    columns = _gathered([frame])
    return _encoded(frame, columns), columns


def read_frame_like(X: Any, columns: Columns | None) -> tuple[Matrix, Columns]:
    """The same under a known encoding. With none, the columns must be numbers, and go by position."""
    frame = Frame(X)
    columns = columns or Columns(frame.names, (None,) * len(frame.names))
    frame.require(columns.names)
    if columns.is_numeric and len(columns.names) == len(frame.names):
        block = frame.as_block()
        if block is not None and frame.names == columns.names:
            return block, columns
        if block is not None:
            places = {name: place for place, name in enumerate(frame.names)}
            return block[:, [places[name] for name in columns.names]], columns
    return _encoded(frame, columns), columns


def gather_columns(pieces: Iterable[Any]) -> Columns:
    """The encoding of frames that are pieces of one table, read one at a time."""
    return _gathered(map(Frame, pieces))


def _gathered(frames: Iterable[Frame]) -> Columns:
    names: tuple[str, ...] = ()
    found: dict[str, set[str] | None] = {}
    # The longest list of categories that a piece declares for each categorical column.
    orders: dict[str, list[str]] = {}
    rows = 0
    for frame in frames:
        names, rows = names or frame.names, rows + len(frame)
        frame.require(names)
        _require_no_others(frame, names)
        for name in names if len(frame) else ():
            _add_levels(found, name, frame.levels(name))
            if holds_categories(frame.series(name).dtype):
                orders[name] = max(orders.get(name, []), declared_levels(frame.series(name)), key=len)
    columns = Columns(names, tuple(_ordered(name, found.get(name), orders.get(name), rows) for name in names))
    require_distinct(columns.feature_names)
    return columns


def _require_no_others(frame: Frame, names: tuple[str, ...]) -> None:
    if len(frame.names) > len(names):
        others = sorted(set(frame.names) - set(names))
        raise ValueError(
            f"Only some pieces of X have the column {listed(others)}. Give all the same columns."
        )


def _add_levels(found: dict[str, set[str] | None], name: str, levels: tuple[str, ...] | None) -> None:
    earlier = found.setdefault(name, None if levels is None else set())
    if (earlier is None) != (levels is None):
        raise ValueError(
            f"X's column {name!r} holds numbers in some pieces and levels in others. Give it one dtype."
        )
    if earlier is not None:
        earlier.update(levels or ())


def _ordered(name: str, levels: set[str] | None, order: list | None, rows: int) -> tuple[str, ...] | None:
    if levels is None:
        return None
    if order is None:
        require_levels(name, sorted(levels), rows)
    order = order if order and levels.issubset(order) else sorted(levels)
    return tuple(level for level in dict.fromkeys(order) if level in levels)


def _encoded(frame: Frame, columns: Columns) -> Matrix:
    n, d = len(frame), len(columns.feature_names)
    if d > max(_SPARSE_WIDTH, _SPARSE_RATIO * len(columns.names)):
        return _sparse(frame, columns)
    # A frame is stored by columns, so the matrix is filled by columns.
    transposed, first = np.empty((d, n)), 0
    for name, levels in zip(columns.names, columns.levels, strict=True):
        if levels is None:
            transposed[first] = frame.numbers(name)
            first += 1
        else:
            codes, count = codes_of(name, frame.factor(name), levels), len(levels) - 1
            np.equal(codes, np.arange(1, count + 1)[:, None], out=transposed[first : first + count])
            first += count
    return transposed.T


def _sparse(frame: Frame, columns: Columns) -> scipy.sparse.csr_array:
    parts, n = [], len(frame)
    for name, levels in zip(columns.names, columns.levels, strict=True):
        if levels is None:
            parts.append(scipy.sparse.csr_array(frame.numbers(name).astype(np.float64)[:, None]))
        else:
            codes = codes_of(name, frame.factor(name), levels)
            parts.append(
                scipy.sparse.csr_array((np.ones(n), codes, np.arange(n + 1)), (n, len(levels)))[:, 1:]
            )
    return scipy.sparse.hstack(parts, "csr")
