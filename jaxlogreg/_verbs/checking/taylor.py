"""The Taylor test: what a right expansion leaves out falls with the next power of the step."""

import numpy as np
from jaxtyping import Float

STEPS = 3.0 ** -np.arange(1, 8)
ORDERS = {"gradient": 2, "hessian": 3}


def remainders(
    losses: Float[np.ndarray, " steps"], loss: float, slope: float, bend: float
) -> dict[str, np.ndarray]:
    first = losses - loss - STEPS * slope
    return {"gradient": abs(first), "hessian": abs(first - STEPS**2 * bend / 2)}


def observed_order(remainder: Float[np.ndarray, " steps"], noise: Float[np.ndarray, " steps"]) -> float:
    """The power with which the remainder falls at the shortest steps above the noise; NaN if too few are."""
    above = np.flatnonzero(remainder > 10 * noise)[-3:]
    if len(above) < 3:
        return np.nan
    # A remainder that changes sign spoils one slope, but not both.
    return float((np.diff(np.log(remainder[above])) / np.diff(np.log(STEPS[above]))).max())


def falls_too_slowly(orders: dict[str, float]) -> list[str]:
    """A wrong derivative costs a whole order."""
    return [name for name, order in orders.items() if order < ORDERS[name] - 0.75]
