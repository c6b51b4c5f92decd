"""The rank of some rows of X, once rounding in the caller's numbers is set aside. NumPy only."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Float
from numpy.typing import DTypeLike

from jaxlogreg._arrays import Array

# What our arithmetic cannot tell from zero, as a share of a column's spread.
ROUNDING = 1e-13


def rounding(raw: Array, centred: Array, dtype: DTypeLike = np.float64) -> Array:
    """How far numbers can be off: by a few last digits as the caller computed them, by being held in
    `dtype`, and by our arithmetic."""
    return max(4 * np.finfo(float).eps, float(np.finfo(dtype).eps) / 2) * abs(raw) + ROUNDING * abs(centred)


class Split(NamedTuple):
    """A matrix times `whitening` has orthonormal columns, and times `null` is zero but for rounding."""

    whitening: Float[Array, "p rank"]
    null: Float[Array, "p p-rank"]


def split_by_rank(matrix: Float[Array, "rows p"], noise: Float[Array, "rows p"]) -> Split:
    """A column that the others reproduce to within its `noise` depends on them."""
    unit = np.linalg.norm(noise, axis=0)
    unit[unit == 0] = 1
    # QR, unlike the SVD, is as accurate in a tiny column as in the others.
    triangle, order = scipy.linalg.qr(matrix / unit, mode="raw", pivoting=True, check_finite=False)[1:]
    rank, p = int((abs(np.diag(triangle)) > 1).sum()), len(order)
    square, inverse = np.eye(p), np.empty((p, p))
    square[:rank] = triangle[:rank]
    inverse[order] = scipy.linalg.lapack.dtrtri(square)[0]
    return Split(*np.hsplit(inverse / unit[:, None], [rank]))
