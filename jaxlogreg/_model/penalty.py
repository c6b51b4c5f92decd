"""The L2 and L1 penalties. `ridge` and `lasso` hold each column's strength, penalty weight included."""

from jaxlogreg._arrays import Array, namespace


def ridge_penalty(coef: Array, ridge: Array) -> Array:
    return (ridge * coef * coef).sum()


def lasso_penalty(coef: Array, lasso: Array, axis: tuple[int, ...] | None = None) -> Array:
    # Unlike `abs`, this has derivative 0 at 0.
    return (lasso * namespace(coef).sign(coef) * coef).sum(axis)


def least_subgradient(coef: Array, gradient: Array, lasso: Array) -> Array:
    """The shortest subgradient of a smooth term plus the L1 penalty. It is zero at the minimum."""
    xp = namespace(coef, gradient)
    return xp.where(coef == 0, gradient - xp.clip(gradient, -lasso, lasso), gradient + lasso * xp.sign(coef))
