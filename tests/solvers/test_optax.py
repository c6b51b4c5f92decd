import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.experimental.sparse import BCOO
from scipy import sparse

import jaxlogreg as jl
from jaxlogreg._design import minibatch
from tests import oracle

X, Y = oracle.problem(density=0.6)
SGD, ADAM, LBFGS = optax.sgd(1.0), optax.adam(0.05), optax.lbfgs()
ORDER = jax.jit(minibatch.shuffled, static_argnums=1)
stops_short = pytest.mark.filterwarnings("ignore::jaxlogreg.ConvergenceWarning")


def by_hand(optimizer, X, y, batches, start=None, **model):
    """The loop that optax's guide teaches, on the NumPy gradient."""
    with jax.enable_x64(), jax.numpy_dtype_promotion("standard"):
        shape = () if y.max() == 1 else (y.max() + 1,)
        params = start or jl.Params(jnp.zeros((X.shape[1], *shape)), jnp.zeros(shape))
        state = optimizer.init(params)
        for rows in batches:
            gradient = jl.Params(*oracle.subgradient(params, X[rows], y[rows], **model))
            updates, state = optimizer.update(gradient, state, params)
            params = optax.apply_updates(params, updates)
        return jax.tree.map(np.asarray, params)


def shuffled(seed, size, steps):
    epochs = [ORDER(jax.random.fold_in(jax.random.key(seed), epoch), len(X)) for epoch in range(3)]
    return np.array(epochs)[:, : len(X) // size * size].reshape(-1, size)[:steps]


def gap(fit, X, y, **model):
    return oracle.objective(fit.params, X, y, **model) / jl.fit(X, y, tol=1e-13, **model).objective - 1


@stops_short
@pytest.mark.parametrize(("optimizer", "form"), [(SGD, "dense"), (ADAM, "dense"), (ADAM, "sparse")])
def test_makes_the_updates_of_a_hand_written_loop(optimizer, form):
    fit = jl.fit(oracle.stored_as(form, X), Y, l2=0.01, solver=optimizer, max_steps=12)
    oracle.assert_same_fit(fit, by_hand(optimizer, X, Y, [slice(None)] * 12, l2=0.01), 1e-12)
    assert (fit.steps, fit.status) == (12, jl.Status.MAX_STEPS)
    assert fit.coef.dtype == np.float64
    assert fit.coef.flags.writeable


@stops_short
def test_softmax_starts_from_init():
    X, y = oracle.problem(3)
    start = jl.Params(np.outer(np.arange(6) / 6, [1, 0, -1]), np.array([0.5, -1, 0.5]))
    fit = jl.fit(X, y, l2=0.01, solver=SGD, max_steps=5, init=start)
    oracle.assert_same_fit(fit, by_hand(SGD, X, y, [slice(None)] * 5, start, l2=0.01), 1e-12)


@pytest.mark.parametrize("n", [1, 10, 120])
def test_a_shuffle_is_a_permutation_that_sends_each_row_anywhere(n):
    keys = jax.random.split(jax.random.key(0), 100 * n)
    orders = np.asarray(jax.jit(jax.vmap(lambda key: ORDER(key, n)))(keys))
    assert (np.sort(orders) == np.arange(n)).all()
    counts = np.array([np.bincount(column, minlength=n) for column in orders.T])
    assert 50 < counts.min() <= counts.max() < 150


@stops_short
@pytest.mark.parametrize("form", ["dense", "sparse"])
def test_minibatches_are_those_of_a_shuffle_each_epoch(form):
    fit = jl.fit(
        oracle.stored_as(form, X), Y, l2=0.01, solver=ADAM, batch_size=32, seed=7, max_steps=8, tol=0
    )
    oracle.assert_same_fit(fit, by_hand(ADAM, X, Y, shuffled(7, 32, 8), l2=0.01), 1e-12)
    assert fit.steps == 8


@stops_short
def test_a_sparse_minibatch_of_several_pieces_equals_the_dense_one():
    X, y = oracle.problem(3, d=90, density=0.6)
    X[::7] = 0
    model = {"sample_weight": oracle.frequencies(), "offset": X[:, :3], "fit_intercept": False, "l2": 0.1}
    dense, stored = (
        jl.fit(X, y, solver=SGD, batch_size=100, max_steps=4, tol=0, **model)
        for X in (X, sparse.csc_array(X))
    )
    oracle.assert_same_fit(dense, stored, 1e-12)
    assert not dense.intercept.any()


def test_minibatches_converge_to_one_percent_and_follow_the_seed():
    fits = [jl.fit(X, Y, l2=0.01, solver=ADAM, batch_size=32, seed=seed) for seed in (0, 0, 1)]
    assert all(fit.converged and 1e-6 < gap(fit, X, Y, l2=0.01) <= 1e-2 for fit in fits)
    np.testing.assert_array_equal(fits[0].coef, fits[1].coef)
    assert (fits[0].coef != fits[2].coef).all()


@pytest.mark.parametrize("solver", ["newton", "lbfgs", SGD, ADAM, LBFGS])
def test_every_solver_reaches_one_minimum(solver):
    fit = jl.fit(X, Y, l2=0.01, solver=solver)
    oracle.assert_optimal(fit, X, Y)
    assert gap(fit, X, Y, l2=0.01) <= 1e-8


@pytest.mark.parametrize("tol", [1e-2, 1e-5, 1e-12])
def test_converged_means_within_tol(tol):
    fit = jl.fit(X, Y, l2=0.01, solver=SGD, tol=tol)
    assert fit.converged
    assert tol / 100 < gap(fit, X, Y, l2=0.01) <= tol


def test_a_vanishing_gradient_far_from_the_minimum_is_not_convergence():
    with pytest.warns(jl.ConvergenceWarning):
        fit = jl.fit(X * [1e-7, 1, 1, 1, 1, 1], Y, solver=SGD, max_steps=2000)
    assert abs(oracle.subgradient(fit.params, X * [1e-7, 1, 1, 1, 1, 1], Y)[0]).max() < 1e-7
    assert fit.status == jl.Status.MAX_STEPS


def test_a_rate_that_blows_up_ends_at_a_finite_point():
    with pytest.warns(jl.ConvergenceWarning):
        fit = jl.fit(X, Y, l2=100.0, solver=SGD)
    assert fit.status == jl.Status.STALLED
    assert np.isfinite(fit.coef).all()


def test_separated_data_raises():
    with pytest.raises(jl.SeparationError):
        jl.fit(X, X[:, 0] > 0, solver=SGD)


@pytest.mark.parametrize("classes", [2, 3])
def test_l1_gives_exact_zeros_at_the_minimum(classes):
    X, y = oracle.problem(classes)
    model = {"l1": 0.05, "l2": 0.01, "penalty_weight": np.array([0, 1, 1, 1, 2, 1])}
    fit, exact = jl.fit(X, y, solver=SGD, **model), jl.fit(X, y, **model)
    assert fit.converged
    assert gap(fit, X, y, **model) <= 1e-8
    assert (exact.coef == 0).any()
    np.testing.assert_array_equal(fit.coef == 0, exact.coef == 0)


@pytest.mark.parametrize("solver", ["lbfgs", LBFGS, optax.chain(optax.clip(1), LBFGS)])
def test_lbfgs_refuses_l1(solver):
    with pytest.raises(ValueError, match="L-BFGS needs a smooth objective"):
        jl.fit(X, Y, l1=0.01, solver=solver)


def test_each_member_of_a_batch_equals_its_single_fit():
    path = jl.sweep(X, Y, l1=[0, 0.05], l2=0.01, solver=SGD)
    assert path.steps[0] != path.steps[1]
    for member in path:
        single = jl.fit(X, Y, l1=member.l1, l2=0.01, solver=SGD)
        oracle.assert_same_fit(member, single, 1e-12)
        assert member.steps == single.steps


@pytest.mark.parametrize("solver", ["auto", LBFGS])
def test_a_line_search_that_meets_nan_never_converges_on_a_worse_point(solver):
    fit = jl.fit(X, Y, penalty=barrier, solver=solver)
    slope = oracle.subgradient(fit.params, X, Y)[0] + 2e-4 * fit.coef / (0.01 - fit.coef**2)
    assert fit.converged
    assert abs(fit.coef).max() < 0.1
    assert abs(slope).max() < 2e-3


def barrier(params):
    return -1e-4 * jnp.log(0.01 - params.coef**2).sum()


def test_an_optimizer_may_hold_a_random_key_and_tell_the_parameters_apart():
    noisy = optax.noisy_sgd(0.5, eta=1e-6, key=0)
    frozen = optax.partition({"on": noisy, "off": optax.set_to_zero()}, jl.Params("on", "off"))
    with pytest.warns(jl.ConvergenceWarning):
        fit = jl.fit(X, Y, l2=0.01, solver=frozen, max_steps=20)
    assert fit.intercept == 0
    assert fit.coef.all()


@stops_short
def test_a_jax_call_maps_over_rates_and_seeds():
    def fit(rate, seed, X=X):
        return jl.fit(X, Y, l2=0.01, solver=optax.sgd(rate), batch_size=32, seed=seed, max_steps=7, tol=0)

    stored = BCOO.fromdense(jnp.asarray(X), nse=X.size)
    fits = jax.jit(jax.vmap(lambda rate, seed: fit(rate, seed, stored)))(jnp.array([0.5, 0.1]), jnp.arange(2))
    for member, rate, seed in zip(fits, [0.5, 0.1], range(2), strict=True):
        oracle.assert_same_fit(member, by_hand(optax.sgd(rate), X, Y, shuffled(seed, 32, 7), l2=0.01), 1e-6)


def test_a_traced_rate_in_a_host_call_is_explained():
    with pytest.raises(ValueError, match=r"Pass X as a jax\.Array"):
        jax.vmap(lambda rate: jl.fit(X, Y, l2=0.01, solver=optax.sgd(rate)).coef)(jnp.ones(2))


def test_a_jax_call_converges_beside_an_invalid_member():
    fits = jax.jit(lambda l2: jl.sweep(jnp.asarray(X), Y, l2=l2, solver=LBFGS))(jnp.array([0.01, -1]))
    assert fits.status.tolist() == [jl.Status.CONVERGED, jl.Status.INVALID]
    assert fits.coef.dtype == jnp.float32
    assert gap(fits[0], X, Y, l2=0.01) <= 1e-5
    assert np.isnan(fits.coef[1]).all()


def test_cross_validation_and_the_bootstrap_take_an_optimizer():
    cv, exact = (jl.cross_validate(X, Y, l2=[0.1, 0.01], solver=solver) for solver in (SGD, "auto"))
    np.testing.assert_allclose(cv.scores, exact.scores, atol=2e-4)
    boot, exact = (jl.bootstrap(X, Y, l2=0.01, num=12, solver=solver) for solver in (SGD, "auto"))
    np.testing.assert_allclose(boot.fits.objective, exact.fits.objective, rtol=1e-8)
