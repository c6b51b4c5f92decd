"""`tune`, against grids and fresh rows."""

import numpy as np
import pytest
import scipy.integrate

import jaxlogreg as jl
from bench import datasets
from jaxlogreg._arrays import numerics
from jaxlogreg._boundary.problem import read_problem
from jaxlogreg._verbs.criteria import Criteria


def data(classes=2, n=120, d=6):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    coef = np.array([[1, -1, 0], [-0.5, 0.5, 1], [0.75, -0.75, 0]])[:, :classes]
    return X, (X[:, :3] @ coef + rng.gumbel(size=(n, classes))).argmax(1)


def log_evidence(fit, X, y):
    """By the textbook formula, with a flat prior on the intercept."""
    n, precision = len(y), 2 * len(y) * fit.l2 * fit.penalty_weight
    hessian = n * jl.analytic.hessian(fit.params, X, y, l2=fit.l2, penalty_weight=fit.penalty_weight)
    return (
        -n * fit.objective + (np.log(precision).sum() + np.log(2 * np.pi) - np.linalg.slogdet(hessian)[1]) / 2
    )


def criterion_at(name, X, y, **keywords):
    fit = jl.fit(X, y, l2=0.05, tol=1e-14, **keywords)
    with numerics(host=True):
        result = next(getattr(Criteria(read_problem(X, y, keywords), fit, "tune"), name)([0]))
        return result.value, result.gradient()


@pytest.mark.parametrize("classes", [2, 3])
def test_beats_a_grid_on_one_step_leave_one_out(classes, monkeypatch):
    monkeypatch.setattr("jaxlogreg._verbs.refits._TOLERANCE", np.inf)
    X, y = data(classes)
    X = X * np.logspace(-2, 3, 6)
    fit = jl.tune(X, y)
    assert fit.converged
    tuned = jl.cross_validate(X, y, l2=fit.l2, folds="loo").mean_score
    assert tuned <= jl.cross_validate(X, y, folds="loo").mean_score.min() + 1e-9


def test_is_not_misled_by_outliers_that_flatter_one_step():
    X, y = datasets.spambase()
    # Refits put the best strength at 2e-4, and one step at 4e-6.
    assert 5e-5 < jl.tune(datasets.standardized(X), y).l2 < 1e-3


def test_beats_a_grid_on_the_evidence():
    X, y = data()
    on_grid = [log_evidence(fit, X, y) for fit in jl.sweep(X, y, l2=np.geomspace(1, 1e-4, 100))]
    assert log_evidence(jl.tune(X, y, criterion="evidence"), X, y) >= max(on_grid)


def test_the_evidence_is_near_the_integral():
    X, y = data()
    grid, precision = np.linspace(-4, 4, 201), 2 * 120 * 0.05
    logits = (grid[:, None, None] * X[:, 0] + grid[:, None]) * (2 * y - 1)
    prior = np.exp(-precision * grid**2 / 2) * np.sqrt(precision / (2 * np.pi))
    integral = scipy.integrate.trapezoid(
        prior * scipy.integrate.trapezoid(jl.sigmoid(logits).prod(-1), grid), grid
    )
    assert -120 * criterion_at("evidence", X[:, :1], y)[0] == pytest.approx(np.log(integral), abs=0.02)


@pytest.mark.parametrize("name", ["loo", "evidence"])
@pytest.mark.parametrize(("classes", "n", "d"), [(2, 120, 6), (3, 120, 6), (2, 40, 150)])
def test_gradients_match_differences(name, classes, n, d):
    (X, y), rng = data(classes, n, d), np.random.default_rng(1)
    weight, direction = rng.uniform(0.5, 2, d) * (np.arange(d) != 4), rng.standard_normal(d)
    keywords = {
        "sample_weight": rng.uniform(0.5, 3, n),
        "class_weight": "balanced" if name == "loo" else None,
    }
    above, below, middle = (
        criterion_at(name, X, y, penalty_weight=weight * np.exp(step * direction), **keywords)
        for step in (1e-3, -1e-3, 0)
    )
    assert middle[1] @ direction == pytest.approx((above[0] - below[0]) / 2e-3, rel=1e-3)


@pytest.mark.parametrize("criterion", ["loo", "evidence"])
def test_a_strength_a_column_wins_on_fresh_rows_when_most_are_noise(criterion):
    X, y = data(n=5200, d=40)
    train, fresh = (X[:200], y[:200]), (X[200:], y[200:])
    fit = jl.tune(*train, criterion=criterion, per_feature=True)
    assert fit.score(*fresh) < jl.sweep(*train, l2="auto").score(*fresh).min()
    assert fit.penalty_weight[:3].max() < np.median(fit.penalty_weight[3:])
    np.testing.assert_allclose(
        jl.fit(*train, l2=fit.l2, penalty_weight=fit.penalty_weight).coef, fit.coef, atol=1e-5
    )


def test_labels_that_are_noise_get_no_coefficients():
    X, y = data()
    X = X - np.stack([X[y == k].mean(0) for k in (0, 1)])[y]
    fit = jl.tune(X + 0.01 * y[:, None], y)
    assert abs(fit.coef).max() < 1e-4


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"criterion": "aic"}, ValueError, "criterion is 'aic'"),
        ({"l1": 0.1}, TypeError, "does not take l1="),
        ({"criterion": "evidence", "class_weight": "balanced"}, ValueError, "With class_weight"),
        ({"penalty_weight": 0}, ValueError, "no strength to tune"),
        ({"sample_weight": np.ones((2, 120))}, ValueError, "once for each"),
    ],
)
def test_refusals(keywords, error, message):
    with pytest.raises(error, match=message):
        jl.tune(*data(), **keywords)


@pytest.mark.parametrize("criterion", ["loo", "evidence"])
def test_strengths_by_column_do_not_depend_on_the_units(criterion):
    (X, y), units = data(), np.array([1e-4, 1e-2, 1, 1e2, 1e4, 1e6])
    plain, raw = (jl.tune(X, y, criterion=criterion, per_feature=True) for X in (X / X.std(0), X * units))
    np.testing.assert_allclose(raw.coef * units * X.std(0), plain.coef, atol=5e-3)
