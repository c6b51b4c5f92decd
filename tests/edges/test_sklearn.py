"""The estimators against scikit-learn's own, its checks and its meta-estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from sklearn import linear_model
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from jaxlogreg.sklearn import LogisticRegression, LogisticRegressionCV

# scikit-learn warns of the parameters that it is renaming.
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:sklearn")

RNG = np.random.default_rng(0)
X, WEIGHT = RNG.normal(size=(60, 4)), RNG.uniform(0.5, 3, 60)
Y = {K: np.array(["a", "b", "c"])[(X[:, :K] + RNG.gumbel(size=(60, K))).argmax(1)] for K in (2, 3)}
EXACT = {"solver": "newton-cholesky", "tol": 1e-12}


@pytest.mark.filterwarnings("ignore:.*no finite optimum")  # one check gives a class no weight
@pytest.mark.parametrize(
    "estimator", [LogisticRegression(), LogisticRegressionCV(Cs=[0.1, 10], cv=2)], ids=type
)
def test_scikit_learns_checks_all_pass(estimator):
    outcomes = check_estimator(estimator, on_skip=None)
    assert sum(outcome["status"] == "passed" for outcome in outcomes) > 55


@pytest.mark.parametrize("name", ["LogisticRegression", "LogisticRegressionCV"])
def test_every_parameter_of_scikit_learns_is_taken(name):
    assert getattr(linear_model, name)().get_params().keys() <= globals()[name]().get_params().keys()


@pytest.mark.parametrize(
    ("K", "options"),
    [
        (2, {}),
        (2, {"C": 0.1, "class_weight": "balanced"}),
        (2, {"C": np.inf}),
        (2, {"C": 0.2, "l1_ratio": 0.7, "solver": "saga", "max_iter": 10_000}),
        (3, {"C": 5, "class_weight": {"a": 3}}),
        (2, {"fit_intercept": False}),
    ],
)
def test_the_fit_is_scikit_learns_optimum(K, options):
    ours = LogisticRegression(**options).fit(X, Y[K], WEIGHT)
    theirs = linear_model.LogisticRegression(**EXACT | options).fit(X, Y[K], WEIGHT)
    for name in ("coef_", "intercept_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-8, strict=True)
    for method in ("decision_function", "predict_proba", "predict_log_proba"):
        np.testing.assert_allclose(
            getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-7, strict=True
        )
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X), strict=True)


@pytest.mark.parametrize(
    ("options", "same"),
    [
        ({"alpha": 4}, {"C": 0.25}),
        ({"penalty": "l1"}, {"l1_ratio": 1}),
        ({"penalty": "l2", "l1_ratio": None}, {}),
        ({"penalty": None}, {"alpha": 0}),
        ({"max_iter": 1, "solver": "liblinear"}, {}),
    ],
)
def test_spellings_of_one_model(options, same):
    first, second = (LogisticRegression(**keywords).fit(X, Y[2]) for keywords in (options, same))
    np.testing.assert_array_equal(first.coef_, second.coef_)


@pytest.mark.parametrize("legacy", [True, False])
@pytest.mark.parametrize(
    ("K", "options"),
    [
        (2, {"scoring": "neg_log_loss"}),
        (2, {"scoring": "roc_auc", "refit": False}),
        (2, {"scoring": "neg_brier_score", "fit_intercept": False}),
        (3, {"scoring": "accuracy"}),
        (3, {"scoring": "f1_macro"}),
        (2, {"scoring": "neg_log_loss", "l1_ratios": [0.2, 0.9], "solver": "saga", "max_iter": 10_000}),
    ],
)
def test_cross_validation_is_scikit_learns(K, options, legacy):
    options = {"Cs": [3, 0.3], "cv": 2, "l1_ratios": [0.0], "use_legacy_attributes": legacy} | options
    y = np.unique(Y[K], return_inverse=True)[1]
    ours = LogisticRegressionCV(**options).fit(X, y, WEIGHT)
    theirs = linear_model.LogisticRegressionCV(**EXACT | options).fit(X, y, WEIGHT)
    for name in ("coef_", "intercept_", "C_", "Cs_", "l1_ratio_", "l1_ratios_", "scores_", "coefs_paths_"):
        found, expected = getattr(ours, name), getattr(theirs, name)
        if isinstance(expected, dict):
            assert list(found) == list(expected)
            found, expected = list(found.values()), list(expected.values())
        np.testing.assert_allclose(found, expected, atol=1e-7, strict=True, err_msg=name)
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y))


def test_held_out_accuracy_breaks_ties_as_predict_does():
    y, rows = np.arange(60) % 3 == 0, np.arange(60)
    options = {"l1_ratios": [1.0], "fit_intercept": False, "use_legacy_attributes": False}
    model = LogisticRegressionCV(Cs=[1e-4], cv=[(rows, rows)], **options).fit(X, y)
    assert not model.coef_.any()
    assert model.scores_.item() == model.score(X, y) == 2 / 3


def test_default_attributes_are_those_of_the_installed_scikit_learn():
    ours, theirs = (
        kind(Cs=2, cv=2).fit(X, Y[2]) for kind in (LogisticRegressionCV, linear_model.LogisticRegressionCV)
    )
    assert type(ours.scores_) is type(theirs.scores_)
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    np.testing.assert_allclose(ours.C_, theirs.C_, strict=True)


def test_groups_are_routed_to_the_splitter():
    groups, splitter = np.arange(60) // 10, GroupKFold(2)
    options = {"Cs": [0.3, 3], "scoring": "neg_log_loss", "use_legacy_attributes": False}
    with sklearn.config_context(enable_metadata_routing=True):
        routed = LogisticRegressionCV(cv=splitter, **options).fit(X, Y[2], groups=groups)
    listed = LogisticRegressionCV(cv=list(splitter.split(X, groups=groups)), **options).fit(X, Y[2])
    np.testing.assert_array_equal(routed.scores_, listed.scores_)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        LogisticRegressionCV(cv=splitter).fit(X, Y[2], groups=groups)


def test_meta_estimators_give_what_they_give_with_scikit_learns():
    def results(estimator):
        pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), estimator)
        grid = {"logisticregression__C": [0.01, 1]}
        jobs = 2 if isinstance(estimator, LogisticRegression) else None
        search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=2, n_jobs=jobs, error_score="raise")
        search = pickle.loads(pickle.dumps(search.fit(pd.DataFrame(X, columns=list("pqrs")), Y[2])))
        assert search.best_estimator_[-1].feature_names_in_.tolist() == list("pqrs")
        calibrated = CalibratedClassifierCV(clone(estimator), cv=2).fit(X, Y[2])
        return np.append(search.cv_results_["mean_test_score"], calibrated.predict_proba(X))

    np.testing.assert_allclose(
        results(LogisticRegression()), results(linear_model.LogisticRegression(**EXACT)), atol=1e-6
    )


def test_predictions_follow_attributes_set_by_hand():
    model = LogisticRegression()
    model.classes_, model.coef_, model.intercept_ = np.array(["no", "yes"]), np.array([[1, -1]]), 0
    assert model.predict([[2, 1], [1, 1]]).tolist() == ["yes", "no"]
    assert model.sparsify().decision_function(scipy.sparse.csr_array([[2, 1]])) == [1]


def test_a_warm_start_reaches_the_same_fit_sooner():
    model = LogisticRegression(warm_start=True).fit(X, Y[3])
    coef, steps = model.coef_, model.n_iter_
    assert model.fit(X, Y[3]).n_iter_ < steps
    np.testing.assert_allclose(model.coef_, coef, atol=1e-8)


def test_separation_warns_and_still_predicts():
    rows = np.column_stack([X[:, :3], (Y[2] == "b") & (X[:, 3] > 0)])
    with pytest.warns(ConvergenceWarning, match="no finite optimum") as caught:
        model = LogisticRegression(C=np.inf).fit(rows, Y[2])
    assert caught[0].filename == __file__
    limit = linear_model.LogisticRegression(C=1e9, **EXACT).fit(rows, Y[2])
    losses = [log_loss(Y[2], one.predict_proba(rows)) for one in (model, limit)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (LogisticRegression(C=0), "C is 0.0; it must be positive"),
        (LogisticRegression(C=2, alpha=2), "Set only one"),
        (LogisticRegression(l1_ratio=2), "l1_ratio is 2.0"),
        (LogisticRegression(solver="adam"), "solver is 'adam'"),
        (LogisticRegression(penalty="none"), "penalty is 'none'"),
        (LogisticRegression(class_weight={"a": -1}), "class_weight"),
        (LogisticRegressionCV(Cs=[1, -1]), r"Cs\[1\] is -1.0"),
        (LogisticRegressionCV(Cs=3, alphas=4), "Set only one"),
        (LogisticRegressionCV(l1_ratios=[]), "at least one number"),
    ],
)
def test_bad_parameters(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, Y[2])


@pytest.mark.parametrize("scoring", ["f1_macro", "d2_log_loss_score"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
def test_a_fold_that_lacks_a_class_is_scored_as_by_scikit_learn(scoring):
    rng, y = np.random.default_rng(0), np.arange(60) % 3
    X, test = rng.normal(size=(60, 2)) + 4 * y[:, None], np.array([0, 1, 3, 4, 6, 7])
    folds = [(np.setdiff1d(np.arange(60), test + shift), test + shift) for shift in (0, 9)]
    options = {"Cs": [1.0, 3.0], "cv": folds, "scoring": scoring, "use_legacy_attributes": False}
    theirs = linear_model.LogisticRegressionCV(solver="newton-cholesky", tol=1e-10, **options).fit(X, y)
    np.testing.assert_allclose(LogisticRegressionCV(**options).fit(X, y).scores_, theirs.scores_, atol=1e-5)
