import numpy as np
import pytest

import jaxlogreg as jl
from tests import oracle

X, Y = oracle.problem()


@pytest.mark.parametrize(
    ("x", "y", "counts"),
    [([0, 0, 1, 1], [1, 0, 1, 0], [1000, 2000, 3000, 1500]), ([0, 1], [0.33333, 0.66667], [3000, 4500])],
    ids=["labels", "proportions"],
)
def test_a_large_table_has_the_standard_error_of_its_closed_form(x, y, counts):
    boot = jl.bootstrap(np.c_[x], y, sample_weight=counts, num=2000)
    assert boot.stderr.coef[0] == pytest.approx(0.05, rel=0.05)
    low, high = boot.interval(0.95)
    np.testing.assert_allclose([low.coef[0], high.coef[0]], np.log(4) + np.array([-0.098, 0.098]), atol=0.01)


@pytest.mark.parametrize("classes", [2, 3])
def test_each_replicate_is_the_fit_of_resampled_rows(classes):
    (X, y), model = oracle.problem(classes), {"l2": 0.01, "standardize": True, "class_weight": "balanced"}
    boot = jl.bootstrap(X, y, num=12, seed=3, **model)
    for fit, rows in zip(
        boot.fits, np.random.default_rng(3).integers(len(X), size=(12, len(X))), strict=True
    ):
        oracle.assert_same_fit(fit, jl.fit(X[rows], y[rows], **model))
    oracle.assert_same_fit(boot.fit, jl.fit(X, y, **model))


@pytest.mark.parametrize(
    "y", [Y, 0.03 + 0.94 * Y, jl.sigmoid(X[:, 0])], ids=["labels", "smoothed", "measured"]
)
def test_integer_weights_equal_repeated_rows(y):
    weight = oracle.frequencies()
    weighted = jl.bootstrap(X, y, l2=[0.1, 0.01], num=8, sample_weight=weight)
    repeated = jl.bootstrap(X.repeat(weight, 0), y.repeat(weight), l2=[0.1, 0.01], num=8)
    assert weighted.fits.shape == (8, 2)
    oracle.assert_same_fit(weighted.fits, repeated.fits)


def test_failed_replicates_are_reported_and_left_out():
    rare = np.isin(np.arange(len(X)), [*np.flatnonzero(Y)[:2], *np.flatnonzero(1 - Y)[:2]])
    with pytest.warns(jl.ConvergenceWarning, match="no finite optimum"):
        boot = jl.bootstrap(np.c_[X[:, :5], rare], Y, num=48)
    assert 0 < boot.fits.converged.sum() < 48
    np.testing.assert_allclose(boot.stderr.coef, boot.fits.coef[boot.fits.converged].std(0, ddof=1))
