"""Reading the solver keywords."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np

from jaxlogreg._arrays import Array, namespace
from jaxlogreg._boundary.checks import as_count, as_flag, as_floats, require
from jaxlogreg._boundary.problem import ModelKeywords, Problem
from jaxlogreg._model.params import Params
from jaxlogreg._task import Settings


class Keywords(ModelKeywords, total=False):
    """The model and solver keywords that `fit`, `sweep`, `cross_validate` and `bootstrap` share."""

    solver: Any
    tol: Any
    max_steps: int | None
    init: Any
    progress: bool | None
    batch_size: int | None
    history: bool


class Solving(NamedTuple):
    settings: Settings
    tol: Array
    # `init`, as `(*batch, C, 1 + d)`.
    start: Array | None
    progress: bool | None


def refuse_unknown(verb: str, keywords: Collection[str], known: Collection[str]) -> None:
    for name in keywords:
        if name not in known:
            guesses = get_close_matches(name, known, 1)
            remedy = f"Did you mean {guesses[0]}=?" if guesses else "Leave it out."
            raise TypeError(f"{verb}() does not take {name}=. {remedy}")


def read_solving(problem: Problem, keywords: Mapping[str, Any]) -> Solving:
    get = keywords.get
    solver, history = get("solver", "auto"), as_flag("history", get("history", False))
    if solver not in ("auto", "newton", "lbfgs"):
        raise ValueError(f'solver is {solver!r}; pass "auto", "newton", "lbfgs" or an optax optimizer.')
    max_steps = get("max_steps")
    max_steps = (1000 if history else 10_000) if max_steps is None else as_count("max_steps", max_steps, 0)
    progress = None if get("progress") is None else as_flag("progress", get("progress"))
    settings = Settings(solver, max_steps, history)
    return Solving(settings, _read_tol(get("tol"), problem), _read_init(get("init"), problem), progress)


def _read_tol(tol: Any, problem: Problem) -> Array:
    if tol is None:
        return 1e-8 if problem.dtype == np.float64 else 1e-5
    tol = as_floats("tol", tol)
    if tol.shape:
        raise ValueError(f"tol has shape {tol.shape}; it must be one number.")
    require("tol", tol, tol >= 0, "it must not be negative")
    return tol[()]


def _read_init(init: Any, problem: Problem) -> Array | None:
    if init is None:
        return None
    params, likelihood = getattr(init, "params", init), problem.model.likelihood
    if not isinstance(params, tuple) or len(params) != 2:
        raise ValueError(f"init is a {type(init).__name__}; pass a Fit, or Params(coef, intercept).")
    coef, intercept = as_floats("init.coef", params[0]), as_floats("init.intercept", params[1])
    shape = (problem.X.shape[1], *likelihood.class_shape)
    batch = coef.shape[: -len(shape)]
    if coef.shape[-len(shape) :] != shape or intercept.shape not in ((), batch + likelihood.class_shape):
        raise ValueError(
            f"init has coef {coef.shape} and intercept {intercept.shape}; "
            f"this problem needs {shape} and {likelihood.class_shape}."
        )
    intercept = namespace(intercept).broadcast_to(intercept, batch + likelihood.class_shape)
    return likelihood.pack(Params(coef, intercept * problem.model.fit_intercept))
