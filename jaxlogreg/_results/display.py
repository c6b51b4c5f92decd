"""Every result as a table: printed, as HTML, and as a data frame."""

import abc
import html
from typing import Any

import numpy as np

from jaxlogreg._extras import import_extra

_MOST_ROWS = 20


class Tabular(abc.ABC):
    """A dataclass that inherits this needs `repr=False`."""

    @abc.abstractmethod
    def _heading(self) -> list[str]:
        """Lines of plain text above the table."""

    @abc.abstractmethod
    def _table(self) -> dict[str, Any]:
        """Columns of equal length, by name. The first labels the rows."""

    def to_frame(self) -> Any:
        """The whole table as a pandas data frame."""
        return import_extra("pandas", "pandas").DataFrame(self._table())

    def _cells(self) -> list[list[str]]:
        table = self._table()
        columns = [np.asarray(column) for column in table.values()]
        rows = [[_text(column[row]) for column in columns] for row in range(len(columns[0]))[:_MOST_ROWS]]
        return [list(table), *rows]

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return "\n".join([*self._heading(), *("  ".join(map(str.rjust, row, widths)) for row in cells)])

    def _repr_html_(self) -> str:
        rows = ("".join(f"<td>{html.escape(cell)}</td>" for cell in row) for row in self._cells())
        heading = "<br>".join(map(html.escape, self._heading()))
        return f"<p>{heading}</p><table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


def _text(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float | np.floating) else str(value)
