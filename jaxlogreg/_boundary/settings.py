"""Reading the solver keywords."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlogreg._arrays import Array, is_traced, namespace, numerics
from jaxlogreg._boundary.checks import as_count, as_flag, as_floats, as_optional_flag, require
from jaxlogreg._boundary.limits import check_fits
from jaxlogreg._boundary.problem import ModelKeywords, Problem
from jaxlogreg._boundary.solver import read_solver
from jaxlogreg._model.params import Params
from jaxlogreg._task import Settings

# Defaults of `max_steps`. A named solver's history has room set aside for all its steps.
_STEPS, _RECORDED_STEPS, _EPOCHS = 10_000, 1000, 100
# Steps are counted in 32 bits.
_MOST_STEPS = 1 << 30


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
    # The JAX key that shuffles minibatches.
    key: Array | None = None
    # Where the caller will see a fit's objective, which takes a pass to give to its last digits.
    reported: Array | None = None


def refuse_unknown(verb: str, keywords: Collection[str], known: Collection[str]) -> None:
    for name in keywords:
        if name not in known:
            guesses = get_close_matches(name, known, 1)
            remedy = f"Did you mean {guesses[0]}=?" if guesses else "Leave it out."
            raise TypeError(f"{verb}() does not take {name}=. {remedy}")


def read_solving(problem: Problem, keywords: Mapping[str, Any]) -> Solving:
    get, (n, d) = keywords.get, problem.X.shape
    # The batch is checked once it is known, but an automatic grid already needs room for one model.
    check_fits(1, problem.model.likelihood.outputs, d)
    solver, history = read_solver(get("solver", "auto")), as_flag("history", get("history", False))
    batch_size = _read_batch_size(get("batch_size"), solver, n)
    if get("max_steps") is not None:
        max_steps = min(as_count("max_steps", get("max_steps"), 0), _MOST_STEPS)
    elif batch_size is not None:
        max_steps = min(max(_STEPS, _EPOCHS * (n // batch_size)), _MOST_STEPS)
    else:
        max_steps = _RECORDED_STEPS if history and isinstance(solver, str) else _STEPS
    return Solving(
        Settings(solver, max_steps, history, batch_size),
        _read_tol(get("tol"), problem, batch_size is not None),
        _read_init(get("init"), problem),
        as_optional_flag("progress", get("progress")),
        None if batch_size is None else _read_seed(get("seed", 0)),
    )


def _read_batch_size(batch_size: Any, solver: Any, n: int) -> int | None:
    if batch_size is None:
        return None
    if isinstance(solver, str):
        raise ValueError(
            f"batch_size needs an optax optimizer, and solver is {solver!r}, which uses all rows at once. "
            "Leave batch_size out, or pass solver=optax.adam(1e-2) or the like."
        )
    return min(as_count("batch_size", batch_size), n)


def _read_seed(seed: Any) -> Array:
    """A whole number, traced or not, or a JAX key."""
    if isinstance(seed, jax.Array) and not seed.shape:
        if jax.dtypes.issubdtype(seed.dtype, jax.dtypes.prng_key):
            return seed
        if is_traced(seed):
            return jax.random.key(seed)
        seed = seed.item()
    with jax.core.eval_context():
        return jax.random.key(np.uint32(as_count("seed", seed, 0) % 2**32))


def _read_tol(tol: Any, problem: Problem, minibatches: bool) -> Array:
    if tol is None:
        return 1e-2 if minibatches else 1e-8 if problem.dtype == np.float64 else 1e-5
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
    with numerics(host=False):
        intercept = namespace(intercept).broadcast_to(intercept, batch + likelihood.class_shape)
        return likelihood.pack(Params(coef, intercept * problem.model.fit_intercept))
