"""Separation is never missed or falsely reported, and its error says what to do."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.datasets import load_iris

import jaxlogreg as jl
from bench import datasets, reference, stress
from bench.hard_problems import Kind, make_case
from jaxlogreg._solvers import cone
from jaxlogreg._solvers.cone import Labelled
from jaxlogreg._solvers.separation import lone_causes


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 5))
    return X, (rng.random(60) < special.expit(X[:, 0])).astype(int)


def rare(y, label=1):
    """An indicator of three rows, all of one class."""
    return np.isin(np.arange(len(y)), np.flatnonzero(y == label)[:3])


def is_separated(data):
    return cone.is_separated(data, 512)


def labelled(X, y, fit_intercept=True):
    return Labelled(X, np.arange(len(y)), np.eye(y.max() + 1, dtype=bool)[y], fit_intercept)


@pytest.mark.parametrize("disguise", [lambda x: x, lambda x: 1 - x, lambda x: 1e-9 * x, lambda x: 1e9 + x])
def test_an_indicator_of_one_class_is_named(data, disguise):
    X, y = data
    X[:, 3] = disguise(rare(y) * 1.0)
    with pytest.raises(jl.SeparationError, match=r"by column 3 of X:.*l2=.*firth=True"):
        jl.fit(X, y)
    with pytest.raises(jl.SeparationError, match="by column 'd' of X:"):
        jl.fit(pd.DataFrame(X, columns=list("abcde")), y)


def test_columns_that_separate_together_are_named_despite_ties(data):
    X, y = data
    X[:, [1, 4]] = 0.1 * X[:, [1, 4]].round() + 0.7
    side = (X[:, 1] + X[:, 4] - 1.4).round(6)
    with pytest.raises(jl.SeparationError, match="columns 1, 4 of X, taken together"):
        jl.fit(X, np.where(side == 0, y, side > 0))


def test_only_unpenalized_columns_can_separate(data):
    X, y = data
    X[:, 3] = rare(y)
    assert jl.fit(X, y, l2=1e-3, penalty_weight=[0, 0, 0, 1, 0]).converged
    with pytest.raises(jl.SeparationError, match=r"column 3 .*penalty_weight"):
        jl.fit(X, y, l2=1e-3, penalty_weight=[1, 1, 1, 0, 1])


def test_the_lightest_row_prevents_separation_and_a_weightless_one_does_not(data):
    X, y = data
    X[:, 3], weight = rare(y) | (np.arange(60) == y.argmin()), np.ones(60)
    weight[y.argmin()] = 1e-12
    assert jl.fit(X, y, sample_weight=weight).converged
    weight[y.argmin()] = 0
    with pytest.raises(jl.SeparationError, match="column 3"):
        jl.fit(X, y, sample_weight=weight)


def test_a_proportion_counts_as_both_classes(data):
    X, y = data
    X[:, 3] = rare(y)
    assert jl.fit(X, np.where(np.arange(60) == y.argmax(), 0.999, y)).converged


def test_a_class_without_rows_is_named(data):
    X, y = data
    with pytest.raises(jl.SeparationError, match="label 'yes'"):
        jl.fit(X, np.array(["no", "yes"])[y], sample_weight=1 - y)
    with pytest.raises(jl.SeparationError, match="label 2"):
        jl.fit(X, y, classes=[0, 1, 2])


def test_each_member_of_a_batch_has_its_own_verdict(data):
    X, y = data
    spoiler = np.arange(60) == y.argmin()
    X[:, 3] = X[:, 2] + (rare(y) | spoiler)
    with pytest.warns(jl.ConvergenceWarning, match="1 had no finite optimum"):
        fits = jl.sweep(X, y, sample_weight=np.stack([np.ones(60), ~spoiler]))
    assert fits.status.tolist() == [jl.Status.CONVERGED, jl.Status.SEPARATED]


@pytest.mark.parametrize("form", [jnp.asarray, np.asarray])
@pytest.mark.parametrize("size", [1e3, 1e6])
def test_an_outlier_is_not_separation(data, form, size):
    X, y = data
    X[y.argmax(), 0] = size
    fit, without = jl.fit(form(X), y), jl.fit(X, y, sample_weight=X[:, 0] < size)
    assert fit.converged
    np.testing.assert_allclose(fit.coef, without.coef, atol=1e-3)


def test_a_jax_call_reports_separation_in_float32(data):
    X, y = data
    assert jl.fit(jnp.asarray(X), (X[:, 0] > X[:, 1]) * 1).status == jl.Status.SEPARATED
    for column in (rare(y), X[:, 2] + rare(y)):
        X[:, 3] = column
        assert jl.fit(jnp.asarray(X), y).status == jl.Status.SEPARATED


def test_a_float32_objective_too_small_to_resolve_is_not_called_converged():
    suite = stress.SUITES["float32"]
    ((case, fit),) = suite.solve(make_case(suite.kinds[3], 2385))
    assert fit.objective < 1e-20
    assert stress.judge(case, fit, suite.tol) == "unconverged"


@pytest.mark.parametrize("seed", [39, 99, 141, 249, 1461])
def test_a_jax_call_outside_jit_is_not_misled_by_the_solvers_signs(seed):
    """Thin overlaps and uneven weights mimic separation in float32, or hide it."""
    suite = stress.SUITES["float32"]
    ((case, fit),) = suite.solve(make_case(suite.kinds[3], seed))
    assert stress.judge(case, fit, suite.tol) in ("converged", "separated")
    assert isinstance(fit.coef, jax.Array)
    assert fit.coef.dtype == np.float32


def test_nor_is_an_unpenalized_call_under_jit():
    outcomes = stress.outcomes(stress.SUITES["jit"], [77, 129, 227, 239, 359])
    assert [outcome for _, outcome, _ in outcomes] == ["unconverged", *["separated"] * 3, "unconverged"]


@pytest.mark.parametrize("seed", [18, 129, 227, 337])
def test_a_traced_strength_of_zero_gives_no_verdict_on_very_uneven_weights(seed):
    case = make_case(stress.SUITES["jit"].kinds[seed % 2], seed)
    fit = jax.vmap(lambda l2: jl.fit(case.X, case.y, **{**case.keywords, "l2": l2}))(jnp.array([0, 1.0]))
    assert fit.status.tolist() == [jl.Status.STALLED, jl.Status.CONVERGED]


@pytest.mark.parametrize("wrap", [jax.jit, lambda fit: fit])
def test_rows_that_a_sampled_hessian_misses_are_seen_to_be_separated(wrap):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40_000, 30)).astype(np.float32)
    y = 1 * (rng.random(len(X)) < special.expit(X[:, 2]))
    status = wrap(lambda X: jl.fit(X, y).status)
    X[:, 1] = X[:, 0]
    assert status(jnp.array(X)) == jl.Status.CONVERGED
    X[:, 1] += rare(y)
    assert status(jnp.array(X)) == jl.Status.SEPARATED


def test_each_member_of_a_vmap_gets_its_own_verdict(data):
    X, y = data
    X[:, 3] = rare(y)
    # Rows this light move no float32 objective, but they alone make the column separate.
    weight = np.where(X[:, 3] > 0, 1e-12, 1)
    fits = jax.vmap(lambda y: jl.fit(X, y, sample_weight=weight))(
        jnp.array([y, np.where(X[:, 3].cumsum() == 1, 0, y)])
    )
    assert (fits.status == jl.Status.SEPARATED.value).tolist() == [True, False]


def test_pieces_of_a_stream_are_judged_together(data):
    X, y = data
    X[:, 3] = rare(y)
    with pytest.raises(jl.SeparationError, match="column 3"):
        jl.fit(jl.Chunks(lambda: ((X[start::2], y[start::2]) for start in (0, 1))))


@pytest.mark.parametrize(
    ("load", "cause"),
    [
        (lambda: load_iris(return_X_y=True), "columns 2, 3 of X, each on its own"),
        (datasets.breast_cancer, "a combination"),
        (datasets.adult, "columns 8, 13, 26, 73, 86 of X"),
        (lambda: datasets.sms()[:2], "more of X"),
    ],
)
def test_separated_public_data(load, cause):
    with pytest.raises(jl.SeparationError, match=cause):
        jl.fit(*load())


@pytest.mark.parametrize("load", [datasets.spambase, datasets.pima])
def test_public_data_with_a_finite_optimum(load):
    assert jl.fit(*load()).converged
    assert not is_separated(labelled(*load()))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_exact_test_finds_the_few_rows_that_matter(form):
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(20_000, 4)), rng.integers(2, size=20_000)
    X[:, 3], rows = X[:, 2], [7001, 7002, 15_003]
    X[rows, 3] += 1
    y[rows] = 1
    assert is_separated(labelled(form(X), y))
    y[rows[2]] = 0
    assert not is_separated(labelled(form(X), y))


@pytest.mark.parametrize("kind", [Kind(), Kind(classes=4), Kind(classes=3, fit_intercept=False)])
def test_the_exact_test_agrees_with_a_linear_program(kind):
    for seed in range(100):
        case = make_case(kind, seed)
        belongs = reference.shares_of(case) > 0
        rows = Labelled(case.X, np.flatnonzero(case.keywords["sample_weight"]), belongs, kind.fit_intercept)
        expected = reference.is_separated(case)
        assert is_separated(rows) == expected, seed
        assert expected or not len(lone_causes(rows)), seed


def test_ties_on_nearly_collinear_columns_are_not_broken_by_our_own_rounding():
    case = make_case(Kind(fit_intercept=False), 802_980)
    assert reference.is_separated(case)
    assert is_separated(labelled(case.X, case.y, fit_intercept=False))
