"""The likelihood's derivatives in each row's logits, by autodiff, for code that works in NumPy."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlogreg._arrays import Array, bucket, pad_to, quick_jit
from jaxlogreg._model.likelihood import Likelihood


def per_row(function: Callable, likelihood: Likelihood, *arrays: Array) -> Any:
    """Call a jitted function of arrays whose last axis is the rows, padded so that near sizes share it."""
    n = arrays[0].shape[-1]
    results = function(likelihood, *(pad_to(array, bucket(n, 8, 64)) for array in arrays))
    return jax.tree.map(lambda result: np.asarray(result)[..., :n], results)


@quick_jit("likelihood")
def row_derivatives(likelihood: Likelihood, logits: Array, y: Array) -> tuple[Array, Array, Array]:
    return likelihood.losses(logits, y), likelihood.slopes(logits, y), likelihood.curvatures(logits, y)


@quick_jit("likelihood")
def row_pullback(likelihood: Likelihood, logits: Array, y: Array, slopes: Array, curvatures: Array) -> Array:
    """The cotangent of the logits, from those of the slopes and the curvatures."""
    _, back = jax.vjp(lambda z: (likelihood.slopes(z, y), likelihood.curvatures(z, y)), logits)
    return back((slopes, curvatures))[0]
