import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse, special

import jaxlogreg as jl
from tests import oracle

X, Y = oracle.problem()


def point(seed, classes=2):
    rng, shape = np.random.default_rng(seed), (classes,) * (classes > 2)
    return jl.Params(rng.standard_normal((6, *shape)), rng.standard_normal(shape))


@pytest.mark.parametrize("seed", range(5))
def test_autodiff_equals_the_textbook_formulas(seed):
    (X, y), params, l2 = oracle.problem(seed=seed), point(seed), 10.0**-seed
    design, p = np.c_[X, np.ones(len(X))], special.expit(X @ params.coef + params.intercept)
    ridge = np.append(np.full(6, 2 * l2), 0)
    gradient = design.T @ (p - y) / len(X) + ridge * params.ravel()
    hessian = design.T * (p * (1 - p)) @ design / len(X) + np.diag(ridge)
    for module in (jl, jl.analytic):
        np.testing.assert_allclose(module.gradient(params, X, y, l2=l2).ravel(), gradient, atol=1e-14)
        np.testing.assert_allclose(module.hessian(params, X, y, l2=l2), hessian, atol=1e-14)


@pytest.mark.parametrize(("classes", "form"), [(2, "dense"), (3, "dense"), (3, "sparse")])
def test_every_keyword_enters_the_loss_and_its_derivatives(classes, form):
    (X, y), params = oracle.problem(classes, density=0.5), point(0, classes)
    offset = np.random.default_rng(2).standard_normal((len(X), *params.intercept.shape))
    model = {"l2": 0.1, "l1": 0.2, "offset": offset, "penalty_weight": np.arange(6.0)}
    model["sample_weight"], arguments = oracle.frequencies(), (params, oracle.stored_as(form, X), y)
    assert jl.loss(*arguments, **model) == pytest.approx(oracle.objective(params, X, y, **model), rel=1e-14)
    expected = jl.Params(*oracle.subgradient(params, X, y, **model)).ravel()
    for module in (jl, jl.analytic):
        np.testing.assert_allclose(module.gradient(*arguments, **model).ravel(), expected, atol=1e-14)
    hessian = jl.hessian(*arguments, **model)
    np.testing.assert_allclose(hessian, jl.analytic.hessian(*arguments, **model), atol=1e-14)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_hessian_is_positive_semidefinite(classes):
    X, y = oracle.problem(classes)
    for seed in range(6):
        params = jax.tree.map(lambda part, seed=seed: part * 3.0**seed, point(seed, classes))
        assert np.linalg.eigvalsh(jl.hessian(params, X, y)).min() >= -1e-15


def test_the_sigmoid_is_symmetric_and_has_its_textbook_derivative():
    z = np.linspace(-30, 30, 61)
    np.testing.assert_allclose(jl.sigmoid(z) + jl.sigmoid(-z), 1, rtol=1e-15)
    np.testing.assert_allclose(jl.logit(jl.sigmoid(z[z < 5])), z[z < 5], atol=1e-13)
    slope = jax.jit(jax.vmap(jax.grad(jl.sigmoid)))(jnp.asarray(z))
    np.testing.assert_allclose(slope, special.expit(z) * special.expit(-z), rtol=1e-5)


def test_the_softmax_of_two_classes_is_the_sigmoid():
    params = point(0)
    halves = jl.Params(np.outer(params.coef, [-0.5, 0.5]), params.intercept * np.array([-0.5, 0.5]))
    assert jl.loss(halves, X, Y) == pytest.approx(jl.loss(params, X, Y), rel=1e-14)


def test_signed_labels_agree_with_zero_and_one():
    assert jl.loss(point(0), X, 2 * Y - 1) == jl.loss(point(0), X, Y)


def test_a_minibatch_may_lack_a_class():
    y = np.full(len(X), 1)
    assert jl.loss(point(0, 3), X, y) == pytest.approx(oracle.objective(point(0, 3), X, y), rel=1e-14)


@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize(("logit", "curvature"), [(0, 0.25), (40, 4.248354e-18), (-40, 4.248354e-18)])
def test_slope_and_curvature_are_right_at_zero_and_far_out(label, logit, curvature):
    arguments = jl.Params(np.zeros(6), float(logit)), X, np.full(len(X), label)
    slope = -special.expit(-logit) if label else special.expit(logit)
    np.testing.assert_allclose(jl.gradient(*arguments).intercept, slope, rtol=1e-12)
    np.testing.assert_allclose(jl.hessian(*arguments)[-1, -1], curvature, rtol=1e-6)


def test_the_softmax_keeps_its_curvature_far_out():
    hessian = jl.hessian(jl.Params(np.zeros((6, 3)), np.array([40.0, 0, 0])), X, np.zeros(len(X), int))
    np.testing.assert_allclose(hessian[-3, -3], 2 * 4.248354e-18, rtol=1e-6)


@pytest.mark.parametrize("intercept", [1e4, -1e4, [1e4, 0, -1e4], [-1000, -1001, -999]])
def test_extreme_logits_stay_finite(intercept):
    params = jl.Params(np.zeros((6, *np.shape(intercept))), np.array(intercept, float))
    X, y = oracle.problem(max(np.size(intercept), 2))
    assert jl.loss(params, X, y) == pytest.approx(oracle.objective(params, X, y), rel=1e-12)
    np.testing.assert_allclose(jl.gradient(params, X, y).intercept, oracle.subgradient(params, X, y)[1])


def test_the_l1_derivative_at_zero_is_zero():
    zeros = jl.Params(np.zeros(6), 0.0)
    np.testing.assert_array_equal(jl.gradient(zeros, X, Y, l1=5).coef, jl.gradient(zeros, X, Y).coef)


def test_a_callers_loss_and_penalty_replace_and_add():
    params = point(0)
    custom = {"row_loss": lambda z, y: (z - y) ** 2, "penalty": lambda params: params.intercept**4}
    expected = np.mean((X @ params.coef + params.intercept - Y) ** 2) + params.intercept**4
    assert jl.loss(params, sparse.coo_matrix(X), Y, **custom) == pytest.approx(expected, rel=1e-14)


def test_they_work_under_jit_vmap_and_grad():
    params, strengths = jax.tree.map(jnp.asarray, point(0)), jnp.array([0.1, 1, -1])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(lambda l2: jl.loss(params, X, Y, l2=l2))))(strengths)
    assert values.dtype == jnp.float32
    np.testing.assert_allclose(values[:2], [oracle.objective(params, X, Y, l2) for l2 in (0.1, 1)], rtol=1e-5)
    np.testing.assert_allclose(slopes[:2], (point(0).coef ** 2).sum(), rtol=1e-5)
    assert np.isnan(values[2])


def test_ravel_is_coef_in_c_order_and_then_the_intercept():
    params = jl.Params(np.arange(6.0).reshape(2, 3), np.arange(6.0, 9))
    np.testing.assert_array_equal(params.ravel(), np.arange(9))
    oracle.assert_same_fit(params.unravel(params.ravel()), params, 0)
