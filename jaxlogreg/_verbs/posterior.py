"""`laplace` and `sample`: the Bayesian posterior, approximate and exact."""

import warnings
from typing import Any, Unpack

import jax
import numpy as np

from jaxlogreg._arrays import Array, numerics
from jaxlogreg._blas import quiet_blas
from jaxlogreg._boundary.batch import task_for
from jaxlogreg._boundary.checks import as_count, as_flag
from jaxlogreg._boundary.errors import ConvergenceWarning
from jaxlogreg._boundary.limits import check_size
from jaxlogreg._boundary.problem import Problem
from jaxlogreg._boundary.report import raise_if_separated, warn_of_failures
from jaxlogreg._boundary.settings import read_solving
from jaxlogreg._boundary.study import (
    StudyKeywords,
    naming_dependence,
    parameter_count,
    read_prior,
    read_study,
)
from jaxlogreg._extras import import_extra
from jaxlogreg._inference.adjusted import NEWTON, settle
from jaxlogreg._inference.prior import Prior
from jaxlogreg._inference.sampler import HIGHEST_RHAT, LEAST_ESS, Draws, Sampler
from jaxlogreg._inference.study import Quadratic, Study
from jaxlogreg._model.params import Params
from jaxlogreg._results.posterior import BinaryLaplace, Laplace, Sampled
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._solvers.start import starting_points
from jaxlogreg._task import Status, Task
from jaxlogreg._verbs.firth import NO_PENALTY
from jaxlogreg._verbs.run import run

# Past this many operations for a Hessian, an ordinary fit finds the neighbourhood of the mode sooner.
_DEAR = 5e8
_TOL, _MOST_STEPS = 1e-10, 500
# Four chains, each long enough to split in two.
_FEWEST_DRAWS = 32
_IMPROPER = "Under a flat prior the posterior is improper: pass a finite prior_scale."
_DEPENDENT = "so under this prior the posterior is improper. Drop such a column, or lower its prior_scale."


def laplace(
    X: Any,
    y: Any,
    *,
    prior_scale: Any = None,
    draws: int = 4000,
    seed: int = 0,
    **keywords: Unpack[StudyKeywords],
) -> Laplace:
    """The normal approximation to the posterior at its mode, and the evidence that follows from it.

    Parameters
    ----------
    prior_scale : float, array of shape (d,) or mapping from column name, optional
        The standard deviation of each coefficient's normal prior, on the scale of X; `inf` is flat. The
        default is 2.5 over the column's standard deviation. The logit at the mean row has a standard
        deviation of 10, or is flat when all the rest is.
    draws, seed : int
        For `draws`, and for predictions with more than two classes. All else is computed without them.
    sample_weight, offset, fit_intercept, classes
        As for `fit`. The weights' sum is the size of the sample.

    Raises
    ------
    ValueError
        If the posterior is improper: a `SeparationError` where separation is the cause.
    """
    problem = read_study("laplace", X, y, keywords, prior_scale)
    prior, draws, seed = read_prior(problem, prior_scale), _read_draws(problem, draws, 1), _read_seed(seed)
    with numerics(host=True), quiet_blas(parameter_count(problem)):
        study, mode, status = _mode(problem, prior)
    warn_of_failures(status)
    mean, root = study.basis.to_caller(mode.theta), study.basis.to_caller(mode.root)
    noise = np.random.default_rng(seed).standard_normal((draws, len(root)))
    return (Laplace if problem.model.likelihood.class_shape else BinaryLaplace)(
        _params(problem, mean),
        _params(problem, np.hypot.reduce(root, initial=0)),
        _params(problem, mean + np.tensordot(noise, root, 1)),
        problem.schema,
        problem.model.fit_intercept,
        prior.log_evidence(study, mode),
        _params(problem, root),
    )


