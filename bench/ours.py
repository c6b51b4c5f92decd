"""jaxlogreg through each interface. Like a peer, each takes a problem and returns the call to time."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from bench.problem import BOOTSTRAP_SEED, Answer, Problem, Timed

JITTABLE_VERBS = ("fit", "sweep")


def _strengths(problem: Problem) -> dict[str, Any]:
    """Only the strengths in use, as a caller would pass them."""
    used = {name: values for name, values in [("l1", problem.l1), ("l2", problem.l2)] if values.any()}
    return {name: values if len(values) > 1 else values.item() for name, values in used.items()}


def host(problem: Problem) -> Timed:
    import jaxlogreg as jl

    X, y, strengths, verb = problem.X, problem.y, _strengths(problem), problem.verb

    def call() -> Callable[[], Answer]:
        if verb == "cross_validate":
            cv = jl.cross_validate(X, y, folds=problem.folds, **strengths)
            return lambda: Answer(cv.path.coef, cv.path.intercept, cv.scores)
        if verb == "bootstrap":
            fit = jl.bootstrap(X, y, num=problem.replicates, seed=BOOTSTRAP_SEED, **strengths).fits
        else:
            fit = getattr(jl, verb)(X, y, **strengths)
        return lambda: Answer(fit.coef, fit.intercept)

    return call


def frame(problem: Problem) -> Timed:
    import pandas as pd

    return host(replace(problem, X=pd.DataFrame(problem.X).add_prefix("x"), y=pd.Series(problem.y)))


def jit(problem: Problem) -> Timed:
    """In float32, with data and strengths traced; the copies to and from the device are on the clock."""
    import jax
    from jax.experimental.sparse import BCSR

    import jaxlogreg as jl

    verb, strengths = getattr(jl, problem.verb), _strengths(problem)
    options = {"classes": range(problem.classes)} if problem.classes > 2 else {}
    solve = jax.jit(lambda X, y, strengths: verb(X, y, tol=1e-6, **strengths, **options).params)

    def call() -> Callable[[], Answer]:
        X = problem.X.astype(np.float32)
        X = BCSR.from_scipy_sparse(X) if sparse.issparse(X) else X
        params = jax.device_get(solve(X, problem.y, strengths))
        return lambda: Answer(params.coef, params.intercept)

    return call


def estimator(problem: Problem) -> Timed:
    from sklearn.model_selection import PredefinedSplit

    from jaxlogreg import sklearn as estimators

    strengths, share = problem.elastic_net()
    Cs = 1 / (strengths * len(problem.y))

    def call() -> Callable[[], Answer]:
        if problem.folds is None:
            model = estimators.LogisticRegression(C=Cs.item(), l1_ratio=share).fit(problem.X, problem.y)
            return lambda: Answer(model.coef_.T, model.intercept_)
        folds = PredefinedSplit(problem.folds)
        model = estimators.LogisticRegressionCV(
            Cs=Cs, l1_ratios=[share], cv=folds, scoring="neg_log_loss"
        ).fit(problem.X, problem.y)
        chosen = np.argmin(abs(Cs - np.ravel(model.C_)[0]))
        return lambda: Answer(model.coef_.T, model.intercept_, strengths=slice(chosen, chosen + 1))

    return call
