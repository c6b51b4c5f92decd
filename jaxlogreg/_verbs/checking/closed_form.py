"""The gradient and Hessian in closed form, in NumPy: a second copy on purpose, to check autodiff against."""

import numpy as np
import scipy.sparse
import scipy.special
from jaxtyping import Float

from jaxlogreg._arrays import pad_to
from jaxlogreg._design import matrix
from jaxlogreg._task import Task


class ClosedForm:
    """The derivatives of a host task of one member, at `vector`.

    Parameters are `(d + 1, C)` here, with the intercept last, and logits are `(n, C)`.
    """

    def __init__(self, task: Task, vector: Float[np.ndarray, " m"]) -> None:
        self.X, self.weight, self.size = task.X, task.weight.T, len(vector)
        self.shape = (task.X.shape[1] + 1, task.model.likelihood.outputs)
        self.ridge, self.lasso = (np.append(part, 0)[:, None] for part in (task.ridge(), task.lasso()))
        self.point, y = self._shaped(vector), task.y.T
        logits = self._logits(self.point) + (0 if task.offset is None else task.offset.T)
        # `rest` is 1 - p, found without the subtraction that would round it to 0.
        if logits.shape[1] == 1:
            self.p, self.rest, self.target = scipy.special.expit(logits), scipy.special.expit(-logits), y
        else:
            self.p, self.target = scipy.special.softmax(logits, 1), 1.0 * (y == np.arange(logits.shape[1]))
            self.rest = self.p @ (1 - np.eye(logits.shape[1]))

    def _shaped(self, vector: np.ndarray) -> np.ndarray:
        return pad_to(vector.reshape(-1, self.shape[1]), self.shape[0], 0)

    def _logits(self, point: np.ndarray) -> np.ndarray:
        return matrix.product(self.X, point[:-1]) + point[-1]

    def _flat(self, per_row: np.ndarray, penalty: np.ndarray) -> Float[np.ndarray, " m"]:
        per_row = self.weight * per_row
        data = np.vstack([matrix.transposed_product(self.X, per_row.T).T, per_row.sum(0)])
        return (data + penalty).ravel()[: self.size]

    def gradient(self) -> Float[np.ndarray, " m"]:
        residual = (1 - self.target) * self.p - self.target * self.rest
        return self._flat(residual, 2 * self.ridge * self.point + self.lasso * np.sign(self.point))

    def product(self, direction: np.ndarray, weighted: bool = True, crossed: bool = True) -> np.ndarray:
        """The Hessian times `direction`, if need be without its p(1 - p) or its cross-class blocks."""
        direction = self._shaped(direction)
        bend = change = self._logits(direction)
        if weighted:
            others = (self.p * change) @ (1 - np.eye(self.shape[1]))
            bend = self.p * (self.rest * change - crossed * others)
        return self._flat(bend, 2 * self.ridge * direction)

    def hessian(self) -> Float[np.ndarray, "m m"]:
        (width, C), ones, sparse = self.shape, np.ones_like(self.weight), matrix.is_sparse(self.X)
        design = scipy.sparse.hstack([self.X, ones], "csr") if sparse else np.hstack([self.X, ones])
        result = np.zeros((width, C, width, C))
        for j, k in zip(*np.triu_indices(C), strict=True):
            curvature = self.p[:, [j]] * (self.rest[:, [j]] if j == k else -self.p[:, [k]])
            block = design.T @ (design * (self.weight * curvature))
            result[:, j, :, k] = result[:, k, :, j] = block.toarray() if sparse else block
        result = result.reshape(width * C, -1)
        np.einsum("ii->i", result)[...] += np.repeat(2 * self.ridge, C)
        return result[: self.size, : self.size]
