"""Solving with the Hessian at a minimum, by conjugate gradients on Hessian-vector products.

The solver's own models of the curvature precondition them, cheapest first, so a solve costs about what the
fit did and needs no more memory.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jaxlogreg._arrays import Array, one_at_a_time, only_if, pad_to, padded_chunks
from jaxlogreg._design import sample
from jaxlogreg._objective import Members, Thetas, members_of
from jaxlogreg._solvers.cholesky import factorize
from jaxlogreg._solvers.curvature import Curvature, Factored, Point, Quadratic, centred
from jaxlogreg._solvers.plan import Stage, stages_for
from jaxlogreg._solvers.refresh import refresh
from jaxlogreg._solvers.start import ignores_shift
from jaxlogreg._solvers.validity import finite
from jaxlogreg._solvers.workspace import Workspace, lay_out
from jaxlogreg._task import Settings, Task

_MOST_PRODUCTS = 10_000
# Bounds on the squared relative error of a solution.
_ACCURACY, _STEP_ACCURACY = {"float32": 1e-6, "float64": 1e-12}, 1e-3


class Face(NamedTuple):
    """The directions in which a minimum can move."""

    # L1 holds its zeros fixed.
    active: Bool[jax.Array, "members C p"]
    # The columns whose sum over the classes stays as it is.
    gauge: Bool[jax.Array, "members 1 p"]

    def project(self, vector: Array) -> Array:
        return centred(jnp.where(self.active, vector, 0), self.gauge)


def _face_of(task: Task, theta: Float[jax.Array, "members C 1+d"]) -> Face:
    model, is_intercept = task.model, jnp.arange(theta.shape[-1]) == 0
    lasso, ridge = (jnp.pad(part, [(0, 0), (1, 0)])[:, None] for part in (task.lasso(), task.ridge()))
    active = ((theta != 0) | (lasso == 0)) & (model.fit_intercept | ~is_intercept)
    if model.has_gauge:
        # Under L1 alone, a column with no zero lies on a flat stretch between its middle classes.
        gauge = (lasso == 0) | ((ridge == 0) & active.all(1, keepdims=True))
    elif model.likelihood.outputs > 1:
        gauge = (is_intercept | ((lasso + ridge == 0) & (model.penalty is None))) & ignores_shift(task)
    else:
        gauge = jnp.zeros(lasso.shape, bool)
    return Face(active, gauge)


class _Search(NamedTuple):
    solution: Thetas
    residual: Thetas
    done: Bool[jax.Array, " members"]


def about(theta: Float[jax.Array, "members C 1+d"], origin: Float[jax.Array, " d"]) -> Array:
    """The same models, with the logits at `origin` as their intercepts."""
    return theta.at[..., 0].add(theta[..., 1:] @ origin)


class InverseHessian:
    """The inverse of each member's Hessian on its face.

    Vectors are on the caller's scale, but `about` an `origin` among the rows, so that the large terms of a
    timestamp never have to cancel.
    """

    def __init__(
        self, task: Task, theta: Float[jax.Array, "members C 1+d"], workspace: Workspace | None
    ) -> None:
        self.task, self.face, self.stages = task, _face_of(task, theta), _preconditioners(task)
        workspace = lay_out(task, Settings()) if workspace is None else workspace
        self.objective, self.leverage, basis = (
            workspace.objective(task.model),
            workspace.leverage,
            workspace.basis,
        )
        if self.leverage is None and any(stage.method.sample for stage in self.stages):
            self.leverage = sample.leverage(workspace.blocks)
        # A caller's penalty may depend on their own intercept.
        self.origin = finite(basis.centre) * (task.model.penalty is None)
        self.basis = basis._replace(centre=basis.centre - self.origin)
        self.theta = basis.from_caller(theta)
        self.step = jnp.zeros_like(self.theta)

    def sharpen(self, members: Bool[Array, " members"]) -> Float[jax.Array, "members C 1+d"]:
        """Move some members by a Newton step, and return it. A gap of `tol` leaves a minimum, and so its
        derivatives, off by the square root of `tol`."""
        strengths = members_of(self.task, self.basis, np.arange(len(self.theta)))
        gradient = self.objective.value_and_gradient(strengths, self.theta)[1]
        if strengths.lasso is not None:
            gradient = gradient + strengths.lasso[:, None] * jnp.sign(self.theta)
        step = self._solve(jnp.where(members[:, None, None], -gradient, 0), _STEP_ACCURACY)
        self.step = jnp.nan_to_num(step)
        return self.basis.to_caller(self.step)

    def __call__(self, vector: Float[jax.Array, "members C 1+d"]) -> Float[jax.Array, "members C 1+d"]:
        """NaN for a member whose Hessian is singular along `vector`."""
        (target,) = jax.vjp(self.basis.to_caller, self.theta)[1](self.face.project(vector))
        return self.face.project(self.basis.to_caller(self._solve(target, _ACCURACY[vector.dtype.name])))

    def _solve(self, target: Thetas, accuracy: float) -> Thetas:
        size = abs(target).max((1, 2), keepdims=True)
        target, count = target / jnp.where(size > 0, size, 1), len(target)
        chunks = padded_chunks(count, min(stage.most_members for stage in self.stages))
        if len(chunks) == 1:
            solution = self._chunk(chunks[0], target, accuracy)
        else:
            solution = jax.lax.map(lambda index: self._chunk(index, target[index], accuracy), chunks)
            solution = solution.reshape(-1, *target.shape[1:])[:count]
        return solution * size

    def _chunk(self, index: Array, target: Thetas, accuracy: float) -> Thetas:
        members, theta = members_of(self.task, self.basis, index), self.theta[index]
        face = Face(*(pad_to(part[index], theta.shape[-1], fill=False) for part in self.face))
        target = face.project(target)

        def gradient(theta: Thetas) -> Thetas:
            return self.objective.value_and_gradient(members, theta)[1]

        def product(vector: Thetas) -> Thetas:
            return face.project(jax.jvp(gradient, (theta + self.step[index],), (vector,))[1])

        def run(stage: Stage, search: _Search) -> _Search:
            curvature, _ = refresh(stage.method, self.objective, self.leverage, members, theta)
            precondition = _preconditioner(curvature, members, theta, face)
            # A rough preconditioner understates the error.
            wanted = accuracy * (1 if stage.method.curvature == "full" else 0.03)
            return _conjugate_gradients(product, precondition, target, search, wanted, stage.budget)

        search = _Search(jnp.zeros_like(target), target, ~(abs(target) > 0).any((1, 2)))
        for stage in self.stages:
            # In straight code, XLA would copy X to draw the samples of rows.
            search = only_if(~search.done.all(), functools.partial(run, stage), search)
        return jnp.where(search.done[:, None, None], search.solution, jnp.nan)


def _preconditioners(task: Task) -> list[Stage]:
    """The first of the solver's stages with each kind of curvature. The last may run until it is done."""
    kinds: dict[str, Stage] = {}
    for stage in stages_for(task, Settings()):
        kinds.setdefault(stage.method.curvature, stage)
    *cheaper, last = kinds.values()
    return [*cheaper, last._replace(budget=_MOST_PRODUCTS)]


