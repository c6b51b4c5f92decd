"""The objective with terms that no penalty on single coefficients expresses, for the ordinary solver."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxlogreg._arrays import Array, namespace, quick_jit, widest_float
from jaxlogreg._design.rows import Blocks, Rows
from jaxlogreg._objective import Members, Objective, Thetas
from jaxlogreg._solvers.state import Limits, Method, State, Trust, initial_state
from jaxlogreg._solvers.step import minimize

NEWTON = Method(exact=True)
# For curvature that leaves something out, which the quasi-Newton pairs then learn.
CORRECTED = Method("full", 0, 8)
_PASSES_ON_ONE_CURVATURE = 4


class Springs(NamedTuple):
    """Half the squared distance of some linear functions of each member from their targets."""

    directions: Float[Array, "members r C p"]
    targets: Float[Array, "members r"]

    def energy(self, theta: Thetas) -> tuple[Array, Thetas]:
        xp = namespace(theta, self.directions)
        stretch = xp.einsum("mrcp,mcp->mr", self.directions, theta) - self.targets
        return (stretch**2).sum(1) / 2, xp.einsum("mrcp,mr->mcp", self.directions, stretch)

    def hessian(self) -> Float[Array, "members C p C p"]:
        return namespace(self.directions).einsum("mrcp,mrkq->mcpkq", self.directions, self.directions)


class Jeffreys(NamedTuple):
    """Firth's penalty: minus half the log-determinant of the information, for each unit of weight."""

    # The directions that move a probability. The rest of its rows are zero, and marked in `unused`.
    directions: Float[Array, "m C p"]
    unused: Float[Array, " m"]
    size: Float[Array, ""]

    def project(self, hessian: Float[Array, "C p C p"]) -> Float[jax.Array, "m m"]:
        flat = self.directions.reshape(len(self.unused), -1)
        return flat @ hessian.reshape(flat.shape[1], -1) @ flat.T + jnp.diag(self.unused)

    def penalty(self, information: Float[Array, "C p C p"]) -> tuple[Array, Float[jax.Array, "C p C p"]]:
        """The value, and its derivative in the information."""
        lower = jnp.linalg.cholesky(self.project(information))
        flat = self.directions.reshape(len(lower), -1)
        root = jax.scipy.linalg.solve_triangular(lower, flat, lower=True)
        slope = -(root.T @ root).reshape(information.shape) / (2 * self.size)
        return -jnp.log(jnp.diagonal(lower)).sum() / self.size, slope


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Adjusted(Objective):
    jeffreys: Jeffreys | None = None
    springs: Springs | None = None
    # A Hessian of the likelihood that serves all members, where each one's own would cost too much.
    shared_hessian: Float[Array, "C p C p"] | None = None

    @classmethod
    def of(cls, objective: Objective) -> "Adjusted":
        # Callers have ruled separation out, or add a term that does.
        model = dataclasses.replace(objective.model, has_free_columns=False)
        return cls(**{**vars(objective), "model": model})

    def replace(self, **changes: Array) -> "Adjusted":
        return dataclasses.replace(self, **changes)

    def information(self, lane: Array, theta: Thetas) -> Float[jax.Array, "members C p C p"]:
        return Objective.data_hessian(self, lane, theta)

    def value_and_gradient(self, members: Members, theta: Thetas) -> tuple[Array, Thetas]:
        terms = [Objective.value_and_gradient(self, members, theta)]
        if self.jeffreys is not None:
            terms.append(self._firth(self.jeffreys, members.lane, theta))
        if self.springs is not None:
            terms.append(self.springs.energy(theta))
        return jax.tree.map(lambda *parts: sum(parts), *terms)

    def data_hessian(self, lane: Array, theta: Thetas) -> Float[jax.Array, "members C p C p"]:
        """All the curvature but for that of Firth's penalty, which costs as much as p Hessians."""
        if self.shared_hessian is None:
            hessian = self.information(lane, theta)
        else:
            hessian = jnp.broadcast_to(self.shared_hessian, (len(theta), *self.shared_hessian.shape))
        return hessian if self.springs is None else hessian + self.springs.hessian()

    def _firth(self, jeffreys: Jeffreys, lane: Array, theta: Thetas) -> tuple[Array, Thetas]:
        # A loop, since batched LAPACK calls can deadlock on a CPU.
        value, slope = jax.lax.map(jeffreys.penalty, self.information(lane, theta))

        # Reverse mode goes through one block at a time, so it keeps nothing of the size of X.
        def block(rows: Rows) -> Thetas:
            one = self.replace(blocks=Blocks(jax.tree.map(lambda leaf: leaf[None], rows)))
            return jax.grad(lambda theta: (slope * one.information(lane, theta)).sum())(theta)

        return value, self.blocks.sum(block).astype(theta.dtype)


def settle(
    method: Method, objective: Adjusted, ridge: Float[Array, " p"], theta: Array, tol: Array, steps: int
) -> State:
    """Minimize from each of `theta`. The result is in NumPy if `theta` is."""
    xp, count = namespace(theta), len(theta)
    zeros = xp.zeros(count, "int32")
    members = Members(zeros, xp.broadcast_to(ridge, (count, len(ridge))), None)
    limits = Limits(tol, steps, np.inf, 0, _PASSES_ON_ONE_CURVATURE, Trust.ALWAYS, False)
    state = initial_state(theta, zeros, zeros == 0, widest_float())
    run = _minimize_on_host if xp is np else minimize
    state = run(method, objective, None, members, state, xp.array(limits, widest_float()))
    return jax.tree.map(xp.array, state)


_minimize_on_host = quick_jit("method")(minimize)
