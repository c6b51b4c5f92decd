import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import jaxlogreg as jl
from bench import datasets
from tests import oracle


@pytest.mark.parametrize("name", ["spambase", "adult", "pima", "german", "shuttle"])
def test_raw_tables_reach_the_objective_of_scikit_learn(name):
    X, y = getattr(datasets, name)()
    peer = LogisticRegression(alpha=2e-4 * len(X), solver="newton-cholesky", tol=1e-12).fit(X, y)
    theirs = oracle.objective((peer.coef_.T.squeeze(), peer.intercept_.squeeze()), X, y, l2=1e-4)
    fit = jl.fit(X, y, l2=1e-4)
    assert oracle.objective(fit.params, X, y, l2=1e-4) == pytest.approx(theirs, rel=1e-8)
    assert fit.objective == pytest.approx(theirs, rel=1e-7)


def test_a_bag_of_words_filters_spam():
    X, y, words = datasets.sms()
    cv = jl.cross_validate(X, y, l2=np.logspace(-3, -5, 3), scoring="accuracy")
    assert cv.mean_score.max() >= 0.977
    assert {"free", "txt", "claim"} <= set(words[np.argsort(-cv.best.coef)[:50]])


@pytest.mark.parametrize(("name", "decimals"), [("ucla_binary", 6), ("SAheart", 7), ("pima", 7)])
def test_published_fits_are_matched_to_their_last_digit(name, decimals):
    X, y, published = datasets.published(name)
    fit = jl.fit(X, y)
    np.testing.assert_allclose(np.append(fit.intercept, fit.coef), published["coef"], atol=10.0**-decimals)
    assert 2 * len(X) * fit.objective == pytest.approx(published["deviance"], abs=0.005)


def test_outliers_and_rare_classes_leave_a_softmax_on_sampled_hessians(stages_run):
    """Undamped, nearly every step throws some of Shuttle's rows across a boundary, and is cut short."""
    X, y = datasets.shuttle()[:2]
    fit = jl.fit(X, y, l2=1e-3)
    assert fit.converged
    assert [stage.method.exact for stage in stages_run] == [False]
    slope = X.T @ (fit.predict_proba(X) - np.eye(7)[y]) / len(y) + 2e-3 * fit.coef
    np.testing.assert_allclose(slope / X.std(0)[:, None], 0, atol=1e-6)
