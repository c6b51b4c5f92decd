import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO, BCSR

import jaxlogreg as jl
from tests import oracle

X, Y = oracle.problem(density=0.6)


def assert_within_tol(fits, X, y, tol=1e-5):
    assert np.all(fits.converged)
    fits = jax.tree.map(np.asarray, fits)
    for fit in fits if fits.shape else [fits]:
        model = {"l1": float(fit.l1), "l2": float(fit.l2)}
        assert oracle.objective(fit.params, X, y, **model) / jl.fit(X, y, **model).objective - 1 <= tol


def test_jit_of_vmap_over_strengths_with_one_invalid():
    fits = jax.jit(jax.vmap(lambda l2: jl.fit(X, Y, l2=l2)))(jnp.array([1, 0.01, 0, -1]))
    assert isinstance(fits.coef, jax.Array)
    assert (fits.coef.dtype, fits.shape) == (jnp.float32, (4,))
    assert_within_tol(fits[:3], X, Y)
    assert fits.status[3] == jl.Status.INVALID
    assert np.isnan(fits.coef[3]).all()


def test_traced_data_is_judged_member_by_member():
    Xs, ys = np.stack([X] * 5), np.stack([Y, 2 * Y - 1, Y + 1, Y, X[:, 0] > 0])
    Xs[3, 2, 1] = np.nan
    fits = jax.jit(jax.vmap(jl.fit))(Xs, ys)
    assert_within_tol(fits[:2], X, Y)
    assert fits.status[2:].tolist() == [jl.Status.INVALID, jl.Status.INVALID, jl.Status.SEPARATED]
    called = jl.fit(X, Y).predict(X)
    np.testing.assert_array_equal(fits[:2].predict(X), [called, 2 * called - 1])
    assert [fit.classes.tolist() for fit in fits[:2]] == [[0, 1], [-1, 1]]
    with pytest.raises(ValueError, match="others -1 and 1"):
        _ = fits.classes


def test_traced_labels_of_minus_one_and_one_come_back(tmp_path):
    @jax.jit
    def run(y):
        path = jl.sweep(X, y, l2=[0.1, 0.01])
        return path, path.classes, path.predict(X), path[1].predict(X, threshold=0.3)

    y = 2 * Y - 1
    (path, classes, labels, eager), exact = run(y), jl.sweep(X, y, l2=[0.1, 0.01])
    jl.save(tmp_path / "path.npz", path)
    for found in (classes, path.classes, jl.load(tmp_path / "path.npz").classes):
        assert found.tolist() == [-1, 1]
    np.testing.assert_array_equal(labels, exact.predict(X))
    np.testing.assert_array_equal(eager, exact[1].predict(X, threshold=0.3))
    np.testing.assert_allclose(jax.device_get(path).score(X, y), exact.score(X, y), rtol=1e-4)
    assert "log-odds of 1 against -1" in repr(path)


def test_a_softmax_lasso_sweep_predicts_and_scores_under_jit():
    X, y = oracle.problem(3)
    classes = np.array([2, 5, 9])

    @jax.jit
    def run(X, labels):
        path = jl.sweep(X, labels, l1="auto", classes=classes)
        return path, path.predict(X), path.score(X, labels, "auc")

    path, labels, areas = run(X, classes[y])
    assert_within_tol(path[::9], X, y)
    assert not path.coef[0].any()
    exact = jl.fit(X, classes[y], l1=float(path.l1[50]))
    np.testing.assert_array_equal(labels[50], exact.predict(X))
    assert areas[50] == pytest.approx(exact.score(X, classes[y], "auc"), abs=1e-3)


def test_jax_sparse_matrices_give_the_dense_fit():
    for form in (BCOO, BCSR):
        stored = form.fromdense(jnp.asarray(X))
        fit = jl.fit(stored, Y, l2=0.01)
        assert_within_tol(fit, X, Y)
        np.testing.assert_allclose(fit.predict_proba(stored), fit.predict_proba(X), atol=1e-6)


def test_a_wide_lasso_under_jit_reaches_a_solution_with_many_nonzeros():
    X, y = oracle.problem(d=600)
    fit = jax.jit(lambda X: jl.fit(X, y, l1=1e-3, l2=0.05))(X)
    assert np.count_nonzero(fit.coef) > 400
    assert_within_tol(fit, X, y)


def test_float64_follows_the_callers_setting():
    with jax.enable_x64():
        fit = jl.fit(jnp.asarray(X), Y, l2=0.01)
        assert fit.coef.dtype == jnp.float64
        assert_within_tol(fit, X, Y, 1e-8)


@pytest.mark.parametrize("history", [False, True])
def test_a_host_call_inside_someones_jit_is_still_a_host_call(history):
    fits = []

    @jax.jit
    def logits(rows):
        fits.append(jl.fit(X, Y, l2=0.01, history=history))
        return fits[0].decision_function(rows)

    result = logits(X)
    assert (type(fits[0].coef), fits[0].coef.dtype, result.dtype) == (np.ndarray, np.float64, jnp.float32)
    np.testing.assert_allclose(result, jl.fit(X, Y, l2=0.01).decision_function(X), atol=1e-6)


@pytest.mark.parametrize("verb", [jl.cross_validate, jl.bootstrap])
def test_verbs_that_need_concrete_values_say_so(verb):
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda X: verb(X, Y))(X)


def test_float32_does_not_claim_what_rounding_hides():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(300, 7))
    y = 1.0 * (rng.random(300) < 1 / (1 + np.exp(Z[:, 1] - Z[:, 0])))

    def status(column, values):
        X = Z.copy()
        X[:, column] = values
        return jl.fit(jnp.asarray(X, jnp.float32), y).status

    assert status(6, 3 * Z[:, 0] + Z[:, 1]) == jl.Status.CONVERGED.value
    assert status(1, Z[:, 0] + 1e-2 * Z[:, 1]) == jl.Status.CONVERGED.value
    assert status(1, Z[:, 0] + 1e-5 * Z[:, 1]) == jl.Status.STALLED.value
    assert status(1, 1e6 + Z[:, 1]) == jl.Status.STALLED.value


def test_a_float32_path_near_the_null_model_sums_many_equal_losses_accurately():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 6)) * (rng.random((20_000, 6)) < 0.05)
    y = 1.0 * (np.arange(20_000) < 9_000)
    l1 = abs(X.T @ (y - y.mean())).max() / len(y) * np.geomspace(1.1, 0.5, 8)
    path = jl.sweep(BCOO.fromdense(jnp.asarray(X, jnp.float32)), y, l1=l1, tol=1e-6)
    assert path.converged.all()
    np.testing.assert_allclose(path.objective[0], -0.45 * np.log(0.45) - 0.55 * np.log(0.55), rtol=5e-7)
