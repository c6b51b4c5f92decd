"""Firth's fit: the likelihood times Jeffreys' prior, which falls to 0 wherever a logit runs off."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxlogreg._arrays import Array, namespace, numerics
from jaxlogreg._design.basis import Basis
from jaxlogreg._inference.adjusted import CORRECTED, Adjusted, Jeffreys, settle
from jaxlogreg._inference.study import ROUNDING, Study, class_directions
from jaxlogreg._objective import Members, basis_for, members_of, objective_of
from jaxlogreg._solvers.state import State
from jaxlogreg._task import Solution, Status, Task, valid_members


@jax.jit
def _jeffreys(objective: Adjusted, basis: Basis, size: Array) -> tuple[Jeffreys, Array]:
    """The penalty, made 0 where all classes are equally likely, and what it is there on the caller's scale.

    Dependent columns and padding have no information anywhere, so their directions are left out.
    """
    assert basis.scale is not None
    blocks, likelihood, dtype = objective.blocks, objective.model.likelihood, objective.blocks.dtype
    gram = blocks.sum(lambda rows: rows.X.gram(rows.weight[0])).astype(dtype)
    scale = jnp.sqrt(jnp.where(jnp.diag(gram) > 0, jnp.diag(gram), 1))
    values, vectors = jnp.linalg.eigh(gram / scale / scale[:, None])
    used = values > ROUNDING * jnp.finfo(dtype).eps * values[-1]
    values = jnp.where(used, values, 1)
    columns = (used * vectors / jnp.sqrt(values) / scale[:, None]).T

    count = likelihood.classes
    lower = np.linalg.cholesky((np.eye(count - 1) - 1 / count) / count)
    classes = np.linalg.solve(lower, class_directions(likelihood)).astype(dtype)
    directions = jnp.einsum("ac,jp->ajcp", classes, columns).reshape(-1, likelihood.outputs, len(gram))
    log_gram = jnp.log(values).sum() + 2 * jnp.log(scale).sum() + 2 * jnp.log(basis.scale).sum()
    log_det = (count - 1) * log_gram - used.sum() * count * float(np.log(count))
    return Jeffreys(directions, jnp.tile(~used, count - 1).astype(dtype), size), log_det


def _level(jeffreys: Jeffreys, log_det: Array) -> Array:
    """What `jeffreys` leaves out of the penalty, which is that of the summed information."""
    log = namespace(log_det).log
    return -(log_det + (1 - jeffreys.unused).sum() * log(jeffreys.size)) / (2 * jeffreys.size)


def _start(task: Task) -> Float[Array, "1 C 1+d"]:
    """`init`, or zeros less the mean offset. A class may be absent, so the null model may not exist."""
    if task.start is not None:
        return task.start
    offset = task.weight[:, :1] * np.zeros(task.model.likelihood.outputs, task.weight.dtype)
    if task.offset is not None:
        offset = task.weight @ task.offset.T
    return -offset[..., None] * (np.arange(1 + task.X.shape[1]) == 0)


def _minimize(task: Task, objective: Adjusted, basis: Basis, tol: Array, max_steps: int) -> State:
    start = basis.from_caller(_start(task))
    if task.model.has_gauge:
        start = start - start.mean(1, keepdims=True)
    return settle(CORRECTED, objective, _members(task, basis).ridge[0], start, tol, max_steps)


def _members(task: Task, basis: Basis) -> Members:
    return members_of(task, basis, np.zeros(1, int))


def solve_firth(task: Task, study: Study, tol: float, max_steps: int) -> tuple[Solution, Study]:
    """The fit of a host task, and its study with the penalty added."""
    jeffreys, log_det = jax.tree.map(np.array, _jeffreys(study.objective, study.basis, study.size))
    study = study._replace(objective=study.objective.replace(jeffreys=jeffreys))
    state = _minimize(task, study.objective, study.basis, tol, max_steps)
    value = state.value + _level(jeffreys, log_det)
    return Solution(study.basis.to_caller(state.theta), value, state.status, state.steps), study


class _Frame(NamedTuple):
    """Coordinates. The fit is the same in any, so derivatives hold them fixed."""

    basis: Basis
    jeffreys: Jeffreys

    def objective(self, task: Task, size: Array) -> Adjusted:
        plain = Adjusted.of(objective_of(task, self.basis, task.weight.dtype))
        return plain.replace(jeffreys=self.jeffreys._replace(size=size))

    def value_and_gradient(self, task: Task, size: Array, theta: Array) -> tuple[Array, Array]:
        return self.objective(task, size).value_and_gradient(_members(task, self.basis), theta)


@functools.partial(jax.jit, static_argnames="max_steps")
def solve_firth_traced(task: Task, size: Array, tol: Array, max_steps: int) -> Solution:
    # Without the barrier, XLA would spend minutes folding a captured X into constants.
    fixed, fixed_size, tol = jax.lax.optimization_barrier(jax.lax.stop_gradient((task, size, tol)))
    basis, dtype = basis_for(fixed, scaled=True), task.weight.dtype
    plain = Adjusted.of(objective_of(fixed, basis, dtype))
    jeffreys, log_det = _jeffreys(plain, basis, fixed_size)
    state = _minimize(fixed, plain.replace(jeffreys=jeffreys), basis, tol, max_steps)
    status = jnp.where(valid_members(fixed), state.status, Status.INVALID.value)
    found = (state.theta, state.value.astype(dtype))
    theta, value = _stationary((task, size), _Frame(basis, jeffreys), found, status[0])
    value = value + _level(jeffreys._replace(size=size), log_det)
    blank = jnp.where(status[0] == Status.INVALID.value, jnp.nan, 0)
    return Solution(basis.to_caller(theta) + blank, value + blank, status, state.steps)


@jax.custom_jvp
def _stationary(inputs: tuple[Task, Array], frame: _Frame, found: tuple, status: Array) -> tuple:
    """The point that the solver found and its value, as a function of the inputs."""
    return found


@_stationary.defjvp
@numerics(host=False)
def _stationary_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    (inputs, frame, _, status), (theta, value) = primals, _stationary(*primals)
    # The gradient stays zero, so the point moves by the inverse of the whole Hessian times its change.
    _, (rise, change) = jax.jvp(functools.partial(frame.value_and_gradient, theta=theta), inputs, tangents[0])
    hessian = jax.jacfwd(lambda theta: frame.value_and_gradient(*inputs, theta[None])[1][0])(theta[0])
    directions = frame.jeffreys.directions
    step = jnp.linalg.solve(frame.jeffreys.project(hessian), jnp.tensordot(directions, change[0], 2))
    known = jnp.where(status == Status.CONVERGED.value, 1, jnp.nan)
    move = -jnp.tensordot(step, directions, 1)[None]
    return (theta, value), (known * move, known * rise.astype(value.dtype))
