"""Where no Hessian is formed, nearly collinear columns hide no gap from the stopping rule."""

import jax
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO

import jaxlogreg as jl
from bench import datasets, stress
from bench.hard_problems import Kind
from jaxlogreg._solvers import plan


@pytest.fixture
def no_hessian(monkeypatch):
    monkeypatch.setattr(plan, "_MOST_AUTOMATIC_PARAMETERS", 0)
    monkeypatch.setattr(plan, "CHEAP", 0)


def sparse_normal(rng, shape, density):
    return scipy.sparse.random_array(shape, density=density, rng=rng, data_sampler=rng.standard_normal)


def lasso_with_near_means(parts, difference):
    """Twenty columns are each nearly the mean of `parts` others, which a lasso can trade them for."""
    rng = np.random.default_rng(0)
    X = sparse_normal(rng, (5000, 1500), 0.01).toarray()
    means = X[:, 20 : 20 + 20 * parts].reshape(-1, parts, 20).mean(1)
    hidden = rng.normal(size=means.shape) * (means != 0)
    y = (0.6 * parts * means + 0.2 * hidden).sum(1) + rng.logistic(size=5000) > 0
    X[:, :20] = means + difference * hidden
    return scipy.sparse.csr_array(X), y


@pytest.mark.parametrize(("parts", "difference"), [(1, 3e-3), (1, 1e-4), (1, 1e-5), (2, 1e-5)])
def test_a_large_lasso_chooses_the_better_of_nearly_equal_columns(parts, difference):
    X, y = lasso_with_near_means(parts, difference)
    fit, newton = jl.fit(X, y, l1=1e-4), jl.fit(X, y, l1=1e-4, solver="newton", tol=1e-11)
    assert fit.converged
    np.testing.assert_allclose(fit.objective, newton.objective, rtol=1e-8)


@pytest.mark.parametrize(("classes", "seeds"), [(2, [807, 2910, 3331]), (3, [2026, 2505])])
def test_a_lasso_tells_repeats_from_columns_that_agree_to_seven_digits(no_hessian, classes, seeds):
    suite = stress.Suite([Kind((193, 256), (8, 11), classes, "l1")], 0)
    assert {outcome for _, outcome, _ in stress.outcomes(suite, seeds)} <= {"converged", "unconverged"}


def near_sum(difference):
    """An X whose third column is nearly the sum of the first two, the same span plainly, and labels."""
    rng, n = np.random.default_rng(0), 20_000
    others = sparse_normal(rng, (n, 4200), 0.005)
    a, b, hidden = rng.normal(size=(3, n))
    y = a + 0.2 * hidden + rng.logistic(size=n) > 0
    thirds = a + b + difference * hidden, hidden
    return *(scipy.sparse.hstack([np.c_[a, b, third], others], "csr") for third in thirds), y


@pytest.mark.parametrize(("difference", "l2"), [(1e-6, 0), (1e-6, 1e-9), (1e-6, 1e-4), (1e-9, 0)])
def test_a_column_that_is_nearly_a_sum_of_others_is_fitted(difference, l2):
    disguised, plain, y = near_sum(difference)
    keywords = {"l2": l2, "penalty_weight": 1.0 * (np.arange(plain.shape[1]) > 2)}
    fit = jl.fit(disguised, y, **keywords)
    assert fit.converged
    np.testing.assert_allclose(fit.objective, jl.fit(plain, y, **keywords).objective, rtol=1e-8)


def test_a_stream_fits_such_a_column():
    disguised, plain, y = near_sum(1e-5)
    fit = jl.fit(jl.Chunks(lambda: [(disguised, y)]))
    assert fit.converged
    np.testing.assert_allclose(fit.objective, jl.fit(plain, y).objective, rtol=1e-8)


def test_a_float32_call_under_jit_fits_such_a_column_or_says_that_it_stalled():
    solve, statuses = jax.jit(jl.fit), []
    for difference in (1e-2, 1e-4, 1e-5):
        disguised, plain, y = near_sum(difference)
        fit = solve(BCOO.from_scipy_sparse(disguised.astype(np.float32)), y)
        statuses.append(int(fit.status))
        assert not fit.converged or float(fit.objective) < jl.fit(plain, y).objective * (1 + 1e-5)
    assert statuses[0] == jl.Status.CONVERGED
    assert set(statuses) <= {jl.Status.CONVERGED, jl.Status.STALLED}


@pytest.mark.parametrize("difference", [2e-2, 5e-2, 1e-9])
def test_many_pairs_of_nearly_equal_columns_are_fitted(difference):
    rng, n = np.random.default_rng(0), 20_000
    X = sparse_normal(rng, (n, 4203), 0.005).tocsc()
    first, hidden = X[:, :20], X[:, :20].copy()
    hidden.data = rng.normal(size=hidden.nnz)
    y = (0.4 * first + 0.2 * hidden).sum(1) + rng.logistic(size=n) > 0
    disguised, plain = (
        jl.fit(scipy.sparse.hstack([first, part, X[:, 40:]]), y)
        for part in (first + difference * hidden, hidden)
    )
    assert disguised.converged
    np.testing.assert_allclose(disguised.objective, plain.objective, rtol=1e-8)


def test_a_callers_penalty_bounds_the_gap_and_scales_the_steps():
    rng, n = np.random.default_rng(0), 20_000
    X, y = sparse_normal(rng, (n, 4203), 0.005), rng.random(n) < 0.5
    smoothed = jl.fit(X, y, penalty=lambda params: 1e-4 * ((params.coef**2 + 1e-8) ** 0.5).sum())
    assert smoothed.converged
    assert smoothed.steps < 500
    # The smoothing adds between 0 and 1e-4 to each coefficient's size.
    assert 0 < smoothed.objective - jl.fit(X, y, l1=1e-4).objective < 1e-8 * X.shape[1]


def test_rare_words_whose_rows_saturate_call_for_no_hessian(stages_run):
    path = jl.sweep(*datasets.sms()[:2], l1=np.geomspace(0.1, 1e-4, 30), standardize=True)
    assert path.converged.all()
    assert {stage.method.curvature for stage in stages_run} == {"diagonal"}


def test_nor_do_slopes_that_float32_blurs(stages_run):
    rng, n = np.random.default_rng(0), 100_000
    factors = [(np.minimum(rng.zipf(1.3, n), levels) - 1, levels) for levels in (10, 50, 300, 3000, 20_000)]
    X = scipy.sparse.hstack([scipy.sparse.eye_array(size, format="csr")[level] for level, size in factors])
    y = X @ rng.normal(size=X.shape[1]) + rng.logistic(size=n) > 0
    fit = jl.fit(X, y, l1=1 / n)
    assert fit.converged
    assert {stage.method.curvature for stage in stages_run} == {"diagonal"}
    slope = X.T @ (fit.predict_proba(X)[:, 1] - y)
    np.testing.assert_allclose(slope[fit.coef != 0], -np.sign(fit.coef[fit.coef != 0]), atol=0.02)
    assert abs(slope).max() < 1.02
