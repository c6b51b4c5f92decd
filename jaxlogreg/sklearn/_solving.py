"""From scikit-learn's strengths, tolerance and limit to jaxlogreg's, and from statuses to its warning."""

import warnings
from typing import Any

import numpy as np
import sklearn.exceptions

from jaxlogreg._boundary import errors
from jaxlogreg._boundary.checks import as_floats, as_numbers, require
from jaxlogreg._boundary.problem import Problem
from jaxlogreg._boundary.settings import read_solving
from jaxlogreg._model.params import Params
from jaxlogreg._results.fit import Fit
from jaxlogreg._task import Status
from jaxlogreg._verbs.run import run

# Relative gaps: the loosest that an estimator accepts, and the one at which coefficients stop changing.
_LOOSEST, _TIGHTEST = 1e-8, 1e-16
# Up to this many products in a pass over all the fits, the tightest gap costs a step and no further program.
_SMALL = 10_000
_STEPS = 10_000


class ConvergenceWarning(errors.ConvergenceWarning, sklearn.exceptions.ConvergenceWarning):
    """A filter on either library's warning catches this."""


def read_alphas(name: str, values: Any) -> np.ndarray:
    """scikit-learn's `alpha`, from the parameter `name`, which is that or its inverse `C`."""
    if not name.startswith("C"):
        return as_floats(name, values, non_negative=True)
    array = as_numbers(name, values).astype(np.float64)
    require(name, array, array > 0, "it must be positive (inf for no penalty)")
    return 1 / array


def read_ratios(name: str, values: Any, penalty: str | None) -> np.ndarray:
    """The L1 share of the penalty. Where `penalty` names one kind, it decides."""
    if values is None and penalty == "elasticnet":
        raise ValueError(f'{name} is None, but penalty="elasticnet" needs it. Pass a share from 0 to 1.')
    if values is None or penalty in ("l1", "l2"):
        return np.array(float(penalty == "l1"))
    array = as_numbers(name, values).astype(np.float64)
    require(name, array, (array >= 0) & (array <= 1), "it must lie between 0 and 1")
    return array


def solve(estimator: Any, problem: Problem, alpha: Any, ratio: Any, init: Params | None = None) -> Fit:
    """Fits whose penalty is weighed against the sum of the rows' losses, as scikit-learn's is."""
    strength = alpha / problem.weight.sum(-1)
    l1, l2 = np.asarray(strength * ratio), np.asarray(strength * (1 - ratio) / 2)

    def to_gap(gap: float, start: Params | None) -> Fit:
        steps, progress = max(estimator.max_iter, _STEPS), bool(estimator.verbose)
        keywords = {"tol": gap, "max_steps": steps, "init": start, "progress": progress}
        return run(problem, l1, l2, read_solving(problem, keywords)._replace(reported=np.False_))

    # scikit-learn's tolerance bounds the gradient, and the gap goes as its square.
    gap = min(max(estimator.tol**2, _TIGHTEST), _LOOSEST)
    gap = _TIGHTEST if problem.X.size * problem.model.likelihood.outputs * l2.size <= _SMALL else gap
    fit = to_gap(gap, init)
    # Rounding may stop a fit short of the tightest gap, which is no failure.
    if gap < _LOOSEST and (fit.status == Status.STALLED).any() and np.isfinite(fit.coef).all():
        return to_gap(_LOOSEST, fit.params)
    return fit


def warn_of_failures(*statuses: Any) -> None:
    """To be called by an estimator's `fit`, so that the warning points at its caller."""
    status = np.concatenate([np.ravel(part) for part in statuses])
    if not status.any():
        return
    which = "The fit" if len(status) == 1 else f"{np.count_nonzero(status):,} of {len(status):,} fits"
    if (status == Status.SEPARATED).any():
        fault = (
            "had no finite optimum, since the classes are separated or one has no weight, so some "
            "coefficients are arbitrarily large. Use a finite C, and rows of every class."
        )
    else:
        fault = "stopped short of the optimum. Use a smaller C, or a max_iter above 10,000."
    warnings.warn(f"{which} {fault}", ConvergenceWarning, stacklevel=3)
