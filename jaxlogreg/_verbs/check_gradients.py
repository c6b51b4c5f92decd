"""`check_gradients`: several derivations of one gradient and Hessian, side by side."""

from collections.abc import Callable, Mapping
from typing import Any, Unpack

import numpy as np

from jaxlogreg._arrays import numerics
from jaxlogreg._boundary.batch import layout_of, task_for
from jaxlogreg._boundary.checks import as_count, as_floats, refuse_traced
from jaxlogreg._boundary.point import read_params
from jaxlogreg._boundary.problem import ModelKeywords, Problem, read_problem
from jaxlogreg._boundary.settings import refuse_unknown
from jaxlogreg._design.chunks import Chunks
from jaxlogreg._design.matrix import on_host
from jaxlogreg._results.gradient_check import GradientCheck
from jaxlogreg._task import Task
from jaxlogreg._verbs.checking import taylor
from jaxlogreg._verbs.checking.callers import Answers, answers_of, call
from jaxlogreg._verbs.checking.diagnosis import Diagnosis
from jaxlogreg._verbs.checking.methods import Derivatives, Reference, relative_error
from jaxlogreg._verbs.checking.probes import probes_for

_EXACT, _DIFFERENCES = 1e-8, 1e-6
# A float64 function of float32 data may well do some of its arithmetic in float32.
_MIXED = 1e-6
_ROUNDING = 1e-14


def check_gradients(
    X: Any,
    y: Any,
    params: Any = None,
    *,
    l2: Any = 0.0,
    l1: Any = 0.0,
    loss: Callable | None = None,
    gradient: Callable | None = None,
    hessian: Callable | None = None,
    rtol: float | None = None,
    seed: int = 0,
    **keywords: Unpack[ModelKeywords],
) -> GradientCheck:
    """Compare reverse mode, forward mode, the closed form, finite differences and your own functions.

    They are compared at several seeded points that are nonzero, unsaturated and clear of the L1 kinks.

    Parameters
    ----------
    params : Params or Fit, optional
        One more point. Coefficients at an L1 kink are moved off it.
    loss, gradient, hessian : functions, optional
        Your own, in NumPy or JAX. Each takes one flat NumPy vector, ordered as `Params.ravel()`, with no
        intercept if `fit_intercept=False`.
    rtol : float, optional
        The error allowed, relative to the size of the terms that were added up. By default it follows the
        dtype that a function returns.
    seed : int
    l2, l1, **keywords
        The model keywords, as for `fit`.

    Raises
    ------
    ValueError
        If one of your functions raises, or returns the wrong shape, NaN or an infinity.
    """
    refuse_unknown("check_gradients", keywords, ModelKeywords.__annotations__)
    refuse_traced("check_gradients", X, y, params, l1, l2, keywords)
    functions = _read_functions(loss=loss, gradient=gradient, hessian=hessian)
    rtol = None if rtol is None else float(_read_number("rtol", rtol))
    problem, task = _read_task(X, y, l1, l2, keywords)
    probes = probes_for(task, _read_point(params, problem), np.random.default_rng(as_count("seed", seed, 0)))
    reference = Reference(task, probes)
    if not all(np.isfinite(part).all() for part in reference.found):
        raise ValueError(
            "The objective or a derivative of it is not finite at the points checked. "
            "row_loss and penalty must be smooth and finite everywhere."
        )
    answers = {name: answers_of(name, function, probes) for name, function in functions.items()}
    errors = reference.errors()
    tolerances = {name: _DIFFERENCES if "differences" in name else _EXACT for name in errors}
    least = _MIXED if any(map(_is_narrow, (problem.X, y, l1, l2, *keywords.values()))) else _EXACT
    for name, (values, eps) in answers.items():
        found, size = getattr(reference.found, name), getattr(reference.size, name)
        errors[f"your {name}"] = float(relative_error(values, found, size).max())
        tolerances[f"your {name}"] = max(eps**0.6, least)
    tolerances = tolerances if rtol is None else dict.fromkeys(tolerances, rtol)
    remainders, orders = _taylor_test(reference, loss, answers, tolerances)
    faults = _faults(Diagnosis(problem, reference), answers, errors, tolerances) or [
        f"The Taylor remainder falls too slowly for a right {name}."
        for name in taylor.falls_too_slowly(orders)
    ]
    diagnosis = " ".join(faults) or "All methods agree."
    return GradientCheck(not faults, diagnosis, errors, tolerances, taylor.STEPS.copy(), remainders, orders)


