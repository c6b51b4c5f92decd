"""Leave-one-out, against true refits."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from sklearn.metrics import log_loss, roc_auc_score

import jaxlogreg as jl
from bench import datasets


def data(classes=2, n=120, d=6):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    return X, (X[:, :3] @ rng.standard_normal((3, classes)) + rng.gumbel(size=(n, classes))).argmax(1)


def refitted(X, y, offset=None, **keywords):
    """Each row's probabilities from a fit without it."""
    fits = jl.sweep(X, y, sample_weight=1 - np.eye(len(y)), offset=offset, **keywords)
    return np.einsum("iik->ik", fits.predict_proba(X, offset=offset))


@pytest.mark.parametrize("name", ["pima", "SAheart"])
def test_within_one_percent_on_public_data(name):
    X, y, _ = datasets.published(name)
    grid = [1, 1e-2, 0]
    found = jl.cross_validate(X, y, l2=grid, folds="loo", standardize=True).mean_score
    expected = [log_loss(y, refitted(X, y, l2=l2, standardize=True)) for l2 in grid]
    np.testing.assert_allclose(found, expected, 1e-3)


@pytest.mark.parametrize(
    ("classes", "keywords"),
    [
        (2, {"l2": 0.01, "class_weight": "balanced", "offset": np.linspace(-1, 1, 120)}),
        (2, {"l2": 0.01, "fit_intercept": False, "penalty_weight": [0, 1, 2, 3, 4, 5]}),
        (2, {"l1": 0.04}),
        (2, {"l2": 0, "penalty": lambda params: 0.1 * (jnp.diff(params.coef) ** 2).sum()}),
        (3, {"l2": 0.01, "penalty_weight": [0, 1, 1, 1, 1, 1]}),
        (3, {"l1": 0.04, "l2": 0.01}),
    ],
)
def test_probabilities_follow_refits(classes, keywords):
    X, y = data(classes)
    cv, expected = jl.cross_validate(X, y, folds="loo", **keywords), refitted(X, y, **keywords)
    in_sample = cv.best.predict_proba(X, offset=keywords.get("offset"))
    # Under L1, leaving a row out can change which coefficients are zero.
    share = 0.2 if "l1" in keywords else 0.04
    assert abs(cv.proba - expected).mean() < share * abs(in_sample - expected).mean()
    assert cv.mean_score == pytest.approx(log_loss(y, expected), rel=0.01)


