import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxlogreg as jl
from tests import oracle

X, Y = oracle.problem(density=0.6)
SGD = optax.sgd(1.0)


def assert_true_record(fit, X, y, rows, rtol=1e-10, **model):
    history = fit.history
    assert np.isfinite(history.objective).sum() == np.isfinite(history.passes).sum() == rows
    for row in range(rows):
        params = jl.Params(history.params.coef[row], history.params.intercept[row])
        length = np.sqrt(sum((part**2).sum() for part in oracle.subgradient(params, X, y, **model)))
        np.testing.assert_allclose(history.objective[row], oracle.objective(params, X, y, **model), rtol=rtol)
        np.testing.assert_allclose(history.grad_norm[row], length, atol=rtol)
    oracle.assert_same_fit(fit, params, rtol)
    assert history.passes[0] == 0
    assert (np.diff(history.passes[:rows]) > 0).all()


@pytest.mark.parametrize(
    ("solver", "classes", "form", "l1"),
    [
        ("auto", 2, "dense", 0),
        ("lbfgs", 2, "sparse", 0),
        ("newton", 3, "dense", 0.05),
        (SGD, 2, "dense", 0.05),
    ],
)
def test_a_host_fit_has_a_row_for_the_start_and_each_step(solver, classes, form, l1):
    X, y = oracle.problem(classes, density=0.6)
    start = jl.Params(*(np.zeros_like(part) for part in jl.fit(X, y, l2=0.01).params))
    fit = jl.fit(oracle.stored_as(form, X), y, l2=0.01, l1=l1, solver=solver, history=True, init=start)
    oracle.assert_optimal(fit, X, y)
    assert len(fit.history.objective) == fit.steps + 1
    assert_true_record(fit, X, y, fit.steps + 1, l2=0.01, l1=l1)
    assert fit.history.objective[0] == pytest.approx(np.log(classes), rel=1e-14)
    assert (np.diff(fit.history.objective) <= 1e-15).all()
    assert all(isinstance(leaf, np.ndarray) and leaf.flags.writeable for leaf in jax.tree.leaves(fit.history))


def test_there_is_none_unless_asked_for():
    assert jl.fit(X, Y).history is None


@pytest.mark.parametrize("steps", [0, 1])
def test_running_out_of_steps_is_recorded_as_it_happened(steps):
    with pytest.warns(jl.ConvergenceWarning):
        fit = jl.fit(X, Y, l2=0.01, history=True, max_steps=steps)
    assert (fit.status, fit.steps) == (jl.Status.MAX_STEPS, steps)
    assert_true_record(fit, X, Y, steps + 1, l2=0.01)


def test_a_long_record_is_joined_from_its_rounds():
    with pytest.warns(jl.ConvergenceWarning):
        fit = jl.fit(X, Y, l2=0.01, l1=0.05, solver=SGD, history=True, tol=0, max_steps=600)
    np.testing.assert_array_equal(fit.history.passes, np.arange(601))


def test_minibatches_have_a_row_an_epoch_and_one_at_the_end():
    with pytest.warns(jl.ConvergenceWarning):
        fit = jl.fit(X, Y, l2=0.01, solver=SGD, batch_size=30, history=True, tol=0, max_steps=10)
    np.testing.assert_allclose(fit.history.passes, [0, 1, 2, 2.5])
    assert_true_record(fit, X, Y, 4, l2=0.01)


@pytest.mark.parametrize("solver", ["auto", SGD])
def test_members_that_finish_early_have_nan_rows(solver):
    path = jl.sweep(X, Y, l2=[0.5, 1e-3], solver=solver, history=True)
    assert path.steps[0] < path.steps[1]
    assert path.history.params.coef.shape == (2, path.steps[1] + 1, 6)
    for fit in path:
        assert_true_record(fit, X, Y, fit.steps + 1, l2=fit.l2)


@pytest.mark.parametrize("solver", ["auto", SGD])
def test_a_jax_call_has_room_for_max_steps(solver):
    fit = jax.jit(lambda X: jl.fit(X, Y, l2=0.01, solver=solver, history=True, max_steps=99))(jnp.asarray(X))
    assert fit.converged
    assert fit.history.objective.shape == (100,)
    assert_true_record(jax.tree.map(np.asarray, fit), X, Y, fit.steps + 1, 1e-5, l2=0.01)


def test_separation_is_still_raised():
    with pytest.raises(jl.SeparationError):
        jl.fit(X, X[:, 0] > 0, history=True)
