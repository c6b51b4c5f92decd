"""Reading predicted probabilities, such as those of `predict_proba` and `cv.proba`."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jaxlogreg._boundary.checks import as_numbers, require


def read_probability(probability: Any) -> tuple[Float[np.ndarray, "n columns"], Bool[np.ndarray, " n"]]:
    """The probabilities, and which rows have any: `cv.proba` is NaN in those that were never held out."""
    array = as_numbers("probability", probability)
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"probability has shape {array.shape}; it needs (rows,) or (rows, classes).")
    # A float32 model compares its probabilities with a threshold in float32.
    array = array if array.dtype == np.float32 else array.astype(np.float64, copy=False)
    absent = np.isnan(array).all(tuple(range(1, array.ndim)), keepdims=True)
    if absent.all():
        raise ValueError("probability is NaN in every row. Pass the probabilities of a fit that converged.")
    require("probability", array, (array >= 0) & (array <= 1) | absent, "it must lie between 0 and 1")
    return array.reshape(len(array), -1), ~absent.ravel()
