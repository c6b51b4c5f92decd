"""Seeded problems of a few shapes, and the objective in NumPy, which shares no code with the library."""

import numpy as np
from scipy import sparse, special

N, D = 120, 6


def problem(classes=2, n=N, d=D, seed=0, density=1.0):
    """Overlapping classes, each of which occurs. X is an array, with zeros if `density` is below 1."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d)) * (rng.random((n, d)) < density)
    scores = X[:, :D] @ rng.standard_normal((min(d, D), classes)) / 2
    y = (scores + rng.gumbel(size=(n, classes))).argmax(1)
    y[:classes] = np.arange(classes)
    return X, y


def frequencies(n=N, seed=1):
    return np.random.default_rng(seed).integers(0, 5, n)


def _terms(params, X, y, sample_weight, offset):
    """The mean loss, and its derivative in each logit."""
    coef, intercept = (np.asarray(part, float) for part in params)
    weight = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
    weight, z = weight / weight.sum(), X @ coef + intercept + offset
    if coef.ndim == 1:
        return weight @ (np.logaddexp(0, z) - y * z), weight * (special.expit(z) - y)
    log_p, target = special.log_softmax(z, 1), np.eye(coef.shape[1])[y]
    return -weight @ (target * log_p).sum(1), weight[:, None] * (np.exp(log_p) - target)


def _by_column(coef, penalty_weight):
    coef = np.asarray(coef, float)
    return coef, np.reshape(penalty_weight, (-1,) + (1,) * (coef.ndim - 1))


def objective(params, X, y, l2=0.0, l1=0.0, sample_weight=None, offset=0.0, penalty_weight=1.0):
    coef, scale = _by_column(params[0], penalty_weight)
    return _terms(params, X, y, sample_weight, offset)[0] + (scale * (l2 * coef**2 + l1 * abs(coef))).sum()


def subgradient(params, X, y, l2=0.0, l1=0.0, sample_weight=None, offset=0.0, penalty_weight=1.0):
    """The shortest subgradient, in the coefficients and in the intercept. It is zero at the minimum."""
    coef, scale = _by_column(params[0], penalty_weight)
    residual = _terms(params, X, y, sample_weight, offset)[1]
    smooth, kink = X.T @ residual + 2 * l2 * scale * coef, l1 * scale
    shortest = np.where(coef == 0, smooth - np.clip(smooth, -kink, kink), smooth + kink * np.sign(coef))
    return shortest, residual.sum(0)


def assert_optimal(fit, X, y, atol=1e-4, **keywords):
    """Each member has converged, meets the optimality conditions, and reports its true objective.

    A gap of 1e-8 allows a slope of about 1e-4 along a column of unit scale.
    """
    assert np.all(fit.converged), fit.status
    for index in np.ndindex(fit.shape):
        member = fit[index] if index else fit
        model = {"l1": float(member.l1), "l2": float(member.l2), **keywords}
        slopes = subgradient(member.params, X, y, **model)
        assert max(abs(part).max() for part in slopes) <= atol, (index, model["l1"], model["l2"])
        np.testing.assert_allclose(member.objective, objective(member.params, X, y, **model), rtol=1e-6)


def assert_same_fit(fit, other, atol=1e-6):
    np.testing.assert_allclose(fit.coef, other.coef, atol=atol, rtol=0)
    np.testing.assert_allclose(fit.intercept, other.intercept, atol=atol, rtol=0)


def stored_as(form, X):
    return sparse.csr_array(X) if form == "sparse" else X
