import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy import optimize, special

import jaxlogreg as jl
from bench import datasets

N = 120


def separated():
    X = np.random.default_rng(0).standard_normal((N, 3))
    return X, (X[:, 0] + X[:, 1] > 0.3).astype(int)


def flat(params):
    return np.concatenate([params.intercept[None], params.coef])


def penalized_loss(beta, design, y, weight, offset=0):
    logits = design @ beta + offset
    information = design.T * (weight * special.expit(logits) * special.expit(-logits)) @ design
    return -weight @ special.log_expit((2 * y - 1) * logits) - np.linalg.slogdet(information)[1] / 2


def test_endometrial_as_published():
    X, y, published = datasets.published("endometrial_firth")
    table = jl.infer(X, y, firth=True)
    assert_allclose(flat(jl.fit(X, y, firth=True).params), published["logistf_coef"], atol=1e-6)
    assert_allclose(flat(table.params), published["coef"], atol=6e-6)
    assert_allclose(flat(table.stderr), published["se"], atol=6e-6)
    assert round(table.deviance, 3) == published["deviance"]
    ends = np.stack([flat(end) for end in table.interval(method="profile")], 1)
    assert_allclose(ends, published["logistf_profile_ci95"], atol=1e-6)


def test_a_two_by_two_table_gains_half_a_count_in_each_cell():
    X, y = np.array([[0.0]] * 4 + [[1.0]] * 3), [1, 1, 0, 0, 1, 1, 1]
    assert_allclose(flat(jl.fit(X, y, firth=True).params), [0, np.log(7)], atol=1e-7)


def test_a_softmax_table_gains_half_a_count_in_each_cell():
    counts = np.array([[5, 0, 2], [0, 3, 0]])
    X, y = np.repeat([[0.0], [1.0]], 3, 0), np.tile([0, 1, 2], 2)
    fit = jl.fit(X, y, sample_weight=counts.ravel(), firth=True)
    proba = (counts + 0.5) / (counts + 0.5).sum(1, keepdims=True)
    assert_allclose(fit.predict_proba([[0], [1]]), proba, rtol=1e-6)
    assert_allclose([fit.coef.sum(), fit.intercept.sum()], 0, atol=1e-12)
    log_det = (2 * np.log(counts.sum(1)) + np.log(proba).sum(1)).sum()
    assert_allclose(fit.objective * counts.sum(), -(counts * np.log(proba)).sum() - log_det / 2)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_minimum_of_the_penalized_likelihood(fit_intercept):
    (X, y), rng = separated(), np.random.default_rng(1)
    weight, offset = rng.integers(0, 4, N), rng.standard_normal(N)
    fit = jl.fit(X, y, sample_weight=weight, offset=offset, fit_intercept=fit_intercept, firth=True)
    beta, design = flat(fit.params)[1 - fit_intercept :], np.c_[np.ones(N), X][:, 1 - fit_intercept :]
    assert_allclose(fit.objective * weight.sum(), penalized_loss(beta, design, y, weight, offset))
    assert_allclose(
        optimize.approx_fprime(beta, penalized_loss, 1e-7, design, y, weight, offset), 0, atol=1e-5
    )


def test_inputs_that_describe_the_same_model():
    X, y = separated()
    expected = jl.fit(X, y, firth=True).predict_proba(X)
    for other in (X * [1e6, 1, 1e-6] + [0, 1e6, 0], scipy.sparse.csr_array(X)):
        assert_allclose(jl.fit(other, y, firth=True).predict_proba(other), expected, atol=1e-6)
    by_class = jl.fit(X, y, class_weight={1: 3}, firth=True)
    assert_allclose(by_class.coef, jl.fit(X, y, sample_weight=1 + 2 * y, firth=True).coef)
    repeated = np.c_[X[:, :2], X[:, 0]]
    proba = jl.fit(X[:, :2], y, firth=True).predict_proba(X[:, :2])
    assert_allclose(jl.fit(repeated, y, firth=True).predict_proba(repeated), proba, atol=1e-6)


def test_an_absent_class_has_a_finite_intercept():
    fit = jl.fit(np.empty((9, 0)), np.zeros(9), classes=[0, 1], firth=True)
    assert_allclose(fit.intercept, np.log(0.5 / 9.5), rtol=1e-6)


def test_a_jax_call_maps_and_marks_invalid_members():
    X, y = separated()
    weight = jnp.ones((2, N)).at[1, 0].set(-1)
    fits = jax.jit(jax.vmap(lambda weight: jl.fit(X, y, sample_weight=weight, firth=True)))(weight)
    assert fits.status.tolist() == [jl.Status.CONVERGED, jl.Status.INVALID]
    assert_allclose(fits.objective[0], jl.fit(X, y, firth=True).objective, atol=2e-6)
    assert np.isnan(fits.coef[1]).all()


def test_derivatives_in_the_weights_match_the_closed_form():
    X, y = np.array([[0.0], [0.0], [1.0], [1.0]]), np.array([1, 0, 1, 0])

    def slope(weight):
        return jl.fit(X, y, sample_weight=weight, firth=True).coef[0]

    with jax.enable_x64(True):
        counts = np.array([2.0, 4.0, 3.0, 1.0])
        assert_allclose(jax.grad(slope)(counts), np.array([-1, 1, 1, -1]) / (counts + 0.5), rtol=1e-5)


def test_running_out_of_steps_warns():
    with pytest.warns(jl.ConvergenceWarning, match="max_steps"):
        assert not jl.fit(*separated(), firth=True, max_steps=2).converged


@pytest.mark.parametrize(
    "keywords",
    [
        {"l1": 0.1},
        {"l2": 0.1},
        {"solver": "lbfgs"},
        {"solver": optax.adam(0.1)},
        {"history": True},
        {"penalty": lambda params: params.coef.sum()},
        {"row_loss": lambda logits, y: logits**2},
    ],
)
def test_other_penalties_and_solvers_are_refused(keywords):
    with pytest.raises(ValueError, match=f"cannot honour {next(iter(keywords))}="):
        jl.fit(*separated(), firth=True, **keywords)
