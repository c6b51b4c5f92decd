"""The parts of a step, each against its textbook form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import threadpoolctl

import jaxlogreg as jl
from jaxlogreg._arrays import numerics
from jaxlogreg._model.likelihood import Softmax
from jaxlogreg._solvers.active_set import proximal_step
from jaxlogreg._solvers.quasi_newton import no_pairs, pair_of
from tests import oracle


@pytest.fixture(autouse=True)
def in_float64():
    with numerics(host=True):
        yield


def test_the_ring_of_pairs_equals_bfgs_updates_of_the_inverse():
    rng, size, kept = np.random.default_rng(0), 6, 3
    root = rng.standard_normal((size, size))
    steps, base, vector = rng.standard_normal((7, size)), rng.random(size) + 0.5, rng.standard_normal(size)
    changes = steps @ (root @ root.T + np.eye(size))
    changes[4] = -steps[4]  # no curvature, so it is ignored
    pairs = jax.tree.map(lambda ring: ring[0], no_pairs(kept, jnp.zeros((1, 1, size))))
    for count in range(len(steps)):
        inverse = np.diag(base)
        for index in (index for index in range(max(count - kept, 0), count + 1) if index != 4):
            step, change = steps[index], changes[index]
            keep = np.eye(size) - np.outer(step, change) / (step @ change)
            inverse = keep @ inverse @ keep.T + np.outer(step, step) / (step @ change)
        newest = pair_of(jnp.asarray(steps[count]), jnp.asarray(changes[count]))
        found = pairs.solve(newest, jnp.asarray(vector), lambda v: base * v, False)
        np.testing.assert_allclose(found, inverse @ vector, rtol=1e-10)
        pairs = pairs.remember(jnp.int32(count), newest, jnp.asarray(True))


@pytest.mark.parametrize("shared", [0, 30])
def test_a_proximal_step_ends_at_the_minimum_of_its_model(shared):
    rng = np.random.default_rng(1)
    rows = 2 + rng.standard_normal((80, 24)) + shared * rng.standard_normal((80, 1))
    hessian, gradient = rows.T @ rows / 80, rng.standard_normal((2, 12))
    theta, lasso = rng.standard_normal((2, 12)), np.tile(0.7 * (np.arange(12) > 0), (2, 1))
    search = jax.jit(proximal_step)(hessian, theta, gradient, lasso, True, np.inf)
    point, lasso = np.asarray(search.point), lasso.ravel()
    slope = gradient.ravel() + hessian @ (point - theta.ravel())
    assert search.complete
    assert (point == 0).any()
    np.testing.assert_allclose(slope[point != 0], (-lasso * np.sign(point))[point != 0], atol=1e-9)
    assert (abs(slope) <= lasso + 1e-9).all()


@pytest.mark.parametrize("classes", [3, 40])
def test_the_softmax_keeps_the_digits_of_tiny_losses_and_curvatures(classes):
    likelihood, y = Softmax(classes), jnp.array([0.0, 0.0, 1.0, 1.0])
    logits = np.zeros((classes, 4))
    logits[0] = 0, 60, 60, -800
    others = (classes - 1) * np.exp(-60)
    expected = [np.log(classes), others, 60, np.log(classes - 1)]
    np.testing.assert_allclose(likelihood.losses(jnp.asarray(logits), y), expected, rtol=1e-12)
    np.testing.assert_allclose(likelihood.log_losses(logits.T, np.asarray(y)), expected, rtol=1e-12)
    slopes = scipy.special.softmax(logits, 0) - (np.arange(classes)[:, None] == np.asarray(y))
    slopes[0, 1] = -others
    np.testing.assert_allclose(likelihood.slopes(jnp.asarray(logits), y), slopes, rtol=1e-12)
    for curvature in (likelihood.spreads, lambda *row: likelihood.curvatures(*row)[0]):
        np.testing.assert_allclose(curvature(jnp.asarray(logits), y)[0, 1:3], others, rtol=1e-12)


def test_a_fit_gives_blas_its_threads_back():
    X, y = oracle.problem()
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = threadpoolctl.threadpool_info()
        jl.fit(X, y, l2=0.1)
        assert threadpoolctl.threadpool_info() == before
