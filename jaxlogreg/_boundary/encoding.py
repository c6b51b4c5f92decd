"""Data frames as matrices: finding the encoding of their columns, and replaying it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.sparse

from jaxlogreg._boundary.checks import listed
from jaxlogreg._boundary.columns import Columns, require_distinct
from jaxlogreg._boundary.frame import Frame
from jaxlogreg._boundary.series import codes_of, declared_levels, holds_categories, require_levels
from jaxlogreg._design.matrix import Matrix

# An encoding is sparse if it has more features than this, and more than the second for each column.
_SPARSE_WIDTH, _SPARSE_RATIO = 512, 16


def read_frame(X: Any) -> tuple[Matrix, Columns]:
    """The matrix of a frame, not yet checked to be finite, and the encoding that made it."""
    frame = Frame(X)
    if (block := frame.as_block()) is not None:
        return block, Columns.of_numbers(frame.names)
    columns = _gathered([frame])
    return _encoded(frame, columns), columns


def read_frame_like(X: Any, columns: Columns | None) -> tuple[Matrix, Columns]:
    """The same under a known encoding. With none, the columns must be numbers, and go by position."""
    frame = Frame(X)
    columns = columns or Columns.of_numbers(frame.names)
    if columns.is_numeric and frame.names == columns.names and (block := frame.as_block()) is not None:
        return block, columns
    frame.require(columns.names)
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
            _add_levels(found, name, levels := frame.levels(name))
            if levels is not None and holds_categories(frame.series(name).dtype):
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
    transposed, first, numeric = np.empty((d, n)), 0, {}
    for name, levels in zip(columns.names, columns.levels, strict=True):
        if levels is None:
            numeric[name], first = first, first + 1
        else:
            codes, count = codes_of(name, frame.factor(name), levels), len(levels) - 1
            np.equal(codes, np.arange(1, count + 1)[:, None], out=transposed[first : first + count])
            first += count
    for names, block in frame.blocks(numeric):
        transposed[[numeric[name] for name in names]] = block
    return transposed.T


def _sparse(frame: Frame, columns: Columns) -> scipy.sparse.csr_array:
    parts, n = {}, len(frame)
    for name, levels in zip(columns.names, columns.levels, strict=True):
        if levels is not None:
            entries = np.ones(n), codes_of(name, frame.factor(name), levels), np.arange(n + 1)
            parts[name] = scipy.sparse.csr_array(entries, (n, len(levels)))[:, 1:]
    for names, block in frame.blocks([name for name in columns.names if name not in parts]):
        for name, numbers in zip(names, block, strict=True):
            parts[name] = scipy.sparse.csr_array(numbers.astype(np.float64)[:, None])
    return scipy.sparse.hstack([parts[name] for name in columns.names], "csr")
