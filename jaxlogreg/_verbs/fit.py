"""`fit` and `sweep`."""

from collections.abc import Mapping
from typing import Any, Unpack

from jaxlogreg._boundary.batch import layout_of
from jaxlogreg._boundary.checks import as_flag
from jaxlogreg._boundary.problem import read_problem
from jaxlogreg._boundary.report import raise_if_separated, warn_of_failures
from jaxlogreg._boundary.settings import Keywords, read_solving, refuse_unknown
from jaxlogreg._boundary.study import refuse_chunks
from jaxlogreg._model.likelihood import RowLoss
from jaxlogreg._model.model import Penalty
from jaxlogreg._results.fit import Fit
from jaxlogreg._verbs.firth import refuse_with_firth, run_firth
from jaxlogreg._verbs.grids import read_grid, read_strength
from jaxlogreg._verbs.run import run


def fit(
    X: Any,
    y: Any = None,
    *,
    l2: Any = 0.0,
    l1: Any = 0.0,
    sample_weight: Any = None,
    class_weight: str | Mapping[Any, float] | None = None,
    offset: Any = None,
    penalty_weight: Any = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    classes: Any = None,
    row_loss: RowLoss | None = None,
    penalty: Penalty | None = None,
    solver: Any = "auto",
    tol: Any = None,
    max_steps: int | None = None,
    init: Any = None,
    progress: bool | None = None,
    batch_size: int | None = None,
    seed: Any = 0,
    history: bool = False,
    firth: bool = False,
) -> Fit:
    """Minimize the weighted mean negative log-likelihood plus `l2 * sum(coef**2) + l1 * sum(abs(coef))`.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n, d)
        A `jax.Array`, or any traced argument, makes this a JAX call: it follows JAX's dtypes, and works
        under `jit`, `vmap` and `grad`. Otherwise the results are float64 NumPy arrays.
    y : array of shape (n,)
        Labels of any kind, or proportions in [0, 1].
    l2, l1 : float
        The strengths of the penalties, which never touch the intercept.
    sample_weight : array of shape (n,), optional
        Frequencies: integer weights equal repeated rows.
    class_weight : "balanced" or a mapping from label to weight, optional
        Multiplies `sample_weight`.
    offset : array of shape (n,), or (n, K) for more than two classes, optional
        Added to the logits.
    penalty_weight : array of shape (d,), optional
        Multiplies each column's penalties; 0 frees a column.
    fit_intercept : bool
    standardize : bool
        Penalize on the scale of each column's weighted standard deviation. Coefficients stay on X's scale.
    classes : sequence, optional
        Fixes the classes and their order.
    row_loss : function (logits, y) -> (n,), optional
        A smooth JAX function that replaces the likelihood.
    penalty : function (Params) -> scalar, optional
        A smooth JAX function that is added to the objective.
    solver : "auto", "newton", "lbfgs" or an optax optimizer
    tol : float, optional
        The relative gap to the minimum: 1e-8 in float64, 1e-5 in float32, 1e-2 with minibatches.
    max_steps : int, optional
    init : Fit or Params, optional
        Where to start.
    progress : bool, optional
        Whether to show a progress bar. By default one appears in a terminal or notebook after three seconds.
    batch_size, seed : int, optional
        The rows in each minibatch of an optax optimizer, and the seed that shuffles them.
    history : bool
        Record each step in `fit.history`.
    firth : bool
        Use Firth's penalized likelihood, whose estimates are finite on separated data. It takes no other
        penalty, `row_loss`, `solver` or `history`, and the weights' sum is the size of the sample.

    Raises
    ------
    SeparationError
        In a host call, if no finite optimum exists.
    """
    # The signature spells the keywords out for readers; the boundary takes them as one mapping.
    keywords = dict(locals())
    if as_flag("firth", firth):
        refuse_chunks("firth=True", X)
    problem = read_problem(X, y, keywords, (l1, l2, tol, init, seed))
    l1, l2, solving = read_strength("l1", l1), read_strength("l2", l2), read_solving(problem, keywords)
    if shape := layout_of(problem, l1, l2).shape:
        raise ValueError(
            f"l1, l2, y and sample_weight make a batch of shape {shape}, and fit makes one model. Use sweep."
        )
    if firth:
        refuse_with_firth(l1, l2, solving, keywords)
        result, _ = run_firth(problem, solving, default_tol=tol is None)
    else:
        result = run(problem, l1, l2, solving)
    if problem.host:
        raise_if_separated(problem, l1, l2, result.params, result.status)
        warn_of_failures(result.status)
    return result


def sweep(
    X: Any, y: Any = None, *, l2: Any = 0.0, l1: Any = 0.0, seed: Any = 0, **keywords: Unpack[Keywords]
) -> Fit:
    """A batch of fits that share their work on X.

    `l1`, `l2` and the leading axes of `y` and `sample_weight` broadcast, and every array of the result leads
    with their axes. Each member has its own status, and one that fails leaves the others intact.

    Parameters
    ----------
    l2, l1 : arrays, or "auto"
        "auto" is 100 values from this call's data, strongest first, on the last axis. An automatic `l1`
        starts where the first coefficient leaves zero.
    seed, **keywords
        As for `fit`, but for `firth`.
    """
    refuse_unknown("sweep", keywords, Keywords.__annotations__)
    problem = read_problem(X, y, keywords, (l1, l2, keywords.get("tol"), keywords.get("init"), seed))
    solving = read_solving(problem, {**keywords, "seed": seed})
    problem, l1, l2, _ = read_grid(problem, l1, l2)
    result = run(problem, l1, l2, solving)
    if problem.host:
        warn_of_failures(result.status)
    return result
