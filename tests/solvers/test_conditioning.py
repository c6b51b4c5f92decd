"""Raw, collinear and wildly scaled columns need nothing from the caller, and `converged` can be believed."""

import numpy as np
import pytest
import scipy.sparse
from scipy import special

import jaxlogreg as jl
from bench import stress
from bench.hard_problems import Kind, make_case


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 5))
    return X, (rng.random(60) < special.expit(X[:, 0] - X[:, 1])).astype(int)


def assert_same_model(X, disguised, y, atol=1e-6, **keywords):
    fit = jl.fit(disguised, y, **keywords)
    assert fit.converged
    np.testing.assert_allclose(fit.predict_proba(disguised), jl.fit(X, y).predict_proba(X), atol=atol)
    return fit


def test_a_large_scale_and_a_timestamp(data):
    X, y = data
    fit = assert_same_model(X, X * [1e6, 1, 1, 1, 1] + [0, 1e9, 0, 0, 0], y)
    assert fit.coef[0] * 1e6 == pytest.approx(jl.fit(X, y).coef[0], rel=1e-5)


@pytest.mark.parametrize("difference", [1e-6, 1e-8, 1e-9, 1e-11])
@pytest.mark.parametrize("classes", [2, 3])
def test_nearly_collinear_columns_keep_their_difference(data, difference, classes):
    X, y = data
    y[::4] = classes - 1
    assert_same_model(X, np.c_[X[:, 0], X[:, 0] + difference * X[:, 1], X[:, 2:]], y, atol=1e-4)


@pytest.mark.parametrize("strength", ["l1", "l2"])
def test_a_faint_penalty_does_not_hide_the_difference(data, strength):
    X, y = data
    assert_same_model(
        X, 1e14 * np.c_[X[:, 0], X[:, 0] + 1e-9 * X[:, 1], X[:, 2:]], y, 1e-4, **{strength: 1e-3}
    )


def test_repeated_columns_and_all_levels_take_no_second_solve(data):
    X, y = data
    X[:, 4] = X[:, 4] > 0
    fit = assert_same_model(X, np.c_[X, 1 - X[:, 4], X[:, 0]], y)
    # Only the sum is determined. The split follows the processor's rounding, but drops neither column.
    assert fit.coef[0] + fit.coef[6] == pytest.approx(jl.fit(X, y).coef[0], rel=1e-6)
    assert min(fit.coef[0], fit.coef[6]) > 0
    assert fit.steps == jl.fit(X, y).steps


def test_a_difference_of_rounding_is_no_feature(data):
    X, y = data
    assert_same_model(
        X, np.c_[X, np.where(X[:, 0] * X[:, 2] > 0, 0.1 + 0.2, 0.3), X[:, 0] / 3 + 1e11], y, 1e-4
    )


def test_an_optimum_that_float64_cannot_hold_is_not_converged(data):
    X, y = data
    with pytest.warns(jl.ConvergenceWarning, match="precision"):
        assert jl.fit(X + np.array([1e14, 0, 0, 0, 0]), y).status == jl.Status.STALLED


def test_an_offset_that_saturates_the_start():
    X, y = np.zeros((60, 5)), np.arange(60) % 2
    start = jl.Params(np.zeros(5), 0.0)
    assert jl.fit(X, y, offset=np.full(60, 10.0), init=start).intercept == pytest.approx(-10)


@pytest.mark.parametrize("size", [1e-60, 1e-25, 1e25, 1e60])
def test_a_rare_column_beyond_float32(size):
    """Large enough to start in float32, with a column that a glance at some rows takes for zero."""
    rng = np.random.default_rng(1)
    X = rng.normal(size=(12_300, 35))
    y = (rng.random(12_300) < special.expit(X[:, 0])).astype(int)
    X[:, 1], y[1:13] = 0, np.arange(12) > 1
    X[1:13, 1] = 1
    fit = jl.fit(X * np.where(np.arange(35) == 1, size, 1), y)
    assert fit.converged
    assert fit.objective == pytest.approx(jl.fit(X, y).objective, rel=1e-8)


def test_a_slice_of_the_stress_run():
    kinds = [kind for kind in stress.SUITES["small"].kinds[:12] if "+" not in kind.penalty]
    outcomes = [outcome for _, outcome, _ in stress.outcomes(stress.Suite(kinds, 200), range(200))]
    assert not set(outcomes) & set(stress.FAULTS)
    assert outcomes.count("unconverged") <= 1


@pytest.mark.parametrize("density", [1, 0.01])
def test_a_large_lasso_sees_what_nearly_equal_free_columns_hide(density):
    rng, n, d = np.random.default_rng(0), 3000, 200 if density == 1 else 1000
    X, hidden = rng.normal(size=(n, d)) * (rng.random((n, d)) < density), rng.normal(size=n)
    X[:, 0], X[:, 1] = rng.normal(size=n), hidden
    y = X[:, 0] + X[:, 2] + 0.2 * hidden + rng.logistic(size=n) > 0
    keywords = {"l1": 0.01 * density**0.7, "penalty_weight": 1.0 * (np.arange(d) > 1)}
    as_matrix = np.asarray if density == 1 else scipy.sparse.csr_array
    plain = jl.fit(as_matrix(X), y, **keywords)
    X[:, 1] = X[:, 0] + 1e-5 * hidden
    np.testing.assert_allclose(jl.fit(as_matrix(X), y, **keywords).objective, plain.objective, rtol=2e-8)


def test_a_coefficient_within_rounding_of_zero_does_not_end_a_lasso():
    kinds = stress.SUITES["small"].kinds
    assert [outcome for _, outcome, _ in stress.outcomes(stress.Suite(kinds, 1), [163])] == ["converged"]


@pytest.mark.parametrize(("seed", "outcome"), [(700_753, "converged"), (700_969, "unconverged")])
@pytest.mark.filterwarnings("ignore::jaxlogreg.ConvergenceWarning")
def test_a_difference_between_columns_that_only_faint_rows_show_hides_no_gap(seed, outcome):
    """The rows are saturated in the first problem, and 1e24 times lighter than others in the second."""
    ((case, fit),) = stress.single(make_case(Kind(classes=3), seed))
    assert stress.judge(case, fit, 1e-8) == outcome
