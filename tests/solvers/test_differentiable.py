"""Implicit derivatives of fits, against differences of refits."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.experimental.sparse import BCOO
from jax.flatten_util import ravel_pytree
from jax.test_util import check_grads

import jaxlogreg as jl

N, D = 60, 3


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


def data(classes=2, n=N, d=D):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    coef = rng.standard_normal((d, classes)) * (np.arange(d) != 1)[:, None] * 2 / np.sqrt(d)
    return X, (X @ coef + rng.gumbel(size=(n, classes))).argmax(1)


def summary(fit):
    """One number that every output enters."""
    flat = jnp.concatenate([fit.coef.ravel(), fit.intercept.ravel(), fit.objective.ravel()])
    return jnp.sin(flat + np.arange(len(flat), dtype=float)).sum()


def assert_matches_refits(refit, inputs, rtol=1e-5):
    """Each input's gradient against central differences of `refit`, along a random direction."""
    function = jax.jit(jax.value_and_grad(lambda inputs: summary(refit(**inputs))))
    gradient, rng = function(inputs)[1], np.random.default_rng(1)
    for name, value in inputs.items():
        direction = 1e-4 * rng.uniform(-1, 1, np.shape(value)) * value
        above, below = (function({**inputs, name: value + sign * direction})[0] for sign in (1, -1))
        np.testing.assert_allclose(
            (gradient[name] * direction).sum(), (above - below) / 2, rtol, err_msg=name
        )


def every_input(classes):
    rng = np.random.default_rng(2)
    return {
        "X": data(classes)[0],
        "l2": np.array(0.02),
        "sample_weight": rng.uniform(0.5, 2, N),
        "offset": rng.normal(0, 0.3, (N, classes) if classes > 2 else N),
        "penalty_weight": rng.uniform(0.5, 2, D),
    }


def test_every_input_through_standardizing_and_balancing(x64):
    inputs = {**every_input(2), "y": 0.1 + 0.8 * data()[1]}
    inputs["X"] = inputs["X"] * [1, 1e3, 1e-2] + [0, 5e3, 0]
    assert_matches_refits(
        lambda **inputs: jl.fit(**inputs, standardize=True, class_weight="balanced"), inputs
    )


def test_softmax_lasso_holds_its_zeros(x64):
    y, inputs = data(3)[1], {**every_input(3), "l1": np.array(0.06)}
    coef = jl.fit(y=y, **inputs).coef
    assert 0 < np.count_nonzero(coef) < coef.size
    assert_matches_refits(lambda **inputs: jl.fit(y=y, **inputs), inputs)


def test_both_modes_to_second_order(x64):
    X, y = data()

    def refit(log_l2, X):
        fit = jl.fit(X, y, l2=jnp.exp(log_l2), l1=0.06, tol=1e-12)
        return fit.coef, fit.intercept, fit.objective

    check_grads(refit, (jnp.array(-3.0), jnp.array(X)), order=2, eps=1e-5)


def test_sparse_sweep_without_an_intercept(x64):
    X, y = data()
    X = BCOO.fromdense(X * (abs(X) > 0.5))

    def refit(entries, l2):
        return jl.sweep(BCOO((entries, X.indices), shape=X.shape), y, l2=l2, fit_intercept=False)

    assert_matches_refits(refit, {"entries": np.array(X.data), "l2": np.array([0.1, 0.01])})


def test_functions_that_close_over_traced_values(x64):
    X, y = data(3)

    def refit(heat, tie):
        return jl.fit(
            jnp.array(X),
            y,
            l2=0.01,
            row_loss=lambda z, y: optax.softmax_cross_entropy_with_integer_labels(z * heat, y),
            penalty=lambda params: tie * (jnp.diff(params.coef, axis=0) ** 2).sum(),
        )

    assert_matches_refits(refit, {"heat": np.array(1.3), "tie": np.array(0.05)})


def test_a_penalty_may_close_over_traced_integers_and_batched_values():
    (X, y), column, ties = data(), np.array(2), np.array([0.1, 1], np.float32)

    def minimum(l2, tie, column):
        return jl.fit(X, y, l2=l2, penalty=lambda params: tie * params.coef[column] ** 2).objective

    slopes = jax.jit(jax.vmap(jax.grad(minimum), (None, 0, None)))(0.1, ties, column)
    fits = [jl.fit(X, y, l2=0.1, penalty_weight=[1, 1, 1 + 10 * tie]) for tie in ties]
    np.testing.assert_allclose(slopes, [(fit.coef**2).sum() for fit in fits], 1e-3)


