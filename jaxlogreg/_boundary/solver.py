"""Reading `solver`: a name, or an optax optimizer."""

from typing import Any

import jax
import jax.numpy as jnp
lazy import optax

from jaxlogreg._arrays import numerics
from jaxlogreg._model.params import Params

_NAMES = ("auto", "newton", "lbfgs")


def read_solver(solver: Any) -> Any:
    if isinstance(solver, str) and solver in _NAMES:
        return solver
    if not all(callable(getattr(solver, part, None)) for part in ("init", "update")):
        remedy = (
            "Call it to make an optimizer, as in solver=optax.adam(1e-2)."
            if callable(solver)
            else 'Pass "auto", "newton", "lbfgs" or an optax optimizer.'
        )
        raise ValueError(f"solver is {getattr(solver, '__name__', solver)!r}. {remedy}")
    return solver


def refuse_l1(solver: Any) -> None:
    if solver == "lbfgs" or (not isinstance(solver, str) and _is_lbfgs(solver)):
        raise ValueError(
            "L-BFGS needs a smooth objective, and l1 makes kinks in it. "
            'Use solver="auto", or a first-order optax optimizer.'
        )


def _is_lbfgs(optimizer: Any) -> bool:
    def is_memory(node: Any) -> bool:
        return isinstance(node, optax.ScaleByLBFGSState)

    with numerics(host=False):
        state = jax.eval_shape(lambda: optimizer.init(Params(jnp.zeros(1), jnp.zeros(()))))
    return any(map(is_memory, jax.tree.leaves(state, is_memory)))
