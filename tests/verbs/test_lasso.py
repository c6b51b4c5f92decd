import numpy as np
import pytest
from scipy import sparse, special

import jaxlogreg as jl
from tests import oracle

X, Y = oracle.problem()


def test_the_first_coefficient_leaves_zero_at_the_largest_correlation():
    y = (X[:, 0] + X[:, 1] / 2 > 1.5).astype(int)
    edge = abs(X.T @ (y - y.mean())).max() / len(X)
    above, below = jl.fit(X, y, l1=edge * (1 + 1e-6)), jl.fit(X, y, l1=edge * (1 - 1e-3))
    assert not above.coef.any()
    assert above.intercept == pytest.approx(special.logit(y.mean()), abs=1e-8)
    assert np.flatnonzero(below.coef).tolist() == [0]


@pytest.mark.parametrize(
    ("classes", "d", "form"),
    [(2, 6, "dense"), (3, 6, "dense"), (2, 600, "dense"), (2, 600, "sparse"), (3, 600, "sparse")],
)
def test_lasso_and_elastic_net_paths_are_optimal(classes, d, form):
    X, y = oracle.problem(classes, d=d, density=1 if form == "dense" else 0.05)
    edge = abs(X.T @ (np.eye(classes)[y] - np.bincount(y) / len(y))).max() / len(X)
    path = jl.sweep(oracle.stored_as(form, X), y, l1=edge * np.logspace(-0.1, -2, 8), l2=[[0], [1e-3]])
    oracle.assert_optimal(path, X, y, 3e-5)
    assert 0 < np.count_nonzero(path.coef[0, 0]) < np.count_nonzero(path.coef[0, -1]) < len(X) * classes


@pytest.mark.parametrize("classes", [2, 3])
def test_repeated_columns_and_strengths_near_zero(classes):
    X, y = oracle.problem(classes)
    X = np.c_[X[:, :3], X[:, 0], -X[:, 1], np.ones(len(X))]
    path = jl.sweep(X, y, l1=[0.03, 1e-3, 1e-6, 1e-9, 1e-12, 0])
    oracle.assert_optimal(path, X, y, 1e-6)
    assert not path.coef[:, -1].any()


def test_a_free_column_stays_in_and_the_automatic_grid_starts_after_it():
    model = {"penalty_weight": np.array([0, 1, 2, 1, 0.5, 1]), "offset": X[:, 1] ** 2}
    path = jl.sweep(X, Y, l1="auto", **model)
    oracle.assert_optimal(path, X, Y, **model)
    assert np.flatnonzero(path.coef[0]).tolist() == [0]
    assert np.count_nonzero(path.coef[1]) > 1


@pytest.mark.parametrize("strengths", [{"l2": 1e-3}, {"l1": 2e-3}])
def test_a_hundred_classes_with_some_of_one_row(strengths):
    X, y = oracle.problem(100, n=1000)
    y[100:] = np.where(y[100:] < 10, 10, y[100:])
    oracle.assert_optimal(jl.fit(X, y, **strengths), X, y, **strengths)


@pytest.mark.parametrize("form", ["dense", "sparse"])
def test_wide_ridge_is_optimal(form):
    X, y = oracle.problem(d=3000, density=0.05)
    oracle.assert_optimal(jl.sweep(oracle.stored_as(form, X), y, l2=[1, 1e-2, 1e-4]), X, y)


def test_a_sparse_matrix_too_large_to_be_dense_is_standardized():
    rng = np.random.default_rng(0)
    X = sparse.random_array((20_000, 500_000), density=1e-5, format="csr", rng=rng)
    y = rng.integers(0, 2, X.shape[0])
    variance = (X**2).mean(0) - X.mean(0) ** 2
    fit = jl.fit(X, y, l2=1.0, standardize=True)
    oracle.assert_optimal(fit, X, y, 1e-5, penalty_weight=variance)
