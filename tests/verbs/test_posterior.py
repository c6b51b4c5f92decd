import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, special, stats

import jaxlogreg as jl
from bench import datasets
from jaxlogreg._inference import sampler

N = 120
# Separated, so that the posterior has a wall on one side and the prior's tail on the other.
SKEWED_X, SKEWED_Y = np.array([[-2.0], [-1], [-0.5], [0.5], [1], [3]]), np.array([0, 0, 0, 1, 1, 1])


def data(classes=2):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((N, 3))
    return X + 1, (X @ rng.standard_normal((3, classes)) / 2 + rng.gumbel(size=(N, classes))).argmax(1)


def reference(X, y, weight, offset, scale, fit_intercept):
    """The mode, covariance and evidence, with the intercept last and one column for each class's logit."""
    classes = y.max() + 1
    design = np.c_[X, np.ones(N)] if fit_intercept else X
    outputs, width = 1 if classes == 2 else classes, design.shape[1]
    rows = np.eye(width) / np.append(scale, 1)[:width]
    if fit_intercept:
        rows[-1] = np.average(design, 0, weight) / 10
    precision = np.kron(rows.T @ rows, np.eye(outputs))

    def parts(beta):
        logits = design @ beta.reshape(width, outputs) + offset.reshape(N, -1)
        log_proba = special.log_softmax(np.c_[np.zeros((N, classes - outputs)), logits], 1)
        proba, seen = np.exp(log_proba)[:, -outputs:], np.eye(classes)[y, -outputs:]
        spread = proba[:, :, None] * (np.eye(outputs) - proba[:, None])
        hessian = np.einsum("n,ni,nj,nab->iajb", weight, design, design, spread).reshape(precision.shape)
        energy = beta @ precision @ beta / 2 - weight @ log_proba[np.arange(N), y]
        return energy, (design.T * weight @ (proba - seen)).ravel() + precision @ beta, hessian + precision

    mode = optimize.root(lambda beta: parts(beta)[1:], np.zeros(len(precision)), jac=True, tol=1e-13).x
    energy, _, hessian = parts(mode)
    centring = np.kron(np.eye(width), np.eye(outputs) - (outputs > 1) / outputs)
    evidence = (np.linalg.slogdet(precision)[1] - np.linalg.slogdet(hessian)[1]) / 2 - energy
    return mode, centring @ np.linalg.inv(hessian) @ centring, evidence


@pytest.mark.parametrize(("classes", "fit_intercept"), [(2, True), (2, False), (3, True)])
def test_laplace_is_the_normal_at_the_mode(classes, fit_intercept):
    (X, y), rng, scale = data(classes), np.random.default_rng(1), np.array([0.2, 1, 5])
    weight, offset = rng.integers(0, 4, N), rng.standard_normal((N, classes) if classes > 2 else N)
    keywords = {"sample_weight": weight, "offset": offset, "fit_intercept": fit_intercept}
    post = jl.laplace(X, y, prior_scale=scale, **keywords)
    mode, cov, evidence = reference(X, y, weight, offset, scale, fit_intercept)
    assert_allclose(post.mean.ravel()[: len(mode)], mode, atol=1e-9)
    assert_allclose(post.cov, cov, atol=1e-10)
    assert_allclose(
        post.interval(0.9)[1].ravel()[: len(mode)], stats.norm.ppf(0.95, mode, np.diag(cov) ** 0.5)
    )
    assert_allclose(post.log_evidence, evidence, rtol=1e-10)
    assert_allclose(post.draws.coef.std(0), post.sd.coef, rtol=0.05)
    assert_allclose(post.predict_proba(X, offset=offset).sum(1), 1)


def test_the_default_prior_follows_each_columns_spread():
    X, y = data()
    post = jl.laplace(X, y)
    assert_allclose(post.cov, jl.laplace(X, y, prior_scale=2.5 / X.std(0)).cov)
    for other in (X * [1e6, 1, 1e-6] + [0, 1e9, 0], scipy.sparse.csr_array(X)):
        same = jl.laplace(other, y)
        assert_allclose(same.log_evidence, post.log_evidence)
        assert_allclose(same.predict_proba(other), post.predict_proba(X), atol=1e-6)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    named = jl.laplace(frame, y, prior_scale={"b": 0.1})
    assert_allclose(
        named.cov, jl.laplace(X, y, prior_scale=[2.5 / X[:, 0].std(), 0.1, 2.5 / X[:, 2].std()]).cov
    )
    assert list(named.to_frame()["term"]) == ["(intercept)", "a", "b", "c"]
    assert_allclose(named.predict_proba(frame[["c", "a", "b"]]), named.predict_proba(frame))


