"""The compiled loop round an optax optimizer. Members are checked after each step, or each epoch of
minibatches."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from jaxlogreg._arrays import Array, where_members
from jaxlogreg._design.minibatch import Compressed, SparseMinibatch, shuffled
from jaxlogreg._design.rows import Blocks, Rows
from jaxlogreg._objective import Members, Objective
from jaxlogreg._solvers.optimizer import Landscape, Walker, first_walker, update
from jaxlogreg._solvers.reference import Reference
from jaxlogreg._solvers.unscaled import Unscaled
from jaxlogreg._task import Status, Trail


class Plan(NamedTuple):
    """What a compiled loop is specific to."""

    optimizer: Any
    n: int
    batch_size: int | None

    @property
    def period(self) -> int:
        """The steps between two checks. The rows left over by an epoch wait for the next shuffle."""
        return 1 if self.batch_size is None else self.n // self.batch_size


class Course(NamedTuple):
    """The numbers that stay the same from the first step to the last."""

    problem: Unscaled
    reference: Reference
    max_steps: Int[Array, ""]
    key: Array
    # X by rows, for minibatches of a sparse one.
    entries: Compressed | None


class Point(NamedTuple):
    """A member at a check."""

    walker: Walker
    theta: Float[Array, "C 1+d"]
    objective: Float[Array, ""]
    slope: tuple


class Run(NamedTuple):
    point: Point
    steps: Int[Array, " members"]
    running: Bool[Array, " members"]
    checks: Int[Array, ""]


def begin(plan: Plan, course: Course, theta: Float[Array, "members C 1+d"]) -> Run:
    def first(member: Members, theta: Array) -> Point:
        landscape = Landscape(course.problem.objective, member)
        return _point(landscape, first_walker(plan.optimizer, landscape, theta))

    point, steps = course.problem.each(first, theta), jnp.zeros(len(theta), jnp.int32)
    usable = jnp.isfinite(point.objective) & (course.reference.status != Status.INVALID)
    return Run(point, steps, usable & _has_further_to_go(course, point, steps), jnp.int32(0))


def advance(plan: Plan, rows: int, course: Course, run: Run, checks: Array) -> tuple[Run, Trail]:
    """Make up to `checks` more checks, and write down the first `rows` of them."""
    first, theta = run.checks, run.point.theta

    def one_check(carry: tuple[Run, Trail]) -> tuple[Run, Trail]:
        run, trail = carry
        steps = jnp.minimum(plan.period, course.max_steps - run.checks * plan.period).astype(jnp.int32)
        point = _moved(plan, course, run, steps)
        # A member that blows up stays at its last finite point.
        moves = run.running & jnp.isfinite(point.objective)
        point, steps = where_members(moves, point, run.point), run.steps + moves * steps
        if rows:
            entry = where_members(~moves, Trail(jnp.nan, jnp.nan), Trail(point.theta, point.walker.passes))
            trail = jax.tree.map(lambda old, new: old.at[:, run.checks - first].set(new), trail, entry)
        return Run(point, steps, moves & _has_further_to_go(course, point, steps), run.checks + 1), trail

    shape = (len(theta), rows, *theta.shape[1:])
    empty = Trail(jnp.full(shape, jnp.nan, theta.dtype), jnp.full(shape[:2], jnp.nan, theta.dtype))
    return jax.lax.while_loop(
        lambda carry: carry[0].running.any() & (carry[0].checks - first < checks), one_check, (run, empty)
    )


def _has_further_to_go(course: Course, point: Point, steps: Array) -> Array:
    arrived = course.reference.accepts(point.objective) & (course.reference.status != Status.SEPARATED)
    return ~arrived & (steps < course.max_steps)


def _point(landscape: Landscape, walker: Walker) -> Point:
    slope = jax.value_and_grad(landscape.value)(walker.position)
    return Point(
        walker, landscape.theta(walker.position), slope[0] - landscape.overlap(walker.position), slope
    )


def _moved(plan: Plan, course: Course, run: Run, steps: Array) -> Point:
    """Every member at the next check."""
    size, objective = plan.batch_size, course.problem.objective
    if size is not None:
        order = shuffled(jax.random.fold_in(course.key, run.checks), plan.n)

    def move(member: Members, point: Point) -> Point:
        whole = Landscape(objective, member)
        if size is None:
            return _point(whole, update(plan.optimizer, whole, point.walker, point.slope))

        def step(index: Array, walker: Walker) -> Walker:
            rows = jax.lax.dynamic_slice_in_dim(order, index * size, size)
            part = Landscape(_on_rows(course, rows, plan.n / size), member)
            slope = jax.value_and_grad(part.value)(walker.position)
            return update(plan.optimizer, part, walker, slope, size / plan.n)

        return _point(whole, jax.lax.fori_loop(0, steps, step, point.walker))

    return course.problem.each(move, run.point)


def _on_rows(course: Course, rows: Array, multiplier: float) -> Objective:
    """The objective of a minibatch, whose weights make it unbiased."""
    objective, members = course.problem
    if course.entries is None:
        return objective.on(objective.blocks.take(rows, multiplier))
    y, weight, offset = jax.tree.map(lambda leaf: leaf[..., rows], objective.blocks.stack[1:])
    ones = jnp.zeros_like(members.ridge[0]).at[0].set(objective.model.fit_intercept)
    X = jax.tree.map(lambda leaf: leaf[None], SparseMinibatch(course.entries, rows, ones))
    return objective.on(Blocks(Rows(X, y, weight * multiplier, offset)))