def _preconditioner(
    curvature: Curvature, members: Members, theta: Thetas, face: Face
) -> Callable[[Thetas], Thetas]:
    if isinstance(curvature, Quadratic):
        active = face.active.reshape(len(theta), 1, -1)
        curvature = Factored(
            jax.vmap(one_at_a_time(factorize))(jnp.where(active & active.mT, curvature.hessian, 0))
        )
    strengths = jax.tree.map(lambda part: part.astype(theta.dtype), (members.ridge, members.lasso))

    def one(curvature: Curvature, theta: Array, strengths: tuple, vector: Array) -> Array:
        ridge, lasso = strengths
        point = Point(theta, jnp.zeros_like(theta), ridge, lasso, None, lambda _, solve, __: solve(vector))
        return -curvature.propose(point).direction

    return lambda vector: face.project(jax.vmap(one)(curvature, theta, strengths, vector))


def _conjugate_gradients(
    product: Callable, precondition: Callable, target: Thetas, search: _Search, accuracy: float, budget: float
) -> _Search:
    def dot(left: Array, right: Array) -> Array:
        return (left * right).sum((1, 2), keepdims=True)

    def step(carry: tuple) -> tuple:
        (solution, residual, done), direction, size, count = carry
        bent = product(direction)
        rate, frozen = size / dot(direction, bent), done[:, None, None]
        solution = jnp.where(frozen, solution, solution + rate * direction)
        residual = jnp.where(frozen, residual, residual - rate * bent)
        estimate = precondition(residual)
        left = dot(residual, estimate)
        # A NaN ends a member too, and stays in its solution.
        done = done | ~(abs(left) > accuracy * abs(dot(target, solution)))[:, 0, 0]
        return _Search(solution, residual, done), estimate + left / size * direction, left, count + 1

    first = precondition(search.residual)
    start = (search, first, dot(search.residual, first), 0)
    return jax.lax.while_loop(lambda carry: ~carry[0].done.all() & (carry[3] < budget), step, start)[0]