def _read_functions(**given: Any) -> dict[str, Callable]:
    for name, function in given.items():
        if function is not None and not callable(function):
            raise ValueError(f"{name} is a {type(function).__name__}; pass a function of one flat vector.")
    return {name: function for name, function in given.items() if function is not None}


def _read_number(name: str, value: Any) -> np.ndarray:
    number = as_floats(name, value, non_negative=True)
    if number.shape:
        raise ValueError(f"{name} has shape {number.shape}; it must be one number.")
    return number


def _read_task(X: Any, y: Any, l1: Any, l2: Any, keywords: Mapping[str, Any]) -> tuple[Problem, Task]:
    if isinstance(X, Chunks):
        raise ValueError("check_gradients needs X in memory. Pass one of the pieces.")
    problem = read_problem(on_host(X), y, keywords)
    l1, l2 = _read_number("l1", l1), _read_number("l2", l2)
    if shape := layout_of(problem, l1, l2).shape:
        raise ValueError(f"y and sample_weight make a batch of shape {shape}; check one at a time.")
    if not problem.X.shape[1] and not problem.model.fit_intercept:
        raise ValueError("X has no columns and there is no intercept, so there is no gradient to check.")
    with numerics(host=True):
        task = task_for(problem, l1, l2)[0]
    # The model's flags only guide solvers; without them, all strengths share one program.
    return problem, task.replace(model=problem.model)


def _read_point(params: Any, problem: Problem) -> np.ndarray | None:
    if params is None:
        return None
    params = read_params(getattr(params, "params", params), problem.X.shape[1])
    if params.intercept.shape != (expected := problem.model.likelihood.class_shape):
        raise ValueError(
            f"params has an intercept of shape {params.intercept.shape}; "
            f"the {len(problem.schema.labels)} classes of y need {expected}."
        )
    return params.ravel() if problem.model.fit_intercept else params.coef.ravel()


def _is_narrow(array: Any) -> bool:
    return str(getattr(array, "dtype", "")).lower() in ("float32", "float16", "bfloat16")


def _taylor_test(
    reference: Reference, loss: Callable | None, answers: dict[str, Answers], tolerances: dict[str, float]
) -> tuple[dict[str, np.ndarray], dict[str, float]]:
    """Along the first direction, with the caller's functions in the place of those that they stand for."""
    point, direction = reference.probes.points[0], reference.probes.directions[0, 0]
    line = point + taylor.STEPS[:, None] * direction
    losses = (
        reference.losses(line) if loss is None else np.array([call("loss", loss, at) for at in line], float)
    )
    used = reference.found._replace(**{name: found.values for name, found in answers.items()})
    remainders = taylor.remainders(
        losses, used.loss[0], used.gradient[0] @ direction, used.hessian[0, 0] @ direction
    )
    size = reference.size
    sizes = (size.loss[0], size.gradient[0] @ abs(direction), size.hessian[0, 0] @ abs(direction))
    noise: Any = sum(
        taylor.STEPS**power * sizes[power] * max(tolerances.get(f"your {name}", 0), _ROUNDING)
        for power, name in enumerate(Derivatives._fields)
    )
    return remainders, {name: taylor.observed_order(left, noise) for name, left in remainders.items()}


def _faults(
    diagnosis: Diagnosis, answers: dict[str, Answers], errors: dict[str, float], tolerances: dict[str, float]
) -> list[str]:
    failed = [name for name in errors if not errors[name] <= tolerances[name]]
    sentences = [
        f"Your {name} {diagnosis.describe(name, found.values, tolerances[f'your {name}'])}."
        for name, found in answers.items()
        if f"your {name}" in failed
    ]
    if ours := [name for name in failed if not name.startswith("your")]:
        cause = "Look in row_loss and penalty for a kink, a stop_gradient or a wrong custom derivative."
        cause = f" {cause}" * diagnosis.problem.model.is_custom
        sentences.insert(0, f"These disagree with reverse mode: {'; '.join(ours)}.{cause}")
    return sentences