def test_a_timestamp_costs_a_float32_gradient_no_digits():
    X, y = data()
    X = (X * [1, 1e4, 1] + [0, 1.7e9, 0]).astype(np.float32)
    # With each row mirrored in time, the coefficient is 0 and its rounding cannot blur the fit itself.
    X[N // 2 :], y[N // 2 :] = X[: N // 2] * [1, -1, 1] + [0, 3.4e9, 0], y[: N // 2]
    slope = jax.jit(jax.grad(lambda weight, X: jl.fit(X, y, l2=0.01, sample_weight=weight).coef[1]))
    found, expected = (slope(jnp.ones(N), X - centre) for centre in (0, X[0]))
    assert np.linalg.norm(found - expected) < 1e-4 * np.linalg.norm(expected)


def test_many_columns_at_the_default_tolerance(x64):
    """At this size the solver and the derivative start without a Hessian; the reference uses a whole one."""
    (X, y), l1 = data(3, n=200, d=250), 1e-3
    fit = jl.fit(X, y, l2=0.05, l1=l1, tol=1e-13)
    moving = np.flatnonzero(fit.params.ravel())
    hessian = jl.analytic.hessian(fit.params, X, y, l2=0.05)[np.ix_(moving, moving)]
    push = jl.Params(2 * fit.coef, 0 * fit.intercept).ravel()[moving]
    expected = -np.linalg.pinv(hessian, 1e-10, hermitian=True) @ push
    found = jax.jvp(lambda l2: jl.fit(X, y, l2=l2, l1=l1).params.ravel(), (0.05,), (1.0,))[1]
    assert np.linalg.norm(found[moving] - expected) < 1e-5 * np.linalg.norm(expected)
    assert np.count_nonzero(found) == len(moving)


def test_invalid_members_leave_the_others_and_their_gradients_intact():
    X, y = data()
    weight, l2 = np.ones((4, N), np.float32), np.array([0.1, -1, 0.1, 0.1], np.float32)
    weight[2, 5], weight[3] = np.nan, 0

    @jax.jit
    def pull(X, weight, l2, cotangent):
        def refit(X, l2):
            fit = jl.sweep(X, y, l2=l2, sample_weight=weight)
            return fit.coef[:, 0], fit.status

        coef, back, status = jax.vjp(refit, X, l2, has_aux=True)
        return coef, status, back(cotangent)

    first, second = np.eye(4, dtype=np.float32)[:2]
    coef, status, gradients = pull(X, weight, l2, first)
    clean = pull(X, np.ones_like(weight), abs(l2), first)
    assert status.tolist() == [jl.Status.CONVERGED] + 3 * [jl.Status.INVALID]
    assert np.isnan(coef[1:]).all()
    np.testing.assert_allclose(coef[0], clean[0][0], 1e-5)
    np.testing.assert_allclose(ravel_pytree(gradients)[0], ravel_pytree(clean[2])[0], 1e-3, 1e-7)
    assert np.isnan(pull(X, weight, l2, second)[2][1][1])
    masked = pull(X, weight, l2, np.where(first, first, np.nan))[2]
    np.testing.assert_array_equal(masked[0], gradients[0])


def test_vmap_over_faulty_data_offsets_and_starts():
    X, y = data()
    Xs, offsets, starts = np.stack([X] * 4), np.zeros((4, N)), np.zeros((4, D))
    Xs[1, 7, 0], offsets[2, 3], starts[3, 0] = np.inf, np.nan, np.nan

    def first_fit(weight):
        fits = jax.vmap(
            lambda X, offset, start: jl.fit(
                X, y, l2=0.1, sample_weight=weight, offset=offset, init=(start, 0)
            )
        )(Xs, offsets, starts)
        return fits.coef[0, 0], fits

    gradient, fits = jax.jit(jax.grad(first_fit, has_aux=True))(jnp.ones(N))
    assert fits.status.tolist() == [jl.Status.CONVERGED] + 3 * [jl.Status.INVALID]
    assert np.isnan(fits.objective[1:]).all()
    above, below = (jl.fit(X, y, l2=0.1, sample_weight=1 + h * np.eye(N)[4]).coef[0] for h in (0.01, -0.01))
    np.testing.assert_allclose(gradient[4], (above - below) / 0.02, 1e-3)


def test_a_fit_that_stops_short_has_no_derivative():
    X, y = data()
    assert np.isnan(jax.grad(lambda l2: jl.fit(X, y, l2=l2, max_steps=1).coef[0])(1e-3))


@jax.numpy_dtype_promotion("standard")
def test_a_network_learns_through_its_last_layer():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((3, 200, 6)).astype(np.float32)
    y = (X[..., 0] * X[..., 1] > 0).astype(int)
    network, optimizer = (
        (0.4 * rng.standard_normal((6, 8), np.float32), np.zeros((1, 8), np.float32)),
        optax.adam(0.03),
    )

    def loss_on(network, part):
        hidden = jnp.tanh(X @ network[0] + network[1][None])
        return jl.fit(hidden[0], y[0], l2=1e-3).score(hidden[part], y[part])

    @jax.jit
    def step(network, state):
        updates, state = optimizer.update(jax.grad(loss_on)(network, 1), state)
        return optax.apply_updates(network, updates), state

    before, state = loss_on(network, 2), optimizer.init(network)
    for _ in range(100):
        network, state = step(network, state)
    assert loss_on(network, 2) < before / 2
