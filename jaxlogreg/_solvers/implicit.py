"""The derivatives of a minimum.

Its gradient is zero whatever the inputs are, so it moves by the inverse Hessian times the gradient's change.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.experimental.sparse import BCOO
from jaxtyping import Bool, Float

from jaxlogreg._arrays import Array, numerics, where_members
from jaxlogreg._design.matrix import is_sparse, shifted, values, with_values
from jaxlogreg._model.model import Model
from jaxlogreg._objective import direct_loss
from jaxlogreg._solvers.curvature import centred
from jaxlogreg._solvers.inverse_hessian import InverseHessian, about
from jaxlogreg._solvers.validity import finite, made_valid
from jaxlogreg._solvers.workspace import Workspace
from jaxlogreg._task import Task

# A task, and the traced values that the caller's functions close over.
Inputs = tuple[Task, Any]
Minimum = tuple[Float[jax.Array, "members C 1+d"], Float[jax.Array, " members"]]
Rebuild = Callable[[Any], Model] | None


def task_of(rebuild: Rebuild, inputs: Inputs) -> Task:
    return inputs[0] if rebuild is None else inputs[0].replace(model=rebuild(inputs[1]))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _minimum(
    rebuild: Rebuild,
    sharp: bool,
    inputs: Inputs,
    found: Minimum,
    converged: Array,
    workspace: Workspace | None,
) -> Minimum:
    """The minimum that the solver found, as a function of the inputs."""
    return found


as_function_of = jax.jit(_minimum, static_argnums=(0, 1))


class _Entries(NamedTuple):
    """A sparse X whose product, unlike `BCOO`'s own, has derivatives in the entries under `vmap`."""

    X: BCOO

    @property
    def shape(self) -> tuple[int, ...]:
        return self.X.shape

    def __matmul__(self, coef: Float[jax.Array, "d m"]) -> Float[jax.Array, "n m"]:
        rows, columns = self.X.indices.T
        return jax.ops.segment_sum(self.X.data[:, None] * coef[columns], rows, self.shape[0])


@functools.partial(_minimum.defjvp, symbolic_zeros=True)
# JAX may call this after the verb has returned.
@numerics(host=False)
def _minimum_jvp(rebuild: Rebuild, sharp: bool, primals: tuple, tangents: tuple) -> tuple[Minimum, Minimum]:
    # Going through `_minimum` again makes this rule differentiable in its turn.
    minimum, (inputs, _, converged, workspace) = _minimum(rebuild, sharp, *primals), primals
    task, closed_over = jax.lax.optimization_barrier(inputs)
    task, theta = made_valid(task), where_members(~converged, 0, minimum[0])
    fixed = task_of(rebuild, jax.lax.stop_gradient((task, closed_over)))
    inverse = InverseHessian(fixed, jax.lax.stop_gradient(theta), jax.lax.stop_gradient(workspace))
    face, theta = inverse.face, about(theta, inverse.origin)
    if theta.dtype == jnp.float64 and not sharp:
        theta = theta + inverse.sharpen(converged)
    X = with_values(task.X, finite(values(shifted(task.X, inverse.origin))))
    inputs = task.replace(X=_Entries(X) if is_sparse(X) else X), closed_over

    def slopes(theta: Array, inputs: Inputs) -> Minimum:
        each = jax.vmap(jax.value_and_grad(direct_loss), (0, None, 0))
        objective, gradient = each(theta, task_of(rebuild, inputs), jnp.arange(len(theta)))
        return -gradient, objective

    def product(change: Minimum) -> Minimum:
        bent = jax.jvp(lambda theta: slopes(theta, inputs)[0], (theta,), (face.project(change[0]),))[1]
        return -face.project(bent), change[1]

    def solve(_: Callable, change: Minimum) -> Minimum:
        blank = jnp.where(_is_asked(change, converged), jnp.nan, 0)
        solution = inverse(where_members(~converged, 0, change[0]))
        return where_members(converged, (solution, change[1]), (blank[:, None, None], blank))

    change = _partial_jvp(functools.partial(slopes, theta), inputs, tangents[0])
    move, rise = jax.lax.custom_linear_solve(product, change, solve, symmetric=True)
    return minimum, (centred(about(move, -inverse.origin), face.gauge), rise)


def _is_asked(change: Minimum, converged: Array) -> Bool[Array, " members"]:
    """Whether a derivative involves each member. One that fails must leave NaN in those, and no others.

    Masking a failed member's NaN results sends NaN back to it, which counts as nothing if others converged.
    """
    size = abs(change[0]).sum((1, 2)) + abs(change[1])
    return (size > 0) | (jnp.isnan(size) & ~converged.any())


def _partial_jvp(function: Callable, primal: Any, tangent: Any) -> Any:
    """The tangent of the result, with no work on leaves that are held fixed, as X often is."""
    (leaves, tree), tangents = jax.tree.flatten(primal), jax.tree.leaves(tangent)
    moving = {place: leaf for place, leaf in enumerate(tangents) if not isinstance(leaf, SymbolicZero)}

    def of_moving(new: dict[int, Array]) -> Any:
        return function(jax.tree.unflatten(tree, [new.get(place, leaf) for place, leaf in enumerate(leaves)]))

    return jax.jvp(of_moving, ({place: leaves[place] for place in moving},), (moving,))[1]
