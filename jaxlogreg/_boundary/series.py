"""Reading one column of a data frame, as numbers or as levels."""

import decimal
import numbers
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import narwhals.stable.v2 as nw
import numpy as np

from jaxlogreg._boundary.checks import listed

# Text with no more different values than this is always taken for levels.
_FEW_LEVELS = 20
_NUMERAL = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
# Numbers as people write them, which cannot be read without a guess.
_NUMBER = re.compile(r"\s*[-+\u2212(]?[$€£]?\s?(\d[\d\s.,']*|[.,]\d+)([eE][-+]?\d+)?\s?[%$€£)]?\s*")
_DATE = re.compile(r"\s*(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.](\d\d?|[A-Za-z]{3})[-/.](\d\d|\d{4}))([T\s].*)?")
_REAL = (numbers.Real, np.bool_, decimal.Decimal)


class Factor(NamedTuple):
    """A column as the different values that occur in it, and each row's place among them."""

    values: list
    codes: np.ndarray

    @property
    def is_numeric(self) -> bool:
        """Also true of numerals after spaces, as in `1, 2`, which polars leaves as text and pandas parses."""
        texts = [value for value in self.values if not isinstance(value, _REAL)]
        return not texts or (all(map(_is_numeral, texts)) and any(text != text.strip() for text in texts))

    def first_row(self, value: int) -> int:
        return int(np.argmax(self.codes == value))


def _is_numeral(value: Any) -> bool:
    return isinstance(value, str) and bool(_NUMERAL.fullmatch(value))


def holds_numbers(dtype: Any) -> bool:
    return dtype.is_numeric() or dtype == nw.Boolean


def holds_categories(dtype: Any) -> bool:
    return dtype == nw.Categorical or dtype == nw.Enum


def level_text(value: Any) -> str:
    """Values that differ only in spacing or in how an accent is encoded are one level, as are 2 and 2.0."""
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    return unicodedata.normalize("NFC", " ".join(text.split()))


def factor_of(name: str, series: nw.Series) -> Factor:
    dtype = series.dtype
    if dtype.is_temporal() or dtype.is_nested():
        _refuse_kind(name, f"has dtype {dtype}")
    if series.implementation.is_pandas_like():
        # narwhals has no one-pass factorization, and its route through a join is far slower.
        try:
            codes, values = series.to_native().factorize()
        except TypeError:
            _refuse_kind(name, "holds lists or other containers")
        _require_present(name, codes < 0)
        return Factor(values.tolist(), codes)
    _require_present(name, series.is_null().to_numpy())
    series = series.cast(nw.String) if holds_categories(dtype) else series
    values = series.unique().to_list()
    codes = series.replace_strict(values, range(len(values)), return_dtype=nw.Int64) if values else series
    return Factor(values, codes.to_numpy().astype(np.intp, copy=False))


def numbers_of(name: str, series: nw.Series, factor: Factor | None = None) -> np.ndarray:
    """A column as numbers, which may be NaN. `factor` is its factorization, if that is at hand."""
    if holds_numbers(series.dtype):
        array = series.to_numpy()
        if array.dtype.kind in "biuf":
            return array
        _require_present(name, series.is_null().to_numpy())
        return array.astype(np.float64)
    factor = factor or factor_of(name, series)
    for place, value in enumerate(factor.values):
        if not (isinstance(value, _REAL) or _is_numeral(value)):
            raise ValueError(
                f"X has {value!r} in row {factor.first_row(place)} of column {name!r}, where the model "
                "needs a number. Convert the column to numbers."
            )
    return np.array([float(value) for value in factor.values])[factor.codes]


def levels_of(name: str, series: nw.Series, factor: Factor) -> tuple[str, ...] | None:
    """The levels that occur, in no order; None for a column of numbers."""
    if holds_categories(series.dtype):
        return tuple(map(level_text, factor.values))
    if factor.is_numeric:
        return None
    for place, value in enumerate(factor.values):
        if not isinstance(value, (str, *_REAL)):
            _refuse_kind(name, f"holds {value!r} in row {factor.first_row(place)}")
        if not isinstance(value, str):
            text = next(value for value in factor.values if not isinstance(value, _REAL))
            raise ValueError(
                f"X's column {name!r} mixes numbers, as {value!r} in row {factor.first_row(place)}, with "
                f"other values, as {text!r}. Convert it to numbers, or to text if its values are levels."
            )
    return tuple(map(level_text, factor.values))


def declared_levels(series: nw.Series) -> list[str]:
    """The categories, where the dtype gives them an order that does not depend on the rows."""
    dtype = series.to_native().dtype if series.implementation.is_pandas_like() else series.dtype
    return [level_text(category) for category in getattr(dtype, "categories", ())]


def require_levels(name: str, levels: Sequence[str], rows: int) -> None:
    """Refuse text that is an identifier, or numbers or dates that a file's reader left unparsed."""
    if len(levels) <= _FEW_LEVELS:
        return
    keep = "If its values are levels, give it a categorical dtype."
    others = [level for level in levels if not _NUMBER.fullmatch(level)]
    are_codes = all(level.isdigit() and len(level) == len(levels[0]) for level in levels)
    if sum(bool(_DATE.fullmatch(level)) for level in levels) > 0.9 * len(levels):
        _refuse_kind(name, f"holds dates as text, such as {levels[len(levels) // 2]!r}")
    if len(others) < 0.1 * len(levels) and not are_codes:
        cause = f"apart from {listed(others)}" if others else f"such as {levels[len(levels) // 2]!r}"
        raise ValueError(
            f"X's column {name!r} is text, but its values look like numbers, {cause}. Convert it to numbers "
            f"(check the marks for missing values, decimals and thousands in its file). {keep}"
        )
    if len(levels) > 0.8 * rows:
        raise ValueError(
            f"X's column {name!r} has {len(levels):,} different texts in {rows:,} rows, like an identifier "
            f"or free text. Drop it, or turn it into numbers. {keep}"
        )


def codes_of(name: str, factor: Factor, levels: tuple[str, ...]) -> np.ndarray:
    """Each row's place among `levels`."""
    places = {level: place for place, level in enumerate(levels)}
    found = [places.get(level_text(value), -1) for value in factor.values]
    if -1 in found:
        unseen = found.index(-1)
        raise ValueError(
            f"X has {factor.values[unseen]!r} in row {factor.first_row(unseen)} of column {name!r}, a level "
            f"that the model has not seen. Map it to one of {listed(levels)}, drop those rows, or fit again."
        )
    return np.array(found, np.intp)[factor.codes]


def _require_present(name: str, missing: np.ndarray) -> None:
    if missing.any():
        raise ValueError(
            f"X has a missing value in row {missing.argmax()} of column {name!r}. Drop those rows, or fill "
            "them in: in a column of levels, with a level of their own."
        )


def _refuse_kind(name: str, fault: str) -> NoReturn:
    raise ValueError(
        f"X's column {name!r} {fault}, but a column must hold numbers, booleans, text or categories. "
        "Drop it, or turn it into numbers, such as the days since some date."
    ) from None
