"""The parameters of a model, as callers see them."""

from typing import NamedTuple

import numpy as np

from jaxlogreg._arrays import Array, namespace


class Params(NamedTuple):
    """Coefficients and intercept, as a pytree.

    Attributes
    ----------
    coef : array of shape (d,) for the sigmoid, (d, K) for the softmax
    intercept : array of shape () for the sigmoid, (K,) for the softmax
    """

    coef: Array
    intercept: Array

    def ravel(self) -> Array:
        """One flat vector: `coef` in C order, then `intercept`."""
        xp = namespace(*self)
        return xp.concatenate([xp.asarray(part).ravel() for part in self])

    def unravel(self, vector: Array) -> "Params":
        """The `Params` of this shape whose `ravel()` is `vector`."""
        vector = namespace(vector).asarray(vector)
        split, size = np.size(self.coef), np.size(self.coef) + np.size(self.intercept)
        if vector.shape != (size,):
            raise ValueError(f"vector has shape {vector.shape}; these Params need shape ({size},).")
        return Params(
            vector[:split].reshape(np.shape(self.coef)), vector[split:].reshape(np.shape(self.intercept))
        )
