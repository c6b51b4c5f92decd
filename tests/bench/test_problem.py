import numpy as np
import pytest
from scipy import special
from sklearn.metrics import log_loss

from bench.problem import Answer, Problem, gap, judge, stratified_folds


@pytest.mark.parametrize("classes", [2, 3])
def test_judge_matches_scikit_learn_log_loss_on_all_rows_and_on_folds(classes):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((60, 4)), np.arange(60) % classes
    outputs = classes if classes > 2 else 1
    coef, intercept = rng.standard_normal((4, 1, 4, outputs)), rng.standard_normal((4, 1, outputs))
    folds = stratified_folds(y, 3)

    def expected(fit, rows):
        logits = X[rows] @ coef[fit, 0] + intercept[fit, 0]
        return log_loss(y[rows], special.softmax(logits, axis=1) if classes > 2 else special.expit(logits))

    verdict = judge(Problem(X, y, l1=0.1, l2=0.2, folds=folds), Answer(coef, intercept))
    penalty = 0.1 * abs(coef[0]).sum() + 0.2 * (coef[0] ** 2).sum()
    assert verdict.objective.item() == pytest.approx(expected(0, slice(None)) + penalty, rel=1e-12)
    assert verdict.scores[:, 0] == pytest.approx([expected(k + 1, folds == k) for k in range(3)], rel=1e-12)


def test_a_broken_fit_never_counts_and_a_strength_not_kept_is_ignored():
    problem = Problem(np.eye(2), np.arange(2), l2=[1, 0.1])
    with np.errstate(invalid="ignore"):
        broken = judge(problem, Answer([[0, 0], [0, np.nan]], [0, 0]))
    partial = judge(problem, Answer([0, 0], [0], strengths=slice(1, 2)))
    assert gap(broken.objective, np.log(2)) == np.inf
    assert gap(partial.objective, np.array([[0.1, np.log(2) / 2]])) == pytest.approx(1)
