import numpy as np
import pytest
from sklearn import metrics, model_selection
from sklearn.datasets import load_iris

import jaxlogreg as jl
from tests import oracle

X, Y = oracle.problem()
GRID, FOLD = np.array([1, 0.03, 1e-3]), np.arange(len(X)) % 3


def held_out_rows(X, y, **keywords):
    """The rows of each fold, read from the weights that a scoring function is given."""
    seen, weight = [], 1 + np.arange(len(X)) / 1024

    def note(y, proba, weight):
        seen.append(np.rint((weight - 1) * 1024).astype(int).tolist())
        return 0.0

    jl.cross_validate(X, y, l2=0.1, sample_weight=weight, scoring=note, **keywords)
    return seen


@pytest.mark.parametrize(("classes", "form"), [(2, "dense"), (2, "sparse"), (3, "dense")])
def test_folds_see_only_their_training_rows_and_scores_only_sample_weight(classes, form):
    (X, y), weight = oracle.problem(classes, density=0.6), oracle.frequencies()
    X, model = X * (1 + 3 * FOLD[:, None]), {"standardize": True, "class_weight": "balanced"}
    cv = jl.cross_validate(oracle.stored_as(form, X), y, l2=GRID, folds=FOLD, sample_weight=weight, **model)
    for fold, strength in np.ndindex(3, 3):
        test = fold == FOLD
        fit = jl.fit(X[~test], y[~test], l2=GRID[strength], sample_weight=weight[~test], **model)
        proba = fit.predict_proba(X[test])
        expected = metrics.log_loss(y[test], proba, sample_weight=weight[test])
        assert cv.scores[fold, strength] == pytest.approx(expected, abs=1e-6)
        if GRID[strength] == cv.best.l2:
            np.testing.assert_allclose(cv.proba[test], proba, atol=1e-5)
    oracle.assert_same_fit(cv.path, jl.sweep(X, y, l2=GRID, sample_weight=weight, **model))


def test_the_offset_follows_its_rows():
    offset, test = X[:, 0] ** 2, FOLD == 0
    cv = jl.cross_validate(X, Y, l2=GRID, folds=FOLD, offset=offset)
    path = jl.sweep(X, Y, l2=GRID, offset=offset, sample_weight=~test)
    np.testing.assert_allclose(cv.scores[0], path.score(X[test], Y[test], offset=offset[test]), atol=1e-7)


@pytest.mark.parametrize("name", ["l2", "l1"])
def test_integer_weights_equal_repeated_rows(name):
    weight, model = oracle.frequencies(), {name: "auto", "standardize": True}
    weighted = jl.cross_validate(X, Y, folds=FOLD, sample_weight=weight, **model)
    repeated = jl.cross_validate(X.repeat(weight, 0), Y.repeat(weight), folds=FOLD.repeat(weight), **model)
    np.testing.assert_allclose(getattr(weighted.path, name), getattr(repeated.path, name), rtol=1e-12)
    np.testing.assert_allclose(weighted.scores, repeated.scores, atol=1e-6)
    oracle.assert_same_fit(weighted.best, repeated.best)


@pytest.mark.parametrize(("scoring", "sign"), [("log_loss", 1), ("brier", 1), ("accuracy", -1), ("auc", -1)])
def test_best_and_one_se_follow_each_scores_sign(scoring, sign):
    grid = np.random.default_rng(0).permutation(np.logspace(-0.5, -3, 20))
    cv = jl.cross_validate(X, Y, l1=grid, folds=FOLD, scoring=scoring)
    loss = sign * cv.scores.mean(0)
    assert cv.best.l1 == grid[loss == loss.min()].max()
    stderr = cv.scores[:, grid == cv.best.l1].std(ddof=1) / np.sqrt(3)
    assert cv.one_se.l1 == grid[loss <= loss.min() + stderr].max()
    np.testing.assert_allclose(cv.mean_score, sign * loss)


def test_each_target_has_its_own_best():
    targets = np.stack([Y, Y[::-1]])
    cv = jl.cross_validate(X, targets[:, None], l2=GRID, folds=FOLD)
    assert (cv.scores.shape, cv.proba.shape) == ((3, 2, 3), (2, len(X), 2))
    assert cv.best.l2[0] != cv.best.l2[1]
    for target, best, proba in zip(targets, cv.best, cv.proba, strict=True):
        alone = jl.cross_validate(X, target, l2=GRID, folds=FOLD)
        oracle.assert_same_fit(best, alone.best)
        np.testing.assert_allclose(proba, alone.proba, atol=1e-6)