def sample(
    X: Any,
    y: Any,
    *,
    prior_scale: Any = None,
    draws: int = 4000,
    seed: int = 0,
    progress: bool | None = None,
    **keywords: Unpack[StudyKeywords],
) -> Sampled:
    """Draw from the posterior by Hamiltonian Monte Carlo, which needs the `bayes` extra.

    Parameters
    ----------
    prior_scale, **keywords
        As for `laplace`.
    draws : int
        How many to keep, over all chains.
    seed : int
    progress : bool, optional
        Whether to show a progress bar. By default one appears after three seconds.

    Raises
    ------
    ValueError
        If the posterior is improper: a `SeparationError` where separation is the cause.

    Warns
    -----
    ConvergenceWarning
        If R-hat, the effective sample size or divergences say that the draws cannot be trusted.
    """
    problem = read_study("sample", X, y, keywords, prior_scale)
    prior, draws = read_prior(problem, prior_scale), _read_draws(problem, draws, _FEWEST_DRAWS)
    seed, progress = _read_seed(seed), None if progress is None else as_flag("progress", progress)
    import_extra("blackjax", "bayes")
    with numerics(host=True), quiet_blas(parameter_count(problem)), Progress(draws, progress, "draw") as bar:
        sampler = Sampler(*_mode(problem, prior)[:2], draws, seed, bar)
        found = sampler.sample()
    if doubts := _doubts(found):
        warnings.warn(f"These draws cannot be trusted: {doubts}.", ConvergenceWarning, stacklevel=2)
    return Sampled(
        _params(problem, found.theta.mean(0)),
        _params(problem, found.theta.std(0, ddof=1)),
        _params(problem, found.theta),
        problem.schema,
        problem.model.fit_intercept,
        _params(problem, found.rhat),
        _params(problem, found.ess),
        sampler.chains,
        found.divergences,
    )


def _read_seed(seed: Any) -> int:
    return as_count("seed", seed, 0)


def _read_draws(problem: Problem, draws: Any, least: int) -> int:
    draws = as_count("draws", draws, least)
    check_size("The draws", (draws, parameter_count(problem)), "Ask for fewer draws.")
    return draws


def _params(problem: Problem, theta: Array) -> Params:
    return jax.tree.map(lambda part: part.copy()[()], problem.model.likelihood.unpack(theta))


def _mode(problem: Problem, prior: Prior) -> tuple[Study, Quadratic, Array]:
    task, _ = task_for(problem, NO_PENALTY, NO_PENALTY)
    start = _start(problem, task, prior)
    study = prior.added_to(Study.of(task, float(problem.weight.sum())))
    state = settle(NEWTON, study.objective, study.ridge, study.basis.from_caller(start), _TOL, _MOST_STEPS)
    theta, status = state.theta[0], state.status[0]
    with naming_dependence(problem, _DEPENDENT):
        mode = study.sharpened(theta) if status == Status.CONVERGED else study.quadratic(theta)[0]
    return study, mode, status


def _start(problem: Problem, task: Task, prior: Prior) -> Array:
    """A point near the mode. Where a prior is flat, the fit that finds it also shows that a mode exists."""
    (n, d), likelihood = problem.X.shape, problem.model.likelihood
    flat = np.isinf(prior.scale).any() or np.isinf(prior.logit_scale)
    if flat or n * (likelihood.outputs * d) ** 2 > _DEAR:
        ridged = problem.replace(penalty_weight=np.maximum(prior.scale, 1e-150) ** -2.0)
        l2 = np.asarray(ridged.penalty_weight.any() / (2 * problem.weight.sum()))
        fit = run(ridged, NO_PENALTY, l2, read_solving(problem, {"progress": False}))
        if fit.status != Status.SEPARATED:
            return likelihood.pack(fit.params)[None]
        if flat:
            raise_if_separated(ridged, NO_PENALTY, l2, fit.params, fit.status, _IMPROPER)
    start = starting_points(task, np.zeros(1, int), task.null_start()[0])
    return start - task.model.has_gauge * start.mean(1, keepdims=True)


def _doubts(draws: Draws) -> str:
    rhat, ess = np.nanmax(draws.rhat), draws.least_ess
    doubts = {
        f"R-hat reaches {rhat:.3f}, above {HIGHEST_RHAT} (raise draws)": rhat > HIGHEST_RHAT,
        f"an effective sample size is {ess:.0f}, below {LEAST_ESS} (raise draws)": ess < LEAST_ESS,
        f"{draws.divergences:,} trajectories diverged (lower prior_scale)": draws.divergences > 0,
    }
    return ", and ".join(doubt for doubt, holds in doubts.items() if holds)
