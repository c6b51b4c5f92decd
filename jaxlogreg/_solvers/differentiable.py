"""A JAX call's solve as a function that JAX can transform.

The solver itself is never differentiated. At a minimum the gradient is zero whatever the inputs are, so the
minimum moves by the inverse Hessian times the gradient's change.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.experimental.sparse import BCOO
from jaxtyping import Bool, Float

from jaxlogreg._arrays import Array, is_traced, numerics, pick
from jaxlogreg._design.matrix import is_sparse, values, with_values
from jaxlogreg._model.closures import closes_over_tracers, hoisted
from jaxlogreg._model.model import Model
from jaxlogreg._objective import direct_loss
from jaxlogreg._solvers.inverse_hessian import InverseHessian, face_of
from jaxlogreg._solvers.plan import stages_for
from jaxlogreg._solvers.second_look import with_second_look
from jaxlogreg._solvers.traced import solve_traced
from jaxlogreg._task import Settings, Solution, Status, Task, valid_members

# A task, and the traced values that the caller's functions close over.
Inputs = tuple[Task, Any]
Minimum = tuple[Float[jax.Array, "members C 1+d"], Float[jax.Array, " members"]]
Rebuild = Callable[[Any], Model] | None


def solve_differentiably(
    task: Task, tol: Array, settings: Settings, solver: Callable = solve_traced, extra: tuple = ()
) -> Solution:
    """`solver(task, tol, settings, *extra)`, with invalid members set aside and implicit derivatives."""
    rebuild, closed_over, d = None, None, task.X.shape[1]
    if closes_over_tracers(task.model, d):
        rebuild, closed_over = hoisted(task.model, d, task.weight.dtype)
    inputs = (task, closed_over)
    if not is_traced(inputs):
        return with_second_look(task, tol, settings, _solve(inputs, tol, extra, settings, solver, rebuild))
    # As programs of their own, one compiled solver serves a fit and every derivative of it.
    solution = _solve(*jax.lax.stop_gradient((inputs, tol, extra)), settings, solver, rebuild)
    converged = solution.status == Status.CONVERGED.value
    # Damped Newton ends on an exact step, which leaves nothing to sharpen.
    sharp = solver is solve_traced and stages_for(task, settings)[0].method.exact
    theta, objective = _jitted_minimum(
        rebuild, sharp, inputs, (solution.theta, solution.objective), converged
    )
    return solution._replace(theta=theta, objective=objective)


@functools.partial(jax.jit, static_argnames=("settings", "solver", "rebuild"))
def _solve(
    inputs: Inputs, tol: Array, extra: tuple, settings: Settings, solver: Callable, rebuild: Rebuild
) -> Solution:
    # Without the barrier, XLA would check a captured X and y while it compiles, slowly.
    inputs = jax.lax.optimization_barrier(inputs)
    valid = _valid(inputs[0])
    solution = solver(_task_of(rebuild, _with_valid_members(inputs)), tol, settings, *extra)
    status = jnp.where(valid, solution.status, Status.INVALID.value)
    theta, objective, trail = jax.tree.map(
        lambda leaf: _where(status != Status.INVALID.value, leaf, jnp.nan),
        (solution.theta, solution.objective, solution.trail),
    )
    steps = jnp.where(valid, solution.steps, 0)
    return solution._replace(theta=theta, objective=objective, status=status, steps=steps, trail=trail)


def _task_of(rebuild: Rebuild, inputs: Inputs) -> Task:
    return inputs[0] if rebuild is None else inputs[0].replace(model=rebuild(inputs[1]))


def _where(members: Bool[Array, " members"], array: Array, otherwise: Array) -> Array:
    return jnp.where(members.reshape(-1, *[1] * (array.ndim - 1)), array, otherwise)


def _valid(task: Task) -> Bool[Array, " members"]:
    # This sum is NaN if any entry is not finite, and needs no temporary.
    valid = valid_members(task) & jnp.isfinite((0 * values(task.X)).sum(0)).all()
    if task.offset is not None:
        valid = valid & jnp.isfinite(task.offset).all()
    if task.start is not None:
        valid = valid & pick(jnp.isfinite(task.start).all((1, 2)), jnp.arange(len(valid)))
    return valid


def _finite(array: Array) -> Array:
    return None if array is None else jnp.where(jnp.isfinite(array), array, 0)


def _with_valid_members(inputs: Inputs) -> Inputs:
    """Ordinary numbers in the place of invalid ones, which would spoil the work that members share."""
    task, n, likelihood = inputs[0], inputs[0].X.shape[0], inputs[0].model.likelihood

    def usable(array: Array) -> Array:
        return (array >= 0) & (array < jnp.inf)

    has_weight = usable(task.weight).all(-1) & (task.weight.sum(-1) > 0)
    strengths = {name: getattr(task, name) for name in ("l1", "l2", "l1_weight", "l2_weight")}
    return task.replace(
        y=jnp.where(likelihood.is_label(task.y), task.y, jnp.arange(n) % likelihood.classes),
        weight=_where(has_weight, task.weight, 1 / n),
        offset=_finite(task.offset),
        start=_finite(task.start),
        **{name: jnp.where(usable(array), array, 1) for name, array in strengths.items()},
    ), inputs[1]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _minimum(rebuild: Rebuild, sharp: bool, inputs: Inputs, found: Minimum, converged: Array) -> Minimum:
    """The minimum that the solver found, as a function of the inputs."""
    return found


_jitted_minimum = jax.jit(_minimum, static_argnums=(0, 1))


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
    minimum, converged = _minimum(rebuild, sharp, *primals), primals[2]
    task, closed_over = _with_valid_members(jax.lax.optimization_barrier(primals[0]))
    theta = _where(converged, minimum[0], 0)
    fixed = _task_of(rebuild, jax.lax.stop_gradient((task, closed_over)))
    face = face_of(fixed, jax.lax.stop_gradient(theta))
    inverse = InverseHessian(fixed, jax.lax.stop_gradient(theta), face)
    if theta.dtype == jnp.float64 and not sharp:
        theta = theta + inverse.sharpen(converged)
    X = with_values(task.X, _finite(values(task.X)))
    inputs = task.replace(X=_Entries(X) if is_sparse(X) else X), closed_over

    def slopes(theta: Array, inputs: Inputs) -> Minimum:
        each = jax.vmap(jax.value_and_grad(direct_loss), (0, None, 0))
        objective, gradient = each(theta, _task_of(rebuild, inputs), jnp.arange(len(theta)))
        return -gradient, objective

    def product(change: Minimum) -> Minimum:
        bent = jax.jvp(lambda theta: slopes(theta, inputs)[0], (theta,), (face.project(change[0]),))[1]
        return -face.project(bent), change[1]

    def solve(_: Callable, change: Minimum) -> Minimum:
        blank = jnp.where(_is_asked(change, converged), jnp.nan, 0)
        solution = inverse(_where(converged, change[0], 0))
        return _where(converged, solution, blank[:, None, None]), _where(converged, change[1], blank)

    change = _partial_jvp(functools.partial(slopes, theta), inputs, tangents[0])
    return minimum, jax.lax.custom_linear_solve(product, change, solve, symmetric=True)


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
