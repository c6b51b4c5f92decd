"""Calling the caller's own loss, gradient and Hessian, under the caller's own JAX settings."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.sparse

from jaxlogreg._verbs.checking.probes import Probes

_EXPECTED = {"loss": "one number", "gradient": "a flat vector", "hessian": "a square matrix"}


class Answers(NamedTuple):
    """What a function returned at each point: for a Hessian, its products with the directions."""

    values: np.ndarray
    # The spacing of the numbers in which it computed.
    eps: float


def answers_of(name: str, function: Callable, probes: Probes) -> Answers:
    values, spacings = [], []
    for point, directions in zip(probes.points, probes.directions, strict=True):
        result = call(name, function, point)
        spacings.append(_spacing(result))
        values.append(directions @ result.T.astype(float) if name == "hessian" else result.astype(float))
    return Answers(np.stack(values), min(spacings))


def call(name: str, function: Callable, point: np.ndarray) -> np.ndarray:
    shape = (len(point),) * list(_EXPECTED).index(name)
    contract = (
        f"It must take one flat vector of {len(point):,} numbers, ordered as Params.ravel(), and return "
        f"{_EXPECTED[name]}{f' of shape {shape}' if shape else ''}."
    )
    try:
        returned = function(point.copy())
    except Exception as error:
        raise ValueError(f"Your {name} raised {type(error).__name__}: {error}. {contract}") from error
    result = _as_real(returned)
    if result is None:
        raise ValueError(f"Your {name} returned a {type(returned).__name__}, not real numbers. {contract}")
    if result.shape != shape and (shape or result.size != 1):
        raise ValueError(f"Your {name} returned shape {result.shape}. {contract}")
    result = result.reshape(shape)
    for index in np.argwhere(~np.isfinite(result))[:1]:
        place = f" in entry {index.tolist()}" if shape else ""
        raise ValueError(
            f"Your {name} returned {result[tuple(index)]}{place}, where a finite number was expected. "
            "Look for the logarithm of 0, or an exponential that overflows."
        )
    return result


def _as_real(returned: Any) -> np.ndarray | None:
    try:
        result = np.asarray(returned.toarray() if scipy.sparse.issparse(returned) else returned)
    except TypeError, ValueError:
        return None
    return result if result.dtype.kind in "iu" or jnp.issubdtype(result.dtype, jnp.floating) else None


def _spacing(result: np.ndarray) -> float:
    if result.dtype.itemsize < 8 and result.dtype.kind not in "iu":
        return float(jnp.finfo(result.dtype).eps)
    # A float32 result is often converted on its way out.
    with np.errstate(over="ignore"):
        return float(np.finfo(np.float32 if (result == result.astype(np.float32)).all() else np.float64).eps)
