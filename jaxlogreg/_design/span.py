"""The few columns of a host X on which a fit's Hessian acts, in float64 NumPy.

Their number changes along an L1 path, and each new shape would cost JAX a compilation.
"""

import functools
from collections.abc import Iterator

import numpy as np
import scipy.linalg
import scipy.sparse
from jaxtyping import Float, Int

from jaxlogreg._design import matrix
from jaxlogreg._design.matrix import Matrix

_BLOCK_ENTRIES = 1 << 19
_LEAST_BLOCK_ROWS = 1024
# Up to this many columns, dense products beat sparse ones.
_MOST_DENSIFIED = 128


class Rotation:
    """More columns than rows, as at most n mixtures of them with the same logits and the same L2 penalty."""

    def __init__(self, X: Matrix, columns: Int[np.ndarray, " m"], weight: Float[np.ndarray, " m"]) -> None:
        self.columns = columns
        self._scaled = matrix.shifted(X, np.zeros(len(columns)), np.sqrt(weight))
        kernel = _dense(self._scaled @ self._scaled.T)
        factor, order, rank, _ = scipy.linalg.lapack.dpstrf(kernel.T, lower=1, overwrite_a=1)
        self._lower, self._order = np.tril(factor[:, :rank]), order - 1

    @property
    def mixtures(self) -> Float[np.ndarray, "n rank"]:
        return self._lower[np.argsort(self._order)]

    def diagonal(self, square: Float[np.ndarray, "rank rank"]) -> Float[np.ndarray, " m"]:
        """The diagonal, among the original columns, of a matrix on the mixtures."""
        rank = len(square)
        axes = scipy.linalg.solve_triangular(
            self._lower[:rank], _dense(self._scaled[self._order[:rank]]), lower=True
        )
        return np.einsum("rm,rm->m", square @ axes, axes)


class Span:
    """The matrix `Z = [1, X[:, columns] - centre, mixtures]`, of `width` columns."""

    def __init__(
        self, X: Matrix, centre: np.ndarray, columns: Int[np.ndarray, " m"], rotation: Rotation | None
    ) -> None:
        self.columns, self.rotation, self._centre = columns, rotation, centre[columns]
        self._X = X if len(columns) == X.shape[1] else matrix.take_columns(X, columns)
        self._mixtures = np.zeros((X.shape[0], 0)) if rotation is None else rotation.mixtures
        self.n, self.width = X.shape[0], 1 + len(columns) + self._mixtures.shape[1]
        self._kept = list(self._read()) if matrix.is_in_memory(X) else None

    def _read(self) -> Iterator[tuple[slice, Matrix]]:
        step = max(_BLOCK_ENTRIES // self.width, _LEAST_BLOCK_ROWS)
        stays_sparse = self.rotation is None and self.width > _MOST_DENSIFIED
        for place, part in matrix.row_parts(self._X, step * max(len(self.columns), 1)):
            for first in range(0, part.shape[0], step):
                block = matrix.shifted(part[first : first + step], self._centre)
                rows, ones = (
                    slice(place.start + first, place.start + first + block.shape[0]),
                    np.ones(block.shape[0]),
                )
                if matrix.is_sparse(block) and stays_sparse:
                    yield rows, scipy.sparse.hstack([ones[:, None], block], "csr").T
                else:
                    yield (
                        rows,
                        np.ascontiguousarray(np.vstack([ones, _dense(block).T, self._mixtures[rows].T])),
                    )

    def _blocks(self) -> Iterator[tuple[slice, Matrix]]:
        """Runs of rows, transposed."""
        return self._read() if self._kept is None else iter(self._kept)

    def apply(self, theta: Float[np.ndarray, "*batch width"]) -> Float[np.ndarray, "*batch n"]:
        flat = theta.reshape(-1, self.width)
        return np.hstack([flat @ block for _, block in self._blocks()]).reshape(*theta.shape[:-1], -1)

    def transpose(self, per_row: Float[np.ndarray, "*batch n"]) -> Float[np.ndarray, "*batch width"]:
        flat = per_row.reshape(-1, self.n)
        return sum(flat[:, rows] @ block.T for rows, block in self._blocks()).reshape(*per_row.shape[:-1], -1)

    def gram(self, weight: Float[np.ndarray, "C C n"]) -> Float[np.ndarray, "C width C width"]:
        """The sum over rows of `kron(weight, outer(z, z))`, for weights that are symmetric in the classes."""
        total = np.zeros((len(weight), self.width) * 2)
        for rows, block in self._blocks():
            for j, k in _pairs(len(weight)):
                total[j, :, k] += _gram(block, weight[j, k, rows])
        for j, k in _pairs(len(weight)):
            if j != k:
                total[k, :, j] = total[j, :, k]
        return total

    def quadratic(self, square: Float[np.ndarray, "C width C width"]) -> Float[np.ndarray, "C C n"]:
        """Each row's `z' square z` for each pair of classes, for a symmetric `square`."""
        result = np.empty((len(square), len(square), self.n))
        for rows, block in self._blocks():
            for j, k in _pairs(len(square)):
                image = square[j, :, k] @ block
                sums = (
                    (block * image).sum(0) if matrix.is_sparse(block) else np.einsum("rn,rn->n", image, block)
                )
                result[j, k, rows] = result[k, j, rows] = sums
        return result


@functools.cache
def _pairs(classes: int) -> list[tuple[int, int]]:
    return list(zip(*np.triu_indices(classes), strict=True))


def _dense(X: Matrix) -> np.ndarray:
    return X.toarray() if matrix.is_sparse(X) else X


def _gram(block: Matrix, weight: np.ndarray) -> np.ndarray:
    if weight.min() < 0 < weight.max():
        return _dense((block * weight) @ block.T)
    # NumPy does half the work for a matrix times its own transpose.
    root = block * np.sqrt(abs(weight))
    return _dense(root @ root.T) * np.sign(weight.sum())