def test_a_flat_prior_gives_the_maximum_likelihood_errors_and_no_evidence():
    post, table = jl.laplace(*data(), prior_scale=np.inf), jl.infer(*data())
    assert_allclose(post.cov, table.cov)
    assert post.log_evidence is None


def test_laplace_predictions_match_integration_however_wide_the_logit():
    post = jl.laplace(*data())
    rows = np.array([[0.0, 0, 0], [9, -3, 4], [40, 60, -50], [-900, 0, 300]])
    design, (low, high) = np.c_[rows, np.ones(4)], post.predict_interval(rows, 0.8)
    for row, proba in enumerate(post.predict_proba(rows)):
        logit = stats.norm(design[row] @ post.mean.ravel(), np.sqrt(design[row] @ post.cov @ design[row]))
        mean = integrate.quad(lambda z, logit=logit: logit.sf(z) * stats.logistic.pdf(z), -40, 40)[0]
        assert_allclose(proba, [1 - mean, mean], atol=1e-8)
        assert_allclose([low[row, 1], high[row, 1]], special.expit(logit.interval(0.8)))
    assert_allclose(low[:, 0], 1 - high[:, 1], atol=1e-15)


def assert_within_monte_carlo_error(post, mean, sd, error=0):
    ours = post.sd.ravel() / post.ess.ravel() ** 0.5
    assert (abs(post.mean.ravel() - mean) < 4 * np.hypot(ours, error)).all()
    assert_allclose(post.sd.ravel(), sd, rtol=0.06)


def test_wells_as_stan_samples_it():
    X, y, stan = datasets.published("wells_posterior")
    post = jl.sample(X, y, prior_scale=np.inf)
    assert_within_monte_carlo_error(post, *(np.roll(stan[name], -1) for name in ("mean", "sd", "mcse_mean")))


def test_a_skewed_posterior_where_laplace_is_wrong():
    slope, intercept = np.meshgrid(np.linspace(-10, 60, 701), np.linspace(-50, 50, 801))
    logits = slope[..., None] * SKEWED_X[:, 0] + intercept[..., None]
    prior = (slope / 10) ** 2 + ((intercept + slope * SKEWED_X.mean()) / 10) ** 2
    mass = special.softmax(special.log_expit((2 * SKEWED_Y - 1) * logits).sum(-1) - prior / 2)
    mean = np.array([(mass * grid).sum() for grid in (slope, intercept)])
    sd = np.sqrt([(mass * grid**2).sum() for grid in (slope, intercept)] - mean**2)
    proba = (mass * special.expit(slope + intercept)).sum()

    post, normal = (verb(SKEWED_X, SKEWED_Y, prior_scale=10) for verb in (jl.sample, jl.laplace))
    assert_within_monte_carlo_error(post, mean, sd)
    assert_allclose([mass[slope <= end.coef[0]].sum() for end in post.interval(0.9)], [0.05, 0.95], atol=0.02)
    assert_allclose(post.predict_proba([[1.0]])[0, 1], proba, atol=0.004)
    assert mean[0] - normal.mean.coef[0] > 0.7 * sd[0]
    assert proba - normal.predict_proba([[1.0]])[0, 1] > 0.1


def test_a_softmax_with_no_columns_has_a_dirichlet_posterior():
    counts = np.array([2, 5, 13])
    post = jl.sample(np.empty((3, 0)), [0, 1, 2], sample_weight=counts, prior_scale=np.inf)
    logs, spreads = special.digamma(counts), special.polygamma(1, counts)
    assert_within_monte_carlo_error(post, logs - logs.mean(), np.sqrt(spreads / 3 + spreads.sum() / 9))
    row = np.empty((1, 0))
    assert_allclose(post.predict_proba(row)[0], counts / 20, atol=0.008)
    assert_allclose(
        np.squeeze(post.predict_interval(row, 0.8)), stats.beta.interval(0.8, counts, 20 - counts), atol=0.015
    )


