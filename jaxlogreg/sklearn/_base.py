"""What both estimators share: scikit-learn's conventions for input, and prediction from `coef_`."""

import numbers
from typing import Any, Self

import numpy as np
import scipy.sparse
from narwhals.dependencies import is_into_dataframe
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_scalar
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from jaxlogreg._boundary.checks import as_array
from jaxlogreg._boundary.classes import Labels
from jaxlogreg._boundary.features import is_frame
from jaxlogreg._boundary.frame import Frame
from jaxlogreg._boundary.labels import distinct_labels
from jaxlogreg._boundary.problem import Problem, read_problem
from jaxlogreg._boundary.schema import Schema
from jaxlogreg._model.likelihood import Likelihood, likelihood_for
from jaxlogreg._model.params import Params
from jaxlogreg._results.prediction import predicted_logits

_SOLVERS = (
    *("auto", "lbfgs", "liblinear", "newton-cd", "newton-cd-gram"),
    *("newton-cg", "newton-cholesky", "sag", "saga"),
)
# jaxlogreg looks for values that are not finite itself, and names their place.
_CHECKS = {"accept_sparse": "csr", "ensure_all_finite": False}


class LinearClassifier(ClassifierMixin, BaseEstimator):
    """Predictions read `coef_`, `intercept_` and `classes_`, so those may be set or changed by hand."""

    classes_: np.ndarray
    coef_: Any
    intercept_: np.ndarray

    def decision_function(self, X: Any) -> np.ndarray:
        """The logits: `(n,)` for two classes, `(n, K)` for more."""
        return self._logits(X, by_class=False)

    def _logits(self, X: Any, by_class: bool) -> np.ndarray:
        if not hasattr(self, "coef_"):
            check_is_fitted(self, "coef_")
        if not (_is_plain(X) and X.shape[1] == self.coef_.shape[-1]) or hasattr(self, "feature_names_in_"):
            plain = _as_plain(X)
            X = validate_data(self, X, reset=False, skip_check_array=plain is not None, **_CHECKS)
            X = X if plain is None else plain
        return predicted_logits(
            Schema(Labels.of(np.arange(len(self.classes_)))), self._params(), X, None, by_class
        )

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each row, and the first in a tie."""
        logits = self.decision_function(X)
        return np.asarray(self.classes_).take(logits > 0 if logits.ndim == 1 else logits.argmax(1))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability, `(n, K)`, in the order of `classes_`."""
        logits = self._logits(X, by_class=True)
        return self._likelihood().proba(logits)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`, finite at any logit."""
        logits = self._logits(X, by_class=True)
        return self._likelihood().proba(logits, log=True)

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse array."""
        check_is_fitted(self)
        self.coef_ = scipy.sparse.csr_array(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as a NumPy array again."""
        check_is_fitted(self)
        self.coef_ = self._dense_coef()
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _likelihood(self) -> Likelihood:
        return likelihood_for(len(self.classes_))

    def _dense_coef(self) -> np.ndarray:
        return self.coef_.toarray() if scipy.sparse.issparse(self.coef_) else np.asarray(self.coef_, float)

    def _params(self) -> Params:
        likelihood = self._likelihood()
        intercept = (np.zeros(likelihood.outputs) + self.intercept_).reshape(likelihood.class_shape)
        return Params(likelihood.for_caller(self._dense_coef()), intercept)

    def _keep(self, theta: np.ndarray) -> None:
        """Set the attributes from packed parameters."""
        self.intercept_, self.coef_ = theta[:, 0].copy(), theta[:, 1:].copy()

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Problem, np.ndarray]:
        """The problem, whose weights include the class weights, and the sample weights alone."""
        self._check_parameters()
        X, y = self._validated(X, y)
        classes = distinct_labels(y)
        if len(classes) < 2:
            raise ValueError(f"y has only one class, {classes.item(0)!r}; a fit needs rows of at least two.")
        keywords = {"classes": classes, "sample_weight": _weights(sample_weight)}
        problem = read_problem(X, y, keywords | {"fit_intercept": self.fit_intercept})
        self.classes_, weight = classes, problem.weight
        if self.class_weight is not None:
            problem = problem.replace(weight=self._class_weighted(weight, y, problem.y.astype(int)))
        return problem, weight

    def _validated(self, X: Any, y: Any) -> tuple[Any, np.ndarray]:
        plain, dtype = _as_plain(X), getattr(y, "dtype", None)
        if (
            plain is not None
            and isinstance(dtype, np.dtype)
            and dtype.kind in "biu"
            and y.shape == (len(plain),)
        ):
            validate_data(self, X, y, skip_check_array=True)
            return plain, as_array("y", y)
        X, y = validate_data(self, X, y, **_CHECKS)
        if y.dtype.kind not in "biu":
            check_classification_targets(y)
        return X, y

    def _class_weighted(self, weight: np.ndarray, y: np.ndarray, codes: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            by_class = compute_class_weight(
                self.class_weight, classes=self.classes_, y=y, sample_weight=weight
            )
        # A class with no weight has an infinite balancing factor, and no row to apply it to.
        weighted = np.where(weight > 0, by_class[codes], 0) * weight
        if not (np.isfinite(weighted).all() and weighted.min() >= 0 and weighted.any()):
            raise ValueError(
                f"class_weight is {self.class_weight!r}; weights must be finite, not negative, and not "
                "all zero."
            )
        return weighted

    def _check_parameters(self) -> None:
        check_scalar(self.tol, "tol", numbers.Real, min_val=0)
        check_scalar(self.max_iter, "max_iter", numbers.Integral, min_val=0)
        if self.solver not in _SOLVERS:
            raise ValueError(f"solver is {self.solver!r}; pass one of {', '.join(_SOLVERS)}.")
        if self.penalty not in ("deprecated", "l1", "l2", "elasticnet", None):
            raise ValueError(f'penalty is {self.penalty!r}; pass "l1", "l2", "elasticnet" or None.')


def _is_plain(X: Any) -> bool:
    """Whether scikit-learn's checks, which cost more than a row's prediction, would leave X as it is."""
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "biuf"


def _as_plain(X: Any) -> np.ndarray | None:
    """What those checks would make of an array or a data frame of plain numbers; None for any other X."""
    X = Frame(X).as_block() if is_frame(X) and is_into_dataframe(X) else X
    return X if _is_plain(X) else None


def _weights(sample_weight: Any) -> Any:
    if sample_weight is None or isinstance(sample_weight, numbers.Real):
        return sample_weight
    weight = column_or_1d(sample_weight, input_name="sample_weight")
    if not weight.any():
        raise ValueError("sample_weight is zero in every row; some row needs a positive weight.")
    return weight
