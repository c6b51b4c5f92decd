"""The few columns of a host X on which a fit's Hessian acts, in float64 NumPy.

Their number changes along an L1 path, and each new shape would cost JAX a compilation.
"""

from collections.abc import Iterator

import numpy as np
import scipy.linalg
import scipy.sparse
from jaxtyping import Float, Int

from jaxlogreg._arrays import Array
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
                block, start = matrix.shifted(part[first : first + step], self._centre), place.start + first
                rows, ones = slice(start, start + block.shape[0]), np.ones(block.shape[0])
                if matrix.is_sparse(block) and stays_sparse:
                    yield rows, scipy.sparse.hstack([ones[:, None], block], "csr").T
                else:
                    stacked = np.vstack([ones, _dense(block).T, self._mixtures[rows].T])
                    yield rows, np.ascontiguousarray(stacked)

    def _blocks(self) -> Iterator[tuple[slice, Matrix]]:
        """Runs of rows, transposed."""
        return self._read() if self._kept is None else iter(self._kept)

    def apply(self, theta: Float[np.ndarray, "*batch width"]) -> Float[np.ndarray, "*batch n"]:
        flat = theta.reshape(-1, self.width)
        return np.hstack([flat @ block for _, block in self._blocks()]).reshape(*theta.shape[:-1], -1)

    def transpose(self, per_row: Float[np.ndarray, "*batch n"]) -> Float[np.ndarray, "*batch width"]:
        flat = per_row.reshape(-1, self.n)
        total: Array = sum(flat[:, rows] @ block.T for rows, block in self._blocks())
        return total.reshape(*per_row.shape[:-1], -1)

    def gram(self, weight: Float[np.ndarray, "*batch C C n"]) -> Float[np.ndarray, "*batch C width C width"]:
        """The sum over rows of `kron(weight, outer(z, z))`, for weights that are symmetric in the classes."""
        upper, place = _triangle(weight.shape[-2])
        flat = weight[..., upper[0], upper[1], :].reshape(-1, self.n)
        total: Array = sum(_grams(block, flat[:, rows]) for rows, block in self._blocks())
        return total.reshape(*weight.shape[:-3], -1, self.width, self.width).take(place, -3).swapaxes(-3, -2)

    def quadratic(
        self, square: Float[np.ndarray, "*batch C width C width"]
    ) -> Float[np.ndarray, "*batch C C n"]:
        """Each row's `z' square z` for each pair of classes, for a symmetric `square`."""
        upper, place = _triangle(square.shape[-2])
        flat = square.swapaxes(-3, -2)[..., upper[0], upper[1], :, :].reshape(-1, self.width, self.width)
        result = np.hstack([_quadratics(block, flat) for _, block in self._blocks()])
        return result.reshape(*square.shape[:-4], -1, self.n).take(place, -2)


def _triangle(size: int) -> tuple[tuple[np.ndarray, ...], Int[np.ndarray, "size size"]]:
    """The upper triangle of a symmetric matrix, and the place in it of every entry."""
    upper, place = np.triu_indices(size), np.zeros((size, size), int)
    place[upper] = place.T[upper] = np.arange(len(upper[0]))
    return upper, place


def _dense(X: Matrix) -> np.ndarray:
    return X.toarray() if matrix.is_sparse(X) else X


def _shares_products(block: Matrix, count: int) -> bool:
    """Many small matrices go faster as one product with the products of all pairs of columns."""
    return not matrix.is_sparse(block) and block.shape[0] <= min(2 * count, _MOST_DENSIFIED)


def _pair_products(block: np.ndarray) -> Iterator[tuple[slice, Float[np.ndarray, "pairs rows"]]]:
    """Runs of rows, in one buffer that each overwrites."""
    starts = np.cumsum([0, *range(len(block), 0, -1)])
    buffer = np.empty((starts[-1], _LEAST_BLOCK_ROWS))
    for first in range(0, block.shape[1], _LEAST_BLOCK_ROWS):
        part = block[:, first : first + _LEAST_BLOCK_ROWS]
        products = buffer[:, : part.shape[1]]
        for column in range(len(block)):
            np.multiply(part[column], part[column:], out=products[starts[column] : starts[column + 1]])
        yield slice(first, first + part.shape[1]), products


def _grams(block: Matrix, weights: Float[np.ndarray, "m rows"]) -> Float[np.ndarray, "m width width"]:
    if _shares_products(block, len(weights)):
        total: np.ndarray = np.add.reduce(
            [weights[:, rows] @ pairs.T for rows, pairs in _pair_products(block)]
        )
        return total[:, _triangle(len(block))[1]]
    return np.stack([weighted_gram(block, weight) for weight in weights])


def weighted_gram(block: Matrix, weight: np.ndarray) -> np.ndarray:
    """Of a block whose rows lie along its last axis."""
    if weight.min() < 0 < weight.max():
        return _dense((block * weight) @ block.T)
    # NumPy does half the work for a matrix times its own transpose.
    root = block * np.sqrt(abs(weight))
    return _dense(root @ root.T) * np.sign(weight.sum())


def _quadratics(block: Matrix, squares: Float[np.ndarray, "m width width"]) -> Float[np.ndarray, "m rows"]:
    if _shares_products(block, len(squares)):
        i, j = np.triu_indices(len(block))
        folded = squares[:, i, j] + (i != j) * squares[:, j, i]
        return np.hstack([folded @ pairs for _, pairs in _pair_products(block)])
    if matrix.is_sparse(block):
        return np.stack([(block * (square @ block)).sum(0) for square in squares])
    return np.stack([np.einsum("rn,rn->n", square @ block, block) for square in squares])
