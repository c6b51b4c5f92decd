"""From a checked problem to Firth's `Fit`."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlogreg._arrays import Array, is_traced, numerics
from jaxlogreg._boundary.batch import task_for
from jaxlogreg._boundary.problem import Problem
from jaxlogreg._boundary.settings import Solving
from jaxlogreg._boundary.study import check_width
from jaxlogreg._inference.firth import solve_firth, solve_firth_traced
from jaxlogreg._inference.study import Study
from jaxlogreg._results.fit import Fit
from jaxlogreg._verbs.run import fit_of

NO_PENALTY = np.zeros(())
# Steps leave out the penalty's curvature, so the last does not sharpen coefficients as a Newton step would.
_FLOAT64_TOL = 1e-13


def refuse_with_firth(l1: Array, l2: Array, solving: Solving, keywords: Mapping[str, Any]) -> None:
    given = {
        "l1": is_traced(l1) or l1.any(),
        "l2": is_traced(l2) or l2.any(),
        "row_loss": keywords["row_loss"] is not None,
        "penalty": keywords["penalty"] is not None,
        "solver": solving.settings.solver not in ("auto", "newton"),
        "history": solving.settings.history,
    }
    for name in filter(given.get, given):
        raise ValueError(
            f"firth=True has its own penalty and solver, and cannot honour {name}=. Leave one out."
        )


def run_firth(problem: Problem, solving: Solving, default_tol: bool = True) -> tuple[Fit, Study | None]:
    """The fit, and in a host call the study that it was made on."""
    check_width("firth=True", problem)
    tol = _FLOAT64_TOL if default_tol and problem.dtype == np.float64 else solving.tol
    with numerics(problem.host):
        task, layout = task_for(problem, NO_PENALTY, NO_PENALTY, solving.start)
        size, max_steps, study = problem.sample_size, solving.settings.max_steps, None
        if problem.host:
            solution, study = solve_firth(task, Study.of(task, float(size)), float(tol), max_steps)
        else:
            solution = solve_firth_traced(task, jnp.asarray(size, problem.dtype), tol, max_steps)
        return fit_of(problem, task, layout, solution), study
