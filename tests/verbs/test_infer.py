import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
import threadpoolctl
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxlogreg as jl
from bench import datasets
from jaxlogreg._inference import profile, sandwich

N = 120


def data(classes=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((N, 3))
    return X, (X @ rng.standard_normal((3, classes)) / 2 + rng.gumbel(size=(N, classes))).argmax(1)


def flat(params):
    """In statsmodels' order, with the intercept first."""
    return np.concatenate([params.intercept[None], params.coef])


def glm(X, y, **keywords):
    return sm.GLM(y, X, sm.families.Binomial(), **keywords)


@pytest.mark.parametrize("name", ["ucla_binary", "SAheart", "pima"])
def test_published_tables(name):
    X, y, published = datasets.published(name)
    table = jl.infer(X, y)
    assert_allclose(flat(table.params), published["coef"], atol=6e-7)
    # R takes its errors from the weights of its last iteration but one.
    assert_allclose(flat(table.stderr), published["se"], rtol=5e-5, atol=6e-7)
    assert round(table.deviance, 2) == published["deviance"]
    assert round(table.null_deviance, 2) == published["null_deviance"]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("kind", ["hessian", "robust", "clustered"])
def test_statsmodels_logit_and_mnlogit(classes, kind):
    (X, y), groups = data(classes), np.arange(N) % 17
    model = (sm.Logit if classes == 2 else sm.MNLogit)(y, sm.add_constant(X))
    ours, theirs = {
        "hessian": ({}, {}),
        "robust": ({"cov": "robust"}, {"cov_type": "HC0"}),
        "clustered": ({"groups": groups}, {"cov_type": "cluster", "cov_kwds": {"groups": groups}}),
    }[kind]
    table, peer = jl.infer(X, y, **ours), model.fit(disp=0, tol=1e-12, **theirs)
    factor = (N - 1) / (N - peer.params.size) if kind == "clustered" else 1
    assert_allclose(flat(table.params), peer.params, rtol=1e-7)
    assert_allclose(flat(table.stderr) * factor**0.5, peer.bse, rtol=1e-7)
    order = table.params.unravel(np.arange(peer.params.size))
    order = flat(order).T.ravel()
    assert_allclose(table.cov[np.ix_(order, order)] * factor, peer.cov_params(), rtol=1e-6)
    assert_allclose([table.log_likelihood, table.aic, table.bic], [peer.llf, peer.aic, peer.bic], rtol=1e-9)
    assert_allclose(table.null_deviance, -2 * peer.llnull, rtol=1e-7)
    assert_allclose(table.fit.predict_proba(X)[:, -1], peer.predict().reshape(N, -1)[:, -1], rtol=1e-7)
    if kind != "clustered":
        assert_allclose(flat(table.z), peer.tvalues, rtol=1e-7)
        assert_allclose(flat(table.pvalue), peer.pvalues, rtol=1e-6)
        ends = np.stack([flat(end).T for end in table.interval(0.9)], -1)
        assert_allclose(ends, peer.conf_int(0.1), rtol=1e-6)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("kind", ["hessian", "robust", "clustered"])
def test_statsmodels_glm_with_weights_and_offset(kind, fit_intercept, monkeypatch):
    monkeypatch.setattr(sandwich, "_ENTRIES", 28)  # groups straddle the blocks
    (X, y), rng = data(), np.random.default_rng(1)
    weight, offset, groups = rng.integers(0, 5, N), rng.standard_normal(N), rng.integers(0, 9, N)
    groups[weight == 0] = 99
    rows = np.repeat(np.arange(N), weight)
    ours, theirs = {
        "hessian": ({}, {}),
        "robust": ({"cov": "robust"}, {"cov_type": "HC0"}),
        "clustered": ({"groups": groups}, {"cov_type": "cluster", "cov_kwds": {"groups": groups[rows]}}),
    }[kind]
    table = jl.infer(X, y, sample_weight=weight, offset=offset, fit_intercept=fit_intercept, **ours)
    design, first = sm.add_constant(X) if fit_intercept else X, 1 - fit_intercept
    peer = glm(design[rows], y[rows], offset=offset[rows]).fit(tol=1e-14, **theirs)
    factor = (len(rows) - 1) / (len(rows) - len(peer.params)) if kind == "clustered" else 1
    assert_allclose(flat(table.params)[first:], peer.params, rtol=1e-7)
    assert_allclose(flat(table.stderr)[first:] * factor**0.5, peer.bse, rtol=1e-6)
    assert table.cov.shape == peer.cov_params().shape
    assert_allclose([table.deviance, table.aic, table.bic], [peer.deviance, peer.aic, peer.bic_llf])
    null = peer.null_deviance if fit_intercept else -2 * weight @ special.log_expit((2 * y - 1) * offset)
    assert_allclose(table.null_deviance, null)


def test_robust_errors_of_a_table_of_counts_are_those_of_its_trials():
    table = jl.infer([[0], [1]], [1 / 3, 2 / 3], sample_weight=[30, 45], cov="robust")
    assert table.stderr.coef[0] == pytest.approx(0.5)


def test_proportions_give_the_binomial_deviance():
    (X, _), rng = data(), np.random.default_rng(2)
    trials = rng.integers(1, 9, N)
    wins = rng.binomial(trials, special.expit(X[:, 0]))
    table = jl.infer(X, wins / trials, sample_weight=trials)
    peer = glm(sm.add_constant(X), np.c_[wins, trials - wins]).fit(tol=1e-14)
    assert_allclose(flat(table.stderr), peer.bse, rtol=1e-6)
    assert_allclose([table.deviance, table.null_deviance], [peer.deviance, peer.null_deviance])


@pytest.mark.parametrize("cov", ["hessian", "robust"])
def test_frequency_weights_in_a_two_by_two_table(cov):
    table = jl.infer([[0], [0], [1], [1]], [1, 0, 1, 0], sample_weight=[10, 20, 30, 15], cov=cov)
    assert_allclose(flat(table.params), np.log([1 / 2, 4]), rtol=1e-9)
    assert_allclose(table.stderr.coef, [0.5], rtol=1e-9)


@pytest.mark.parametrize("keywords", [{}, {"cov": "robust"}, {"firth": True}])
def test_raw_columns_change_only_the_units(keywords):
    X, y = data()
    X[:, 1] = (X[:, 1] + 1e9) - 1e9
    plain, raw = (jl.infer(X, y, **keywords) for X in (X, X * [1e6, 1, 1e-6] + [0, 1e9, 0]))
    assert_allclose(raw.params.coef * [1e6, 1, 1e-6], plain.params.coef, rtol=1e-6)
    assert_allclose(raw.stderr.coef * [1e6, 1, 1e-6], plain.stderr.coef, rtol=1e-6)
    assert_allclose(raw.deviance, plain.deviance)
    if not keywords:
        for ours, expected in zip(*(t.interval(method="profile") for t in (raw, plain)), strict=True):
            assert_allclose(ours.coef * [1e6, 1, 1e-6], expected.coef, rtol=1e-6)


@pytest.mark.parametrize("convert", [scipy.sparse.coo_array, jnp.asarray])
def test_other_forms_of_x(convert):
    X, y = data()
    X = (X * (X > 0) + [0, 0, 100]).astype(np.float32)
    table, expected = (jl.infer(X, y, groups=np.arange(N) % 11) for X in (convert(X), X.astype(float)))
    assert_allclose(table.stderr.ravel(), expected.stderr.ravel(), rtol=1e-8)
    assert table.stderr.coef.dtype == np.float64


def test_profile_ends_raise_the_deviance_by_the_quantile():
    (X, y), offset = data(), np.linspace(-1, 1, N)
    X[:, 2] = np.arange(N) < 7  # few rows, so that the profile is skewed
    y[:7] = [1, 1, 1, 1, 1, 1, 0]
    table, design = jl.infer(X, y, offset=offset), sm.add_constant(X)
    for ends in table.interval(0.99, "profile"):
        for term, end in enumerate(flat(ends)):
            held = glm(np.delete(design, term, 1), y, offset=offset + end * design[:, term]).fit(tol=1e-13)
            assert_allclose(held.deviance - table.deviance, stats.chi2.ppf(0.99, 1), rtol=1e-6)


def test_softmax_profile_of_a_saturated_table_is_that_of_its_two_classes():
    counts, X, y = np.array([9, 4, 2, 3, 8, 6]), np.repeat([[0.0], [1.0]], 3, 0), np.tile([0, 1, 2], 2)
    ends = jl.infer(X, y, sample_weight=counts).interval(method="profile")
    for other in (1, 2):
        rows = (y == 0) | (y == other)
        pair = jl.infer(X[rows], y[rows], sample_weight=counts[rows]).interval(method="profile")
        assert_allclose([flat(end)[:, other - 1] for end in ends], [flat(end) for end in pair], rtol=1e-6)


def test_profiles_are_the_same_in_chunks_on_a_shared_hessian(monkeypatch):
    table = jl.infer(*data())
    expected = table.interval(method="profile")
    monkeypatch.setattr(profile, "_DEAR", 0)
    monkeypatch.setattr(profile, "_ENTRIES", 3 * 128)
    assert_allclose(
        *([end.ravel() for end in ends] for ends in (table.interval(0.95, "profile"), expected)), 1e-6
    )


def test_intervals_cover_at_their_rate():
    rng, truth, runs = np.random.default_rng(0), np.array([0.6, -0.4, 0.0, -0.3]), 300
    covered = np.zeros(3)
    for _ in range(runs):
        X = rng.standard_normal((N, 3))
        y = rng.random(N) < special.expit(X @ truth[:3] + truth[3])
        table = jl.infer(X, y)
        intervals = (
            table.interval(),
            table.interval(method="profile"),
            jl.infer(X, y, cov="robust").interval(),
        )
        covered += [np.mean((low.ravel() < truth) & (truth < high.ravel())) for low, high in intervals]
    assert_allclose(covered / runs, 0.95, atol=3 * np.sqrt(0.95 * 0.05 / (4 * runs)))


@pytest.mark.parametrize("firth", [False, True])
def test_dependent_columns_are_named(firth):
    X, y = data()
    level = np.arange(N) % 2
    cases = {
        "Columns 'a', 'c' of X are linearly dependent": [X[:, 0], X[:, 1], 3 * X[:, 0]],
        "Columns 'b', 'c' of X and the intercept are": [X[:, 0], level, 1 - level],
        "Column 'b' of X is constant": [X[:, 0], np.full(N, 0.1), X[:, 2]],
        "Column 'c' of X is zero": [X[:, 0], X[:, 1], np.zeros(N)],
    }
    for message, columns in cases.items():
        with pytest.raises(ValueError, match=message):
            jl.infer(pd.DataFrame(dict(zip("abc", columns, strict=True))), y, firth=firth)


def test_nearly_dependent_columns_are_kept():
    X, y = data()
    mixing = np.array([[1, 1, 0], [0, 1e-4, 0], [0, 0, 1]])
    assert_allclose(jl.infer(X @ mixing, y).z.coef[1:], jl.infer(X, y).z.coef[1:], rtol=1e-5)


def test_separation_offers_firth():
    X, _ = data()
    with pytest.raises(jl.SeparationError, match="firth=True"):
        jl.infer(X, X[:, 0] > 0)


def test_the_table_names_terms_and_classes():
    X, y = data(3)
    frame = pd.DataFrame({"age": X[:, 0], "dose": X[:, 1], "sex": np.where(X[:, 2] > 0, "m", "f")})
    table = jl.infer(frame, np.array(["none", "some", "very"])[y])
    shown = table.to_frame(0.9)
    assert list(shown["term"]) == ["(intercept)", "age", "dose", "sex[m]"] * 2
    assert list(shown["class"]) == ["some"] * 4 + ["very"] * 4
    assert_allclose(shown["odds_ratio"], np.exp(flat(table.params).T.ravel()))
    assert_allclose(shown["odds_high"], np.exp(flat(table.interval(0.9)[1]).T.ravel()))
    assert "against 'none'" in repr(table)
    assert "sex[m]" in table._repr_html_()


def test_the_result_owns_its_data_and_pickles():
    (X, y), offset = data(), np.linspace(-1, 1, N)
    table = jl.infer(X, y, offset=offset)
    expected = table.interval(method="profile")[0].ravel()
    X[:], offset[:], table.params.coef[:] = 0, 0, 0
    assert_allclose(pickle.loads(pickle.dumps(table)).interval(method="profile")[0].ravel(), expected, 1e-12)


def test_bad_requests_are_refused():
    X, y = data()
    for keywords, error, message in [
        ({"l2": 1.0}, TypeError, "does not take l2="),
        ({"class_weight": "balanced"}, TypeError, "does not take class_weight="),
        ({"cov": "HC3"}, ValueError, "cov is 'HC3'"),
        ({"groups": np.zeros(N)}, ValueError, "only one group"),
        ({"sample_weight": np.ones((2, N))}, ValueError, "takes one model"),
    ]:
        with pytest.raises(error, match=message):
            jl.infer(X, y, **keywords)
    with pytest.raises(ValueError, match="cannot honour robust"):
        jl.infer(X, y, cov="robust").interval(method="profile")
    with pytest.raises(ValueError, match="method is 'exact'"):
        jl.infer(X, y).interval(method="exact")
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda X: jl.infer(X, y))(X)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.usefixtures("small_blocks")
def test_many_blocks_of_rows_equal_their_frequencies(classes):
    (X, y), rng = data(classes), np.random.default_rng(3)
    rows = rng.integers(0, N, 150_001)
    offset = rng.standard_normal((N, classes) if classes > 2 else N)
    many = jl.infer(X[rows], y[rows], offset=offset[rows])
    few = jl.infer(X, y, offset=offset, sample_weight=np.bincount(rows))
    assert many._profile.study.objective.blocks.used > 1
    assert_allclose(many.params.ravel(), few.params.ravel(), rtol=1e-8)
    assert_allclose(many.cov, few.cov, rtol=1e-8)
    assert_allclose(many.deviance, few.deviance, rtol=1e-11)


def test_blas_gets_its_threads_back_even_after_an_error():
    X, y = data()
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = threadpoolctl.threadpool_info()
        jl.infer(X, y)
        with pytest.raises(jl.SeparationError):
            jl.infer(X, X[:, 0] > 0)
        assert all(pool in threadpoolctl.threadpool_info() for pool in before)
