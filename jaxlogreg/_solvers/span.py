"""What some rows of X span, once rounding in the caller's numbers is set aside. NumPy only."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Float

from jaxlogreg._arrays import Array
from jaxlogreg._design.matrix import Matrix, is_sparse, take_rows


def rounding(raw: Array, centred: Array) -> Array:
    """How far numbers can be off: by a few last digits as the caller gave them, and by our arithmetic."""
    return 4 * np.finfo(np.float64).eps * abs(raw) + 1e-13 * abs(centred)


def dense_rows(X: Matrix, rows: Array, fit_intercept: bool) -> Float[Array, "rows 1+d"]:
    """Some rows in float64, after the intercept's column."""
    part = take_rows(X, rows)
    part = part.toarray() if is_sparse(part) else part
    return np.concatenate([np.full((len(part), 1), float(fit_intercept)), part], 1)


class Span(NamedTuple):
    """A matrix times `whitening` has orthonormal columns, and times `null` is zero but for rounding."""

    whitening: Float[Array, "p rank"]
    null: Float[Array, "p p-rank"]


def span_of(matrix: Float[Array, "rows p"], noise: Float[Array, "rows p"]) -> Span:
    """A column that the others reproduce to within its `noise` depends on them."""
    unit = np.linalg.norm(noise, axis=0)
    unit[unit == 0] = 1
    # QR, unlike the SVD, is as accurate in a tiny column as in the others.
    triangle, order = scipy.linalg.qr(matrix / unit, mode="raw", pivoting=True, check_finite=False)[1:]
    rank, p = int((abs(np.diag(triangle)) > 1).sum()), len(order)
    square, inverse = np.eye(p), np.empty((p, p))
    square[:rank] = triangle[:rank]
    inverse[order] = scipy.linalg.lapack.dtrtri(square)[0]
    return Span(*np.hsplit(inverse / unit[:, None], [rank]))
