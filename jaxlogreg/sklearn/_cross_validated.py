"""`LogisticRegressionCV`."""

import numbers
from typing import Any, Self

import numpy as np
import sklearn
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from jaxlogreg._blas import quiet_blas_for
from jaxlogreg._boundary.checks import as_count
from jaxlogreg._boundary.problem import Problem
from jaxlogreg._verbs.folds import Folds, from_splitter
from jaxlogreg.sklearn._base import LinearClassifier
from jaxlogreg.sklearn._scoring import held_out_scores
from jaxlogreg.sklearn._solving import read_alphas, read_ratios, solve, warn_of_failures

_DEFAULT_COUNT = 10


class LogisticRegressionCV(LinearClassifier):
    """`LogisticRegression` whose strength is chosen by cross-validation, with all folds fitted together.

    Parameters
    ----------
    Cs, alphas : int or array
        The values of `C`, or of `alpha = 1 / C`, to try. Set one of them. A count spaces `C` evenly in
        its logarithm from 1e-4 to 1e4.
    l1_ratios : array, optional
        The L1 shares to try; by default only 0.
    cv : int, splitter or iterable of (train, test), optional
        By default five stratified folds, unshuffled, or fewer if no class has five rows.
    scoring : str or function (estimator, X, y), optional
        Any of scikit-learn's scorers; by default accuracy. It sees `sample_weight`, never `class_weight`.
    refit : bool
        Fit the best values on all rows. Otherwise, average each fold's best fit.
    use_legacy_attributes : bool
        Whether attributes have the shapes that they had before scikit-learn 1.10.
    penalty, fit_intercept, class_weight, tol, max_iter, verbose, solver, dual, intercept_scaling, \
random_state, n_jobs
        As for `LogisticRegression`.

    Attributes
    ----------
    C_, alpha_, l1_ratio_ : float
        The chosen values.
    Cs_, alphas_, l1_ratios_ : arrays
        The values tried.
    scores_, n_iter_ : arrays of shape (folds, l1_ratios, Cs)
    coefs_paths_ : array of shape (folds, l1_ratios, Cs, 1 or K, d + fit_intercept)
        The intercept comes last.
    classes_, coef_, intercept_, solver_, n_features_in_, feature_names_in_
        As for `LogisticRegression`.
    """

    def __init__(
        self,
        *,
        Cs: Any = _DEFAULT_COUNT,
        alphas: Any = _DEFAULT_COUNT,
        l1_ratios: Any = None,
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str | None = "deprecated",
        scoring: Any = None,
        solver: str = "auto",
        tol: float = 1e-4,
        max_iter: int = 100,
        class_weight: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        use_legacy_attributes: bool = False,
    ) -> None:
        self.Cs = Cs
        self.alphas = alphas
        self.l1_ratios = l1_ratios
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.dual = dual
        self.penalty = penalty
        self.scoring = scoring
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.refit = refit
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.use_legacy_attributes = use_legacy_attributes

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit. With metadata routing on, `params` such as `groups` go to the splitter and the scorer."""
        self._read_grid()
        problem, weight = self._read(X, y, sample_weight)
        params["sample_weight"] = None if sample_weight is None else weight
        for_splitter, for_scorer = self._routed("fit", **params)
        folds = self._folds(problem, for_splitter)
        theta, steps, status = self._fit_folds(problem, folds)
        with quiet_blas_for(problem.X):
            self.scores_: Any = held_out_scores(self._scoring(), problem, folds.tests, theta, for_scorer)
        self.coefs_paths_: Any = np.roll(theta, -1, -1) if self.fit_intercept else theta[..., 1:]
        self.n_iter_, self.solver_ = np.maximum(steps, 1).astype(np.int32), "auto"
        warn_of_failures(status, self._choose(problem, theta))
        if self.use_legacy_attributes:
            self._reshape_as_legacy()
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> float:
        """The score that `scoring` names."""
        _, for_scorer = self._routed("score", sample_weight=sample_weight, **params)
        return get_scorer(self._scoring())(self, X, y, **for_scorer)

    def get_metadata_routing(self) -> MetadataRouter:
        """Where `fit` and `score` send their metadata."""
        splitting = MethodMapping().add(caller="fit", callee="split")
        scoring = MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
        router = (
            MetadataRouter(owner=self).add_self_request(self).add(splitter=self.cv, method_mapping=splitting)
        )
        return router.add(scorer=get_scorer(self._scoring()), method_mapping=scoring)

    def _scoring(self) -> Any:
        return "accuracy" if self.scoring is None else self.scoring

    def _routed(self, method: str, **params: Any) -> tuple[dict, dict]:
        """The metadata for the splitter, and for the scorer."""
        params = {name: value for name, value in params.items() if value is not None}
        if sklearn.get_config()["enable_metadata_routing"]:
            routed = process_routing(self, method, **params)
            return dict(routed.splitter.split) if method == "fit" else {}, dict(routed.scorer.score)
        for name in params.keys() - {"sample_weight"}:
            raise ValueError(f"Passing {name}= to {method} needs set_config(enable_metadata_routing=True).")
        return {}, params

    def _read_grid(self) -> None:
        given = {
            name: values
            for name, values in [("Cs", self.Cs), ("alphas", self.alphas)]
            if not (isinstance(values, numbers.Integral) and values == _DEFAULT_COUNT)
        }
        if len(given) > 1:
            raise ValueError("Cs and alphas are both set. Set only one: alphas is 1 / Cs.")
        name, values = next(iter(given.items()), ("Cs", _DEFAULT_COUNT))
        if isinstance(values, numbers.Integral):
            name, values = "Cs", np.logspace(-4, 4, as_count(name, values))
        alphas = read_alphas(name, values) * (self.penalty is not None)
        ratios = np.atleast_1d(read_ratios("l1_ratios", self.l1_ratios, self.penalty))
        if alphas.ndim != 1 or ratios.ndim != 1 or not (alphas.size and ratios.size):
            raise ValueError(f"{name} and l1_ratios must each be a flat list of at least one number.")
        with np.errstate(divide="ignore"):
            self.Cs_ = np.array(values, float) if name == "Cs" else 1 / alphas
        self.alphas_, self.l1_ratios_ = alphas, ratios

    def _folds(self, problem: Problem, metadata: dict) -> Folds:
        labels = problem.y.astype(int)
        cv = int(np.bincount(labels).max().clip(2, 5)) if self.cv is None else self.cv
        return from_splitter(check_cv(cv, labels, classifier=True), problem.X, labels, **metadata)

    def _fit_folds(self, problem: Problem, folds: Folds) -> tuple[np.ndarray, ...]:
        """The packed parameters, steps and statuses, each leading with `(folds, l1_ratios, Cs)`."""
        weight = problem.weight * folds.train
        for fold in np.flatnonzero(~weight.any(1)):
            raise ValueError(
                f"Fold {fold} of cv has no training row with a positive weight. Use other folds."
            )
        fits = solve(
            self, problem.replace(weight=weight[:, None, None]), self.alphas_, self.l1_ratios_[:, None]
        )
        return problem.model.likelihood.pack(fits.params), fits.steps, fits.status

    def _choose(self, problem: Problem, theta: np.ndarray) -> Any:
        """Set the chosen values and coefficients, and return the status of any refit."""
        scores = self.scores_.sum(0, keepdims=True) if self.refit else self.scores_
        # As in scikit-learn, a tie goes to the earliest C, then to the earliest ratio.
        scores = np.nan_to_num(scores, nan=-np.inf).swapaxes(1, 2)
        strength, ratio = np.unravel_index(scores.reshape(len(scores), -1).argmax(1), scores.shape[1:])
        mean = theta[np.arange(len(theta)), ratio, strength].mean(0)
        self.C_: Any = float(self.Cs_[strength].mean())
        self.alpha_: Any = float(self.alphas_[strength].mean())
        self.l1_ratio_: Any = float(self.l1_ratios_[ratio].mean())
        if not self.refit:
            self._keep(mean)
            return []
        likelihood = problem.model.likelihood
        fit = solve(self, problem, self.alpha_, self.l1_ratio_, likelihood.unpack(mean))
        self._keep(likelihood.pack(fit.params))
        return fit.status

    def _reshape_as_legacy(self) -> None:
        """One entry for each logit, by class, with `Cs` before `l1_ratios` and no axis for default ratios."""
        classes = self.classes_[-len(self.coef_) :]
        paths, scores, steps = (
            array[:, 0] if self.l1_ratios is None else array.swapaxes(1, 2)
            for array in (self.coefs_paths_, self.scores_, self.n_iter_)
        )
        self.coefs_paths_ = {label: paths[..., place, :] for place, label in enumerate(classes)}
        self.scores_, self.n_iter_ = dict.fromkeys(classes, scores), steps[None]
        self.C_, self.alpha_, self.l1_ratio_ = (
            np.full(len(classes), value) for value in (self.C_, self.alpha_, self.l1_ratio_)
        )
