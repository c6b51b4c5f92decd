"""`infer`: standard errors, tests and intervals for an unpenalized fit."""

import dataclasses
from typing import Any, Unpack

import numpy as np
import scipy.special
from jaxtyping import Float

from jaxlogreg._arrays import Array, numerics
from jaxlogreg._blas import quiet_blas
from jaxlogreg._boundary.batch import task_for
from jaxlogreg._boundary.checks import as_flag
from jaxlogreg._boundary.columns import require_aligned
from jaxlogreg._boundary.labels import read_groups
from jaxlogreg._boundary.problem import Problem
from jaxlogreg._boundary.report import raise_if_separated, warn_of_failures
from jaxlogreg._boundary.settings import read_solving
from jaxlogreg._boundary.study import StudyKeywords, naming_dependence, parameter_count, read_study
from jaxlogreg._inference.profile import Profile
from jaxlogreg._inference.sandwich import robust_root
from jaxlogreg._inference.study import Quadratic, Study
from jaxlogreg._model.params import Params
from jaxlogreg._results.fit import Fit
from jaxlogreg._results.inference import Inference
from jaxlogreg._results.prediction import logits_of
from jaxlogreg._task import Task
from jaxlogreg._verbs.firth import NO_PENALTY, run_firth
from jaxlogreg._verbs.run import run

_DEPENDENT = (
    "so not every coefficient has an estimate or a standard error. "
    "Drop one column of each dependent set, such as one level of each factor."
)


def infer(
    X: Any,
    y: Any,
    *,
    cov: str = "hessian",
    groups: Any = None,
    firth: bool = False,
    **keywords: Unpack[StudyKeywords],
) -> Inference:
    """Fit with no penalty, and say how sure each coefficient is. Results are float64 NumPy for any input.

    Parameters
    ----------
    cov : "hessian" or "robust"
        The inverse information, which trusts the model, or the HC0 sandwich, which does not.
    groups : array of shape (n,), optional
        Gives cluster-robust errors, with the factor G / (G - 1) for G groups.
    firth : bool
        Use Firth's penalized likelihood, whose estimates are finite on separated data.
    sample_weight, offset, fit_intercept, classes
        As for `fit`. The weights' sum is the size of the sample.

    Raises
    ------
    SeparationError
        If no finite estimate exists.
    ValueError
        If columns are linearly dependent. It names them.
    """
    if not isinstance(cov, str) or cov not in ("hessian", "robust"):
        raise ValueError(f'cov is {cov!r}; pass "hessian" or "robust". For clustered errors, pass groups=.')
    firth = as_flag("firth", firth)
    require_aligned(X=X, y=y, groups=groups)
    problem = read_study("infer", X, y, keywords, groups)
    if groups is not None:
        groups, cov = _read_clusters(groups, problem), "clustered"
    with numerics(host=True), quiet_blas(parameter_count(problem)):
        task, _ = task_for(problem, NO_PENALTY, NO_PENALTY)
        with naming_dependence(problem, _DEPENDENT):
            fit, study, minimum = _firth(problem) if firth else _maximum_likelihood(problem, task)
        warn_of_failures(fit.status)
        root = minimum.root
        if cov != "hessian":
            root = robust_root(study, minimum, task, groups, problem.counts_trials)
        log_likelihood = -study.size * minimum.value
        if firth:
            log_likelihood = -float(study.size * _mean_loss(problem, fit.params))
        saturated, contrasts = _saturated(problem), _contrasts(problem)
        return Inference(
            fit,
            log_likelihood,
            2 * (saturated - log_likelihood),
            2 * (saturated + study.size * _null_loss(problem, task)),
            study.size,
            contrasts @ study.basis.to_caller(minimum.theta),
            contrasts @ study.basis.to_caller(root),
            cov,
            Profile(study, minimum, _functions(study, contrasts)),
        )


def _read_clusters(groups: Any, problem: Problem) -> np.ndarray:
    groups = read_groups(groups, problem.X.shape[0])
    if not np.ptp(groups[problem.weight > 0]):
        raise ValueError("groups has only one group with any weight; clustered errors need several.")
    return groups


def _maximum_likelihood(problem: Problem, task: Task) -> tuple[Fit, Study, Quadratic]:
    likelihood = problem.model.likelihood
    fit = run(problem, NO_PENALTY, NO_PENALTY, read_solving(problem, {}))
    raise_if_separated(problem, NO_PENALTY, NO_PENALTY, fit.params, fit.status)
    study = Study.of(task, float(problem.weight.sum()))
    theta = study.basis.from_caller(likelihood.pack(fit.params))
    minimum = study.sharpened(theta) if fit.converged else study.quadratic(theta)[0]
    coef, intercept = likelihood.unpack(study.basis.to_caller(minimum.theta))
    fit = dataclasses.replace(fit, params=Params(coef, intercept[()]), objective=np.float64(minimum.value))
    return fit, study, minimum


def _firth(problem: Problem) -> tuple[Fit, Study, Quadratic]:
    fit, study = run_firth(problem, read_solving(problem, {}))
    assert study is not None
    return fit, study, study.quadratic(study.basis.from_caller(problem.model.likelihood.pack(fit.params)))[0]


def _contrasts(problem: Problem) -> Float[Array, "K-1 C"]:
    """Each class's log-odds against the first, as a linear function of the logits."""
    likelihood = problem.model.likelihood
    log_proba = likelihood.proba(likelihood.for_caller(np.eye(likelihood.outputs)), log=True)
    return (log_proba[:, 1:] - log_proba[:, :1]).T.round()


def _functions(study: Study, contrasts: Array) -> Float[Array, "m C p"]:
    """The reported parameters, as linear functions of the solvers' coordinates."""
    columns = study.basis.to_caller(np.eye(len(study.ridge))).T[study.terms]
    return np.einsum("ac,jp->ajcp", contrasts, columns).reshape(-1, contrasts.shape[1], len(study.ridge))


def _saturated(problem: Problem) -> float:
    """The log-likelihood of a perfect fit: 0 unless `y` holds proportions."""
    fraction = problem.y % 1
    return -float(problem.weight @ (scipy.special.entr(fraction) + scipy.special.entr(1 - fraction)))


def _mean_loss(problem: Problem, params: Params) -> float:
    likelihood = problem.model.likelihood
    losses = likelihood.log_losses(logits_of(likelihood, params, problem.X, problem.offset), problem.y)
    return float(np.average(losses, weights=problem.weight))


def _null_loss(problem: Problem, task: Task) -> float:
    """The mean loss with no columns. Only an offset makes that take a fit."""
    null = problem.replace(X=np.empty((len(problem.y), 0)), penalty_weight=np.empty(0))
    params = problem.model.likelihood.unpack(task.null_start()[0].T)
    if problem.offset is not None and problem.model.fit_intercept:
        params = run(null, NO_PENALTY, NO_PENALTY, read_solving(null, {})).params
    return _mean_loss(null, params)
