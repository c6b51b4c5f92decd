import numpy as np
import pytest

import jaxlogreg as jl
from tests import oracle

X, Y = oracle.problem()
GRID = np.array([1, 0.1, 0.01, 1e-3])


@pytest.mark.parametrize("classes", [2, 3])
def test_each_cell_of_a_grid_equals_its_single_fit(classes):
    (X, y), l1 = oracle.problem(classes), np.array([0.1, 0.01, 0.001])
    path = jl.sweep(X, y, l1=l1[:, None], l2=GRID)
    assert path.shape == path.objective.shape == (3, 4)
    for i, j in np.ndindex(3, 4):
        assert (path.l1[i, j], path.l2[i, j]) == (l1[i], GRID[j])
        oracle.assert_same_fit(path[i, j], jl.fit(X, y, l1=l1[i], l2=GRID[j]))


def test_targets_weights_and_strengths_broadcast():
    targets = np.stack([Y, Y[::-1]])
    weights = np.stack([oracle.frequencies(seed=seed) for seed in range(2)])
    model = {"standardize": True, "class_weight": "balanced"}
    path = jl.sweep(X, targets[:, None, None], sample_weight=weights, l2=GRID[:, None], **model)
    assert path.coef.shape == (2, 4, 2, 6)
    for target, strength, weight in np.ndindex(path.shape):
        single = jl.fit(X, targets[target], sample_weight=weights[weight], l2=GRID[strength], **model)
        oracle.assert_same_fit(path[target, strength, weight], single)


def test_a_long_grid_may_be_shuffled_repeated_and_hold_zero():
    grid = np.random.default_rng(0).permutation(np.r_[np.logspace(6, -9, 40), 0, 0, np.full(8, 0.01)])
    path = jl.sweep(X, Y, l2=grid)
    np.testing.assert_array_equal(path.l2, grid)
    oracle.assert_optimal(path, X, Y)


@pytest.mark.parametrize("name", ["l2", "l1"])
def test_a_tall_path_is_within_tol_at_every_strength(name):
    X, y = oracle.problem(n=30_000, d=40)
    X = X + 2 * X[:, :1]
    X[:, -1] = np.arange(len(X)) % 3000 == 1
    path = jl.sweep(X, y, **{name: "auto"})
    assert path.converged.all()
    for fit in path[::9]:
        strength = {name: getattr(fit, name)}
        least = jl.fit(X, y, solver="newton", tol=1e-13, init=fit, **strength)
        oracle.assert_optimal(least, X, y, 1e-7)
        assert oracle.objective(fit.params, X, y, **strength) / least.objective - 1 <= 1e-8


def test_a_member_that_fails_leaves_the_others_intact():
    with pytest.warns(jl.ConvergenceWarning, match="Of 3 fits"):
        path = jl.sweep(X, np.stack([Y, X[:, 0] > 0, 0 * Y]))
    assert path.status.tolist() == [jl.Status.CONVERGED, jl.Status.SEPARATED, jl.Status.SEPARATED]
    oracle.assert_same_fit(path[0], jl.fit(X, Y))


def test_a_batch_has_a_length_iterates_and_checks_its_bounds():
    path = jl.sweep(X, Y, l2=GRID)
    assert [fit.l2 for fit in path] == GRID.tolist()
    assert (len(path), path[-1].l2, path[1:3].shape, path[GRID > 0.05].shape) == (4, 1e-3, (2,), (2,))
    with pytest.raises(IndexError):
        path[4]
    with pytest.raises(TypeError, match="single fit"):
        len(path[0])


def test_init_may_be_one_fit_or_one_for_each_member():
    path = jl.sweep(X, Y, l2=GRID)
    assert not jl.sweep(X, Y, l2=GRID, init=path).steps.any()
    oracle.assert_same_fit(jl.sweep(X, Y, l2=GRID, init=path[0]), path)


@pytest.mark.parametrize("classes", [2, 3])
def test_an_automatic_l1_grid_starts_where_the_first_coefficient_leaves_zero(classes):
    X, y = oracle.problem(classes)
    path, edge = jl.sweep(X, y, l1="auto"), abs(X.T @ (np.eye(classes)[y] - np.bincount(y) / len(y))).max()
    assert path.l1[0] == pytest.approx(edge / len(X), rel=1e-9)
    assert (len(path), path.coef[0].any(), path.coef[1].any(), path.l2.any()) == (100, False, True, False)
    oracle.assert_optimal(path, X, y)


def test_an_automatic_l2_grid_runs_from_nearly_nothing_to_nearly_unpenalized_at_any_scale():
    path, free = jl.sweep(X, Y, l2="auto"), jl.fit(X, Y)
    assert abs(path.coef[0]).max() < 0.02 * abs(free.coef).max()
    oracle.assert_same_fit(path[-1], free, 1e-3)
    np.testing.assert_allclose(jl.sweep(1e3 * X + 5, Y, l2="auto").l2, 1e6 * path.l2)


def test_an_automatic_grid_takes_a_new_last_axis():
    assert jl.sweep(X, Y, l1="auto", l2=[0, 0.1]).shape == (2, 100)
    assert jl.sweep(X, np.stack([Y, Y[::-1]]), l2="auto").shape == (2, 100)


@pytest.mark.parametrize("name", ["l2", "l1"])
def test_columns_that_cannot_matter_still_have_a_grid(name):
    path = jl.sweep(np.ones_like(X), Y, **{name: "auto"})
    np.testing.assert_allclose(path.predict_proba(np.ones((1, 6)))[..., 1], Y.mean())
