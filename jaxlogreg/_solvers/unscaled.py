"""The objective on the caller's own coordinates, in which optax optimizers move and histories are read."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxlogreg._arrays import Array, namespace, pad_to
from jaxlogreg._design.basis import Basis
from jaxlogreg._model.penalty import lasso_penalty, least_subgradient
from jaxlogreg._objective import Members, Objective, members_of, objective_of
from jaxlogreg._task import Task

# The most logits that exist at once.
_ENTRIES = 1 << 23


class Unscaled(NamedTuple):
    objective: Objective
    members: Members

    def each(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(member, *arguments)` for each member, as many at a time as memory allows."""
        logits = self.objective.blocks.stack.y.shape[-1] * self.objective.model.likelihood.outputs
        if len(self.members.lane) * logits <= _ENTRIES:
            return jax.vmap(function)(self.members, *arguments)
        together = max(_ENTRIES // logits, 1)
        return jax.lax.map(lambda one: function(*one), (self.members, *arguments), batch_size=together)


def unscaled(task: Task) -> Unscaled:
    dtype = task.weight.dtype
    basis = Basis(namespace(task.weight).zeros(task.X.shape[1], dtype), None, float(task.model.fit_intercept))
    members = members_of(task, basis, np.arange(len(task.lane)))
    return jax.device_put(Unscaled(objective_of(task, basis, dtype), members))


def smooth_part(objective: Objective, member: Members, theta: Float[Array, "C 1+d"]) -> tuple[Array, Array]:
    """One member's value and gradient, without the L1 penalty."""
    alone = jax.tree.map(lambda leaf: leaf[None], member)
    value, gradient = objective.value_and_gradient(alone, pad_to(theta, len(member.ridge))[None])
    return value[0].astype(theta.dtype), gradient[0, :, : theta.shape[1]]


@jax.jit
def measure(problem: Unscaled, theta: Float[Array, "members C 1+d"]) -> tuple[Array, Array]:
    """Each member's whole objective, and the length of its shortest subgradient."""

    def one(member: Members, theta: Array) -> tuple[Array, Array]:
        value, gradient = smooth_part(problem.objective, member, theta)
        if member.lasso is not None:
            lasso = member.lasso[: theta.shape[1]]
            value, gradient = value + lasso_penalty(theta, lasso), least_subgradient(theta, gradient, lasso)
        return value, jnp.linalg.norm(gradient)

    return problem.each(one, theta)