def test_raw_columns_sample_as_well_as_scaled_ones():
    X, y = data()
    scaled, raw = jl.sample(X, y), jl.sample(X * [1e6, 1, 1e-6] + [0, 1e9, 0], y)
    assert raw.ess.ravel().min() > 2000
    assert raw.rhat.ravel().max() < 1.01
    assert_allclose(raw.mean.coef * [1e6, 1, 1e-6], scaled.mean.coef, atol=0.02)
    assert_allclose(raw.sd.coef * [1e6, 1, 1e-6], scaled.sd.coef, rtol=0.07)


def test_draws_are_seeded_and_counted(capsys):
    first, again, other = (
        jl.sample(*data(), draws=4001, seed=seed, progress=seed == 2) for seed in (1, 1, 2)
    )
    assert "draw" in capsys.readouterr().err
    assert (first.draws.coef.shape, first.draws.intercept.shape) == ((4001, 3), (4001,))
    assert_array_equal(first.draws.coef, pickle.loads(pickle.dumps(again)).draws.coef)
    assert not np.array_equal(first.draws.coef, other.draws.coef)
    assert list(first.to_frame()) == ["term", "mean", "sd", "low", "high", "rhat", "ess"]


def test_predictions_run_in_blocks():
    post, rows = jl.sample(*data()), np.random.default_rng(0).standard_normal((3000, 3))
    tracemalloc.start()
    mean, ends = post.predict_proba(rows), post.predict_interval(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * 4000 * 8 / 4
    proba = special.expit(post.draws.coef @ rows[::29].T + post.draws.intercept[:, None])
    assert_allclose(mean[::29, 1], proba.mean(0))
    assert_allclose(np.array(ends)[:, ::29, 1], np.quantile(proba, [0.025, 0.975], 0), atol=1e-6)
    assert post.predict_proba(rows[:0]).shape == (0, 2)


def test_credible_intervals_cover_parameters_drawn_from_the_prior():
    rng, runs, covered = np.random.default_rng(0), 200, 0
    for _ in range(runs):
        X, coef = rng.standard_normal((N, 3)), rng.normal(0, 0.5, 3)
        y = rng.random(N) < special.expit(X @ coef)
        low, high = jl.laplace(X, y, prior_scale=0.5, fit_intercept=False, draws=1).interval()
        covered += np.mean((low.coef < coef) & (coef < high.coef)) / runs
    assert_allclose(covered, 0.95, atol=3 * np.sqrt(0.95 * 0.05 / (3 * runs)))


def test_too_few_draws_warn():
    with pytest.warns(jl.ConvergenceWarning, match="effective sample size"):
        jl.sample(*data(), draws=100)


def test_divergences_and_stuck_chains_warn(monkeypatch):
    def spoil(self):
        self.target = self.target._replace(root=self.target.root * 1e4)

    monkeypatch.setattr(sampler.Sampler, "_warm_up", spoil)
    with pytest.warns(jl.ConvergenceWarning, match="effective sample size is 0.*diverged"):
        assert jl.sample(*data()).divergences


@pytest.mark.parametrize("verb", [jl.laplace, jl.sample])
def test_an_improper_posterior_raises(verb):
    X, y = data()
    with pytest.raises(jl.SeparationError, match="improper: pass a finite prior_scale"):
        verb(X, X[:, 0] > 1, prior_scale=[np.inf, 1, 1])
    with pytest.raises(ValueError, match=r"Columns 0, 2 of X are linearly dependent.*improper"):
        verb(X[:, [0, 1, 0]], y, prior_scale=np.inf)


def test_a_proper_prior_serves_dependent_columns_and_an_absent_class():
    X, y = data()
    post = jl.laplace(X[:, [0, 1, 0]], y, prior_scale=3)
    difference = np.array([1, 0, -1, 0])
    assert_allclose(difference @ post.cov @ difference, 2 * 3**2)
    assert jl.laplace(X, 0 * y, classes=[0, 1]).mean.intercept < -4


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"l2": 1.0}, TypeError, "does not take l2="),
        ({"prior_scale": 0}, ValueError, "prior_scale is 0.0"),
        ({"prior_scale": [1, np.nan, 1]}, ValueError, r"prior_scale\[1\] is nan"),
        ({"prior_scale": [1, 1]}, ValueError, "prior_scale has shape"),
        ({"draws": 3}, ValueError, "draws is 3"),
        ({"draws": 10**10}, ValueError, "fewer draws"),
    ],
)
def test_bad_requests_are_refused(keywords, error, message):
    with pytest.raises(error, match=message):
        jl.sample(*data(), **keywords)
