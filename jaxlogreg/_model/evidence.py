"""The Laplace approximation to the marginal likelihood."""

import math

from jaxlogreg._arrays import Array, namespace


def log_evidence(energy: Array, log_det: Array, precision: Array) -> Array:
    """The log of the integral of likelihood times prior, in NumPy or JAX.

    `precision` holds that of each parameter's independent normal prior; 0 is a flat prior of density 1.
    `energy` is the summed negative log-likelihood plus `sum(precision * parameter**2) / 2` at the mode, and
    `log_det` is the log-determinant of its Hessian in those same parameters.
    """
    xp = namespace(precision)
    # A normal prior's own factor of 2 pi cancels the integral's; a flat one leaves it standing.
    return -energy + (xp.log(xp.where(precision > 0, precision, 2 * math.pi)).sum() - log_det) / 2