@pytest.mark.parametrize(
    ("shape", "name", "grid"),
    [
        ((2, 40, 150), "l2", np.geomspace(1, 1e-4, 21)),
        ((2, 40, 150), "l1", np.array([0.1, 0.01])),
        ((3, 120, 6), "l2", np.zeros(1)),
    ],
)
def test_rows_that_decide_the_fit_are_refitted(shape, name, grid):
    """One Newton step alone is off by 1% to 100% on these."""
    X, y = data(*shape)
    cv = jl.cross_validate(X, y, folds="loo", **{name: grid})
    for member in {0, len(grid) // 3, len(grid) - 1}:
        expected = log_loss(y, refitted(X, y, **{name: grid[member]}))
        assert cv.mean_score[member] == pytest.approx(expected, rel=0.007)
    assert log_loss(y, cv.proba) == pytest.approx(cv.mean_score.min())


def test_a_table_of_counts_equals_its_trials():
    X, trials = data(n=20)[0], np.arange(20) % 4 + 3
    successes = np.random.default_rng(0).binomial(trials, 0.4)
    outcomes = np.concatenate([np.arange(n) < k for n, k in zip(trials, successes, strict=True)])
    table, rows = (X, successes / trials), (X.repeat(trials, 0), outcomes)
    found = jl.cross_validate(*table, sample_weight=trials, l2=[0.1, 0.01], folds="loo")
    expected = jl.cross_validate(*rows, l2=[0.1, 0.01], folds="loo")
    np.testing.assert_allclose([found.mean_score, found.stderr], [expected.mean_score, expected.stderr], 1e-6)
    np.testing.assert_allclose(trials @ found.scores, expected.scores.sum(0), 1e-6)
    np.testing.assert_allclose(trials @ found.proba, expected.proba.sum(0), 1e-6)
    assert jl.tune(*table, sample_weight=trials).l2 == pytest.approx(jl.tune(*rows).l2, rel=1e-3)


def test_one_step_on_wide_and_sparse_columns_equals_the_plain_formula(monkeypatch):
    monkeypatch.setattr("jaxlogreg._verbs.refits._TOLERANCE", np.inf)
    X, y = data(n=40, d=150)
    X = X * (abs(X) > 1) * np.r_[1e6, np.ones(149)]
    weight = np.r_[1, 0, np.linspace(0.5, 2, 148)]
    cv = jl.cross_validate(
        scipy.sparse.csr_array(X), y, l2=0.1, penalty_weight=weight, folds="loo", tol=1e-12
    )
    Z, p = np.c_[X, np.ones(40)], cv.best.predict_proba(X)[:, 1]
    hessian = jl.analytic.hessian(cv.best.params, X, y, l2=0.1, penalty_weight=weight)
    kernel = Z @ np.linalg.solve(40 * hessian, Z.T)
    step = (np.diag(kernel) * (p - y) - kernel @ (p - y) / 40) / (1 - np.diag(kernel) * p * (1 - p))
    np.testing.assert_allclose(cv.proba[:, 1], jl.sigmoid(cv.best.decision_function(X) + step), 1e-6)


def test_integer_weights_equal_repeated_rows():
    X, y = data(n=60)
    weight = np.arange(60) % 4
    weighted = jl.cross_validate(X, y, l2=[0.1, 0.01], folds="loo", sample_weight=weight, scoring="brier")
    repeated = jl.cross_validate(
        X.repeat(weight, 0), y.repeat(weight), l2=[0.1, 0.01], folds="loo", scoring="brier"
    )
    np.testing.assert_allclose(weighted.scores.repeat(weight, 0), repeated.scores, 1e-6)
    np.testing.assert_allclose(weighted.mean_score, repeated.scores.mean(0), 1e-6)
    np.testing.assert_allclose(weighted.stderr, repeated.scores.std(0, ddof=1) / np.sqrt(90), 1e-6)


def test_dependent_columns_change_nothing():
    X, y = data()
    plain, doubled = (jl.cross_validate(X, y, l2=0, folds="loo") for X in (X, np.c_[X, X[:, 0] + 1e3]))
    np.testing.assert_allclose(doubled.proba, plain.proba, 1e-5)


def test_scores_that_pool_the_rows_for_several_targets():
    X, y = data()
    targets = np.stack([y, y[::-1]])[:, None]
    cv = jl.cross_validate(X, targets, l2=[1, 0.1, 0.01], folds="loo", scoring="auc")
    assert cv.scores.shape == (1, 2, 3)
    areas = [roc_auc_score(target[0], proba[:, 1]) for target, proba in zip(targets, cv.proba, strict=True)]
    np.testing.assert_allclose(cv.mean_score.max(1), areas)
    assert ((cv.stderr > 0.01) & (cv.stderr < 0.15)).all()


def test_a_file_and_pieces_give_the_same(tmp_path):
    X, y = data(n=9000, d=60)
    np.save(tmp_path / "X.npy", X)
    expected = jl.cross_validate(X, y, l2=0.01, folds="loo").proba
    chunks = jl.Chunks(lambda: ((X[at : at + 2500], y[at : at + 2500]) for at in range(0, 9000, 2500)))
    for given in [(np.load(tmp_path / "X.npy", mmap_mode="r"), y), (chunks,)]:
        np.testing.assert_allclose(jl.cross_validate(*given, l2=0.01, folds="loo").proba, expected, 1e-3)


def test_a_failed_member_is_never_chosen():
    X, y = data()
    X[:, 0] = y
    with pytest.warns(jl.ConvergenceWarning):
        cv = jl.cross_validate(X, y, l2=[0, 0.1], folds="loo")
    assert np.isnan(cv.mean_score[0])
    assert cv.best.l2 == 0.1


def test_groups_are_refused():
    with pytest.raises(ValueError, match="not groups"):
        jl.cross_validate(*data(), folds="loo", groups=np.arange(120) // 2)


def test_class_weights_leave_the_scored_proportions_alone():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 4)), rng.random(60)
    cv = jl.cross_validate(X, y, l2=0.1, folds="loo", class_weight={0: 1, 1: 5})
    losses = -(1 - y) * np.log(cv.proba[:, 0]) - y * np.log(cv.proba[:, 1])
    np.testing.assert_allclose(cv.scores, losses, rtol=1e-10)
