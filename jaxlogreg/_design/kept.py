"""Choosing, in one pass over a stream, the rows to keep in memory for curvature and for starting points."""

import numpy as np
from jaxtyping import Float

from jaxlogreg._design import matrix
from jaxlogreg._design.matrix import Matrix
from jaxlogreg._design.parts import equal_parts, rows_holding
from jaxlogreg._design.statistics import typical_row
from jaxlogreg._design.stream import Kept, Stream

_MOST_ENTRIES = 1 << 24
_FEW_ENTRIES = 1 << 17
_PART_ENTRIES = 1 << 18
# No run of rows adds more than this many times its share, which bounds the memory on sorted data.
_MOST_SHARES = 3


def _size(X: Stream, outputs: int) -> float:
    """Enough rows for a good Hessian, and more as long as one costs less than a pass."""
    n, parameters, per_row = X.shape[0], outputs * (X.shape[1] + 1), matrix.entry_count(X) / X.shape[0] + 1
    wanted = min(max(2 * n / parameters, 128 * parameters, 8192), n / 4, _MOST_ENTRIES / per_row)
    return max(wanted, min(_FEW_ENTRIES / per_row, 8192))


class _Importance:
    """Each row's share of its columns and of its class so far. Rare indicators and classes get large ones."""

    def __init__(self, X: Stream, classes: int) -> None:
        self.full = 1 if X.sparsity is None else X.sparsity.full
        self.centre: np.ndarray | None = None
        self.columns, self.classes = np.zeros(X.shape[1]), np.zeros(classes)

    def shares(self, X: Matrix, y: np.ndarray, weight: np.ndarray) -> Float[np.ndarray, " rows"]:
        if self.centre is None:
            self.centre = (typical_row(X, weight) * self.full).astype(X.dtype)
        sizes, label = abs(matrix.shifted(X, self.centre)), y.round().astype(int)
        self.columns += weight.astype(X.dtype) @ sizes
        self.classes += np.bincount(label, weight, len(self.classes))
        by_column = np.nan_to_num(sizes @ _inverse_shares(self.columns).astype(X.dtype))
        return weight * (by_column + _inverse_shares(self.classes)[label]) / 2


def _inverse_shares(totals: np.ndarray) -> np.ndarray:
    return np.where(totals > 0, 1 / (totals * np.count_nonzero(totals)), 0)


def keep_rows(
    X: Stream, y: Float[np.ndarray, " n"], weight: Float[np.ndarray, "lanes n"], classes: int, outputs: int
) -> Kept:
    n, size, total = X.shape[0], _size(X, outputs), weight.sum()
    importance, rng, seen, parts = _Importance(X, classes), np.random.default_rng(0), 0.0, []
    step = max(rows_holding(X, _PART_ENTRIES), 16)
    for rows, part in equal_parts(X, step):
        mass = weight[:, rows].sum(0) / total
        if not mass.any():
            continue
        seen += mass.sum()
        with np.errstate(all="ignore"):
            expected = np.minimum(size * seen * importance.shares(part, y[rows], mass), 1)
        expected *= min(_MOST_SHARES * size * mass.sum() / expected.sum(), 1)
        # Light rows keep a chance, since they may be all that some column has.
        expected = (mass > 0) * np.maximum(expected, 1 if size >= n else size / n / 8)
        chosen = np.flatnonzero(rng.random(len(mass)) < expected)
        parts.append((part[chosen], chosen + rows.start, 1 / expected[chosen]))
    pieces, index, multiplier = zip(*parts, strict=True)
    return Kept(matrix.stacked(list(pieces)), np.concatenate(index), np.concatenate(multiplier))
