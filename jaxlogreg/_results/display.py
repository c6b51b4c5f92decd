"""Every result as a table: printed, as HTML, and as a data frame."""

import abc
import html
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlogreg._arrays import is_traced
from jaxlogreg._extras import import_extra

# A table with more rows or columns than these shows only some at each end.
_MOST_ROWS, _END_ROWS = 30, 8
_MOST_COLUMNS, _END_COLUMNS = 11, 4
_WIDEST_CELL, _WIDEST_LINE = 48, 240
_GAP = "..."


class _Column(NamedTuple):
    # The name, then the rows that are shown.
    cells: list[str]
    is_text: bool


class Tabular(abc.ABC):
    """A dataclass that inherits this needs `repr=False`."""

    @abc.abstractmethod
    def _heading(self) -> list[str]:
        """Lines of plain text above the table."""

    @abc.abstractmethod
    def _table(self) -> dict[str, Any]:
        """Columns of equal length, by name. The first labels the rows."""

    def _notable_rows(self) -> list[int]:
        """Rows that a shortened table should keep."""
        return []

    def to_frame(self) -> Any:
        """The whole table as a pandas data frame."""
        return import_extra("pandas", "pandas").DataFrame(self._table())

    def __repr__(self) -> str:
        if not self._is_concrete():
            return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self._fields().items())})"
        columns, footer = self._shown()
        rows = ("  ".join(row).rstrip() for row in zip(*map(_padded, columns), strict=True))
        return "\n".join([*self._heading_lines(), *rows, *footer])

    def _repr_html_(self) -> str | None:
        if not self._is_concrete():
            return None
        columns, footer = self._shown()
        head, *body = (_html_row(columns, row) for row in range(len(columns[0].cells)))
        table = f"<table><thead>{head}</thead><tbody>{''.join(body)}</tbody></table>"
        # These classes keep MathJax from reading a name between dollar signs as mathematics.
        content = _html_lines(self._heading_lines()) + table + _html_lines(footer)
        return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'

    def _fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def _is_concrete(self) -> bool:
        """JAX fills a pytree with tracers, shapes or anything else, and none of those make a table."""
        leaves = jax.tree.leaves(self)
        arrays = all(leaf is self or isinstance(leaf, np.ndarray | np.generic | jax.Array) for leaf in leaves)
        return bool(leaves) and arrays and not is_traced(leaves)

    def _heading_lines(self) -> list[str]:
        return [printable(line, _WIDEST_LINE) for line in self._heading()]

    def _shown(self) -> tuple[list[_Column], list[str]]:
        """The columns to show, and a last line if they leave something out."""
        table = list(self._table().items())
        length = len(table[0][1])
        rows = _kept(length, _MOST_ROWS, _END_ROWS, self._notable_rows()[:_END_ROWS])
        places = _kept(len(table), _MOST_COLUMNS, _END_COLUMNS)
        gap = _Column([_GAP] * (1 + len(rows)), False)
        columns = [gap if place is None else _column(*table[place], rows) for place in places]
        footer = f"{counted(length, 'row')} and {len(table):,} columns in all: see to_frame()"
        return columns, [footer] if None in rows or None in places else []


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str, widest: int = _WIDEST_CELL) -> str:
    """One line with no control characters. A long one loses its middle, since levels differ at the end."""
    text = "".join(
        ascii(letter)[1:-1] if unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp") else letter
        for letter in text
    )
    half = (widest - len(_GAP)) // 2
    return text if len(text) <= widest else text[:half] + _GAP + text[-half:]


def _kept(count: int, most: int, ends: int, notable: Sequence[int] = ()) -> list[int | None]:
    """The places to show, with None for each gap."""
    if count <= most:
        return list(range(count))
    kept: list[int | None] = []
    places = sorted({*range(ends), *notable, *range(count - ends, count)})
    for before, place in zip([-1, *places], places, strict=False):
        kept += [place] if place == before + 1 else [None, place]
    return kept


def _column(name: Any, values: Any, rows: list[int | None]) -> _Column:
    values = values if isinstance(values, list | tuple) else np.asarray(values)
    cells = [_GAP if row is None else _text(values[row]) for row in rows]
    return _Column([printable(str(name)), *cells], len(values) > 0 and isinstance(values[0], str))


def _text(value: Any) -> str:
    # Adding 0 turns -0.0 into 0.0.
    return f"{value + 0:.4g}" if isinstance(value, float | np.floating) else printable(str(value))


def _width(text: str) -> int:
    """In a terminal, where East Asian letters are double and accents take no room."""
    letters = (letter for letter in text if not unicodedata.combining(letter))
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in letters)


def _padded(column: _Column) -> list[str]:
    widest = max(map(_width, column.cells))
    spaces = (" " * (widest - _width(cell)) for cell in column.cells)
    return [
        cell + pad if column.is_text else pad + cell for cell, pad in zip(column.cells, spaces, strict=True)
    ]


def _html_row(columns: list[_Column], row: int) -> str:
    tag = "td" if row else "th"
    cells = (
        f'<{tag} style="text-align: {"left" if is_text else "right"}">{_escaped(cells[row])}</{tag}>'
        for cells, is_text in columns
    )
    return f"<tr>{''.join(cells)}</tr>"


def _html_lines(lines: list[str]) -> str:
    return f"<p>{'<br>'.join(map(_escaped, lines))}</p>" if lines else ""


def _escaped(text: str) -> str:
    # Front ends that ignore MathJax's classes still look for a pair of dollar signs in one run of text.
    return html.escape(text).replace("$", "<span>$</span>")
