import jax
import numpy as np
import pytest
from scipy import special
from sklearn import metrics

import jaxlogreg as jl
from tests import oracle

X, Y = oracle.problem()
both_likelihoods = pytest.mark.parametrize("classes", [2, 3])


@both_likelihoods
def test_predictions_follow_from_the_coefficients(classes):
    fit = jl.fit(*oracle.problem(classes), l2=0.01)
    logits = X @ fit.coef + fit.intercept
    proba = special.softmax(np.c_[0 * logits, logits] if classes == 2 else logits, 1)
    np.testing.assert_allclose(fit.decision_function(X), logits, atol=1e-14)
    np.testing.assert_allclose(fit.predict_proba(X), proba, atol=1e-14)
    np.testing.assert_array_equal(fit.predict(X), proba.argmax(1))
    assert fit.predict_proba(X[:0]).shape == (0, classes)


@both_likelihoods
def test_extreme_logits_give_finite_logarithms_and_rows_that_sum_to_one(classes):
    fit = jl.fit(*oracle.problem(classes), l2=0.01)
    assert np.isfinite(fit.predict_log_proba(1e4 * X)).all()
    np.testing.assert_allclose(fit.predict_proba(1e4 * X).sum(1), 1)


def test_a_probability_at_the_threshold_is_positive():
    fit = jl.fit(X, Y, l2=0.01)
    proba = fit.predict_proba(X)[:, 1]
    for threshold in (0, 0.2, proba[0], 1):
        np.testing.assert_array_equal(fit.predict(X, threshold=threshold), proba >= threshold)


def test_a_fit_with_an_offset_needs_one_to_predict():
    fit = jl.fit(X, Y, l2=0.01, offset=X[:, 0])
    np.testing.assert_allclose(fit.decision_function(X, offset=Y), X @ fit.coef + fit.intercept + Y)
    with pytest.raises(ValueError, match="pass offset="):
        fit.predict(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.predict(X[:, :5]), "X has 5 columns, but the model has 6"),
        (lambda fit: fit.predict(X * np.nan), "row 0, column 0"),
        (lambda fit: fit.predict(X, threshold=0.5), "threshold needs two classes"),
        (lambda fit: fit.score(X, Y + 5), "one of the classes"),
        (lambda fit: fit.score(X, 0 * Y, "auc"), "two classes"),
    ],
)
def test_bad_rows_are_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call(jl.fit(*oracle.problem(3), l2=0.01))


@both_likelihoods
@pytest.mark.parametrize("weight", [None, oracle.frequencies()], ids=["plain", "weighted"])
def test_scores_of_a_batch_match_scikit_learn_in_spite_of_ties(classes, weight):
    X, y = oracle.problem(classes)
    path, X = jl.sweep(X, y, l2=[1, 0.01]), X[np.arange(len(X)) // 3]
    for member, proba in enumerate(path.predict_proba(X)):
        given = proba[:, 1] if classes == 2 else proba
        expected = {
            "log_loss": metrics.log_loss(y, given, sample_weight=weight),
            "brier": metrics.brier_score_loss(y, given, sample_weight=weight),
            "accuracy": metrics.accuracy_score(y, proba.argmax(1), sample_weight=weight),
            "auc": metrics.roc_auc_score(y, given, sample_weight=weight, multi_class="ovr"),
        }
        for scoring, value in expected.items():
            assert path.score(X, y, scoring, weight)[member] == pytest.approx(value, rel=1e-12), scoring


@pytest.mark.parametrize("scoring", ["log_loss", "brier", "accuracy", "auc"])
def test_a_proportion_scores_as_rows_of_both_classes(scoring):
    fit, share = jl.fit(X, Y, l2=0.01), oracle.frequencies() / 4
    expanded = fit.score(np.r_[X, X], np.repeat([1, 0], len(X)), scoring, np.r_[share, 1 - share])
    assert fit.score(X, share, scoring) == pytest.approx(expanded, rel=1e-12)


def test_a_callers_score_gets_columns_probabilities_and_weights():
    def log_loss(y, proba, weight):
        return np.average(-np.log(proba[np.arange(len(y)), y]), weights=weight)

    names, weight = np.array(["a", "b"])[Y], oracle.frequencies()
    fit = jl.fit(X, names, l2=0.01)
    assert fit.score(X, names, log_loss, weight) == pytest.approx(fit.score(X, names, "log_loss", weight))
    assert fit.score(jax.numpy.asarray(X), names, log_loss) == pytest.approx(fit.score(X, names), rel=1e-5)


def test_invalid_traced_input_scores_nan():
    fit, ones = jl.fit(X, Y, l2=0.01), np.ones(len(X))
    accuracy = jax.jit(lambda X, y, weight: fit.score(X, y, "accuracy", weight))
    assert accuracy(X, Y, ones) == pytest.approx(fit.score(X, Y, "accuracy"))
    assert np.isnan([accuracy(X * np.nan, Y, ones), accuracy(X, Y + 1, ones), accuracy(X, Y, X[:, 0])]).all()