@pytest.mark.parametrize(
    ("lanes", "l2", "batch", "targets"),
    [
        ((1, 1), GRID, (1, 3), (1,)),
        ((1, 1), GRID[None], (1, 3), (1,)),
        ((1,), 0.1, (1,), (1,)),
        ((1,), "auto", (1, 100), (1,)),
        ((2, 1, 1), GRID, (2, 1, 3), (2, 1)),
        ((2, 1), [0.1], (2, 1), (2,)),
        ((1,), GRID, (3,), ()),
    ],
)
def test_a_single_target_keeps_its_axis(lanes, l2, batch, targets):
    cv = jl.cross_validate(X, np.broadcast_to(Y, (*lanes, len(Y))), l2=l2, folds=FOLD)
    assert (cv.path.shape, cv.best.shape, cv.one_se.shape) == (batch, targets, targets)
    assert cv.proba.shape == (*targets, len(Y), 2)


def test_a_failed_cell_never_wins():
    with pytest.warns(jl.ConvergenceWarning):
        cv = jl.cross_validate(X, X[:, 0] > 0, l2=[1, 0], folds=FOLD)
    assert np.isnan(cv.mean_score[1])
    assert cv.best.l2 == cv.one_se.l2 == 1


def test_an_automatic_grid_grows_past_a_best_value_at_its_edge():
    y = X[:, 0] > 0
    cv = jl.cross_validate(X + 3 * np.outer(y, np.eye(6)[0]), y, folds=FOLD)
    assert len(cv.path) == cv.scores.shape[1] > 100
    np.testing.assert_allclose(np.diff(np.log(cv.path.l2), 2), 0, atol=1e-9)
    assert len(jl.cross_validate(X, Y, folds=FOLD).path) == 100


def test_a_count_makes_stratified_folds_that_follow_the_seed():
    y = np.arange(len(X)) < 9
    folds = held_out_rows(X, y, folds=3)
    assert sorted(np.concatenate(folds)) == list(range(len(X)))
    assert [(len(rows), y[rows].sum()) for rows in folds] == [(40, 3)] * 3
    assert folds == held_out_rows(X, y, folds=3, seed=0) != held_out_rows(X, y, folds=3, seed=1)


def test_groups_stay_together():
    groups = np.array(list("abcdefghijklmno"))[np.arange(len(X)) % 15]
    folds = held_out_rows(X, Y, folds=3, groups=groups)
    assert sorted(np.concatenate([np.unique(groups[rows]) for rows in folds])) == sorted(set(groups))


@pytest.mark.parametrize(
    "splitter",
    [model_selection.TimeSeriesSplit(3), model_selection.StratifiedKFold(3, shuffle=True, random_state=0)],
)
def test_a_splitter_chooses_both_sides(splitter):
    cv = jl.cross_validate(X, Y, l2=GRID, folds=splitter)
    from_pairs = jl.cross_validate(X, Y, l2=GRID, folds=splitter.split(X, Y))
    np.testing.assert_array_equal(from_pairs.scores, cv.scores)
    for scores, (train, test) in zip(cv.scores, splitter.split(X, Y), strict=True):
        path = jl.sweep(X, Y, l2=GRID, sample_weight=np.isin(np.arange(len(X)), train))
        np.testing.assert_allclose(scores, path.score(X[test], Y[test]), atol=1e-6)


def test_booleans_make_one_split_and_minus_one_is_never_held_out():
    masked, numbered = (jl.cross_validate(X, Y, l2=GRID, folds=folds) for folds in (FOLD == 1, FOLD - 1))
    assert (len(masked.scores), len(numbered.scores)) == (1, 2)
    np.testing.assert_allclose(masked.scores[0], numbered.scores[0], atol=1e-9)
    np.testing.assert_array_equal(np.isnan(numbered.proba[:, 0]), FOLD == 0)


def test_a_fold_that_lacks_a_class_names_it():
    X, y = load_iris(return_X_y=True)
    names = load_iris().target_names[y]
    with pytest.raises(ValueError, match="'setosa'"):
        jl.cross_validate(X, names, l2=GRID, folds=model_selection.KFold(3))
    with pytest.raises(ValueError, match="'odd'"):
        jl.cross_validate(X, np.append("odd", names[1:]), l2=GRID)
