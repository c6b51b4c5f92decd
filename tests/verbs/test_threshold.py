import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import jaxlogreg as jl

GOALS = {
    "f1": ({}, metrics.f1_score),
    "accuracy": ({"metric": "accuracy"}, metrics.accuracy_score),
    "balanced_accuracy": ({"metric": "balanced_accuracy"}, metrics.balanced_accuracy_score),
    "costs": (
        {"costs": (1, 4)},
        lambda y, called, sample_weight: -sample_weight @ (1 * (called & ~y) + 4 * (~called & y)),
    ),
}


@pytest.mark.parametrize("goal", GOALS)
def test_no_other_threshold_does_better(goal):
    (keywords, score), rng = GOALS[goal], np.random.default_rng(0)
    for _ in range(12):
        probability, weight = rng.integers(0, 7, 40) / 6, rng.random(40) * (rng.random(40) > 0.2)
        y = rng.random(40) < 0.2 + 0.6 * probability
        threshold = jl.choose_threshold(y, probability, sample_weight=weight, **keywords)
        best = max(score(y, probability >= other, sample_weight=weight) for other in np.arange(8) / 6)
        assert score(y, probability >= threshold, sample_weight=weight) == pytest.approx(best)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_neighbouring_floats_and_the_two_extreme_rules(dtype):
    close = np.array([0.3, np.nextafter(dtype(0.3), dtype(1))], dtype)
    assert (close >= dtype(jl.choose_threshold([0, 1], close))).tolist() == [False, True]
    ends = np.array([0, 1], dtype)
    assert not (ends >= dtype(jl.choose_threshold([1, 0], ends, costs=(9, 1)))).any()
    assert (ends >= dtype(jl.choose_threshold([1, 0], ends, costs=(1, 9)))).all()


def test_predict_makes_the_chosen_rule():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((120, 3)).round()
    y = np.where(X[:, 0] + rng.logistic(size=120) > 1, "yes", "no")
    fit = jl.fit(X, y)
    proba = fit.predict_proba(X)
    called = fit.predict(X, threshold=jl.choose_threshold(y, proba, "accuracy"))
    assert np.mean(called == y) == max(np.mean((proba[:, 1] >= t) == (y == "yes")) for t in proba[:, 1])


def test_proportions_and_class_order():
    assert jl.choose_threshold([0.2, 0.6, 0.9], jnp.array([0.25, 0.5, 0.75]), "accuracy") == 0.375
    assert jl.choose_threshold(["b", "a", "a"], [0.25, 0.5, 0.75], classes=["b", "a"]) == 0.375


def test_rows_that_were_never_held_out_do_not_count():
    y, positive = [1, 0, 1, 0, 1], np.array([np.nan, 0.25, 0.5, np.nan, 0.75])
    for probability in (positive, np.column_stack([1 - positive, positive])):
        assert jl.choose_threshold(y, probability) == 0.375


@pytest.mark.parametrize(
    ("y", "probability", "keywords", "message"),
    [
        ([0, 1], [0.1, 1.2], {}, r"probability\[1\] is 1.2"),
        ([0, 1], [[0.9, 0.1], [0.5, np.nan]], {}, r"probability\[1, 1\] is nan"),
        ([0, 1], [np.nan, np.nan], {}, "NaN in every row"),
        ([0, 1], [0.1, np.nan], {"sample_weight": [0, 1]}, "0 in every row that has a probability"),
        ([0, 1, 1], [0.1, 0.2], {}, "each of 2 probabilities"),
        ([0, 1, 2], [0.1, 0.2, 0.3], {}, "needs two classes"),
        ([0, 1], np.full((2, 3), 1 / 3), {}, "one model of two classes"),
        ([0, 1], [0.1, 0.2], {"metric": "auc"}, "metric is 'auc'"),
        ([0, 1], [0.1, 0.2], {"metric": "f1", "costs": (1, 2)}, "both given"),
        ([0, 1], [0.1, 0.2], {"costs": (1, -2)}, "not negative"),
        ([0, 1], [0.1, 0.2], {"costs": 3}, "false_positive, false_negative"),
        ([0, 1], [0.1, 0.2], {"sample_weight": [1, 0]}, "both classes"),
        (pd.Series([0, 1]), pd.Series([0.1, 0.2], [1, 0]), {}, "index"),
    ],
)
def test_bad_input(y, probability, keywords, message):
    with pytest.raises(ValueError, match=message):
        jl.choose_threshold(y, probability, **keywords)
