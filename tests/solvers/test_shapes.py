"""Working sets, the row space and empty columns change the speed, and never the answer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import scipy.special

import jaxlogreg as jl

N, D = 60, 700


def wide(seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((N, D))
    return X, 1.0 * (X[:, :3].sum(1) + rng.standard_normal(N) > 0)


def residual(fit, X, y, scale=1.0, weight=1.0):
    """The largest violation of the optimality conditions, with each column in units of `scale`."""
    coef = np.asarray(fit.coef, float)
    slopes = (scipy.special.expit(X @ coef + float(fit.intercept)) - y) / len(y)
    gradient, lasso = X.T @ slopes + 2 * float(fit.l2) * weight * coef, float(fit.l1) * weight
    least = np.where(coef == 0, np.maximum(abs(gradient) - lasso, 0), gradient + lasso * np.sign(coef))
    return max(abs(least / scale).max(), abs(slopes.sum()))


def test_more_copies_of_a_column_than_a_set_holds():
    X, y = wide()
    copied = X.copy()
    copied[:, -200:] = X[:, :1]
    path = jl.sweep(copied, y, l1=np.geomspace(0.2, 0.02, 8))
    plain = jl.sweep(X[:, :-200], y, l1=path.l1)
    assert path.converged.all()
    np.testing.assert_allclose(path.objective, plain.objective, rtol=1e-8)


def test_strong_members_after_a_set_of_all_columns():
    X, y = wide()
    path = jl.sweep(X, y, l1=np.geomspace(0.3, 1e-5, 24), l2=0.3)
    assert np.count_nonzero(path.coef[-1]) > D / 2
    assert max(residual(fit, X, y) for fit in path) < 1e-4


@pytest.mark.parametrize("orders", [0, 6])
def test_the_row_space_with_any_scales_and_penalty_weights(orders):
    X, y = wide()
    rng = np.random.default_rng(1)
    scale, weight = 10 ** rng.uniform(-orders, 0, D), rng.uniform(0.5, 2, D)
    scale[:3] = 10.0**orders
    X = (X + 3) * scale
    X[1], y[1] = X[0], y[0]
    path = jl.sweep(X, y, l2=np.geomspace(1, 1e-3, 8), penalty_weight=weight)
    assert path.converged.all()
    assert max(residual(fit, X, y, np.maximum(scale, 1), weight) for fit in path) < 1e-5
    again = jl.sweep(X, y, l2=path.l2, penalty_weight=weight, init=path)
    assert again.steps.max() <= 1


def test_empty_columns_get_zero_even_from_a_start():
    X, y = wide()
    padded = scipy.sparse.hstack([scipy.sparse.csr_array((N, 2 * D)), X], "csr")
    fit = jl.fit(padded, y, l2=0.1, init=jl.Params(np.full(3 * D, 0.01), 0.0))
    assert not fit.coef[: 2 * D].any()
    assert residual(fit, padded, y) < 1e-5


def test_under_jit_a_solution_may_outgrow_the_fixed_set():
    X, y = wide()
    l1, l2 = jnp.array([0.1, 0.03, 0.003]), jnp.array([0, 0, 0.1])
    solve = jax.jit(lambda l1, l2: jl.sweep(X, y, l1=l1, l2=l2, tol=1e-6))
    path = solve(l1, l2)
    assert path.converged.all()
    assert np.count_nonzero(path.coef[0]) < 30 < 128 < np.count_nonzero(path.coef[2])
    assert max(residual(fit, X, y) for fit in path) < 1e-3
