"""`LogisticRegression`."""

from typing import Any, Self

import numpy as np

from jaxlogreg._boundary.problem import Problem
from jaxlogreg._model.params import Params
from jaxlogreg.sklearn._base import LinearClassifier
from jaxlogreg.sklearn._solving import read_alphas, read_ratios, solve, warn_of_failures


class LogisticRegression(LinearClassifier):
    """Logistic regression with scikit-learn's parameters, attributes and objective.

    It minimizes `sum(weight * loss) + alpha * (l1_ratio * |w|_1 + (1 - l1_ratio) / 2 * |w|_2^2)`, with the
    softmax for more than two classes.

    Parameters
    ----------
    penalty : "l1", "l2", "elasticnet" or None, optional
        The older way to set `l1_ratio`, or no penalty.
    C, alpha : float
        The strength of the penalty is `alpha`, or `1 / C`. Set one of them.
    l1_ratio : float
        The share of the penalty that is L1.
    tol : float
        A fit ends within a relative gap of `tol**2` of its minimum, and never more than 1e-8.
    fit_intercept : bool
    class_weight : dict or "balanced", optional
    max_iter : int
        Raises the limit of 10,000 steps. A lower value does not cut a fit short.
    verbose : int
        Whether to show a progress bar.
    warm_start : bool
        Start from the last fit's coefficients.
    solver, dual, intercept_scaling, random_state, n_jobs
        Accepted and unused: one deterministic solver takes every penalty, and never penalizes the intercept.

    Attributes
    ----------
    classes_ : array of shape (K,)
    coef_ : array of shape (1, d) for two classes, (K, d) for more
    intercept_ : array of shape (1,) or (K,)
    n_iter_ : array of shape (1,)
    solver_, n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        alpha: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "auto",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to an array, sparse matrix or data frame of numbers, and its labels."""
        alpha, ratio = self._penalty()
        problem, _ = self._read(X, y, sample_weight)
        fit = solve(self, problem, alpha, ratio, self._start(problem))
        warn_of_failures(fit.status)
        self._keep(problem.model.likelihood.pack(fit.params))
        # scikit-learn counts the step that finds the start to be optimal.
        self.n_iter_, self.solver_ = np.array([max(fit.steps, 1)], np.int32), "auto"
        return self

    def _penalty(self) -> tuple[np.ndarray, np.ndarray]:
        from_C, alpha = read_alphas("C", self.C), read_alphas("alpha", self.alpha)
        ratio = read_ratios("l1_ratio", self.l1_ratio, self.penalty)
        if from_C.ndim or alpha.ndim or ratio.ndim:
            raise ValueError(
                "C, alpha and l1_ratio are single numbers. For several, use LogisticRegressionCV."
            )
        if from_C != 1 and alpha != 1:
            raise ValueError(f"C is {self.C} and alpha is {self.alpha}. Set only one: alpha is 1 / C.")
        return from_C * alpha * (self.penalty is not None), ratio

    def _start(self, problem: Problem) -> Params | None:
        shape = (problem.model.likelihood.outputs, problem.X.shape[1])
        is_usable = self.warm_start and hasattr(self, "coef_") and self.coef_.shape == shape
        return self._params() if is_usable else None
