"""Reading strengths, and the automatic grids.

A grid depends on the rows only through weighted means, so integer weights act as repeated rows.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlogreg._arrays import Array, namespace, numerics, pad_to, pick
from jaxlogreg._boundary.batch import task_for
from jaxlogreg._boundary.checks import as_array, as_floats
from jaxlogreg._boundary.fusing import jit_for_jax
from jaxlogreg._boundary.problem import Problem
from jaxlogreg._design.matrix import transposed_product
from jaxlogreg._design.statistics import column_moments
from jaxlogreg._objective import row_slopes
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._solvers.solve import solve
from jaxlogreg._task import Settings, Task

_LENGTH = 100
_L1_RANGE = 1e-3
# An L1 strength that holds every penalized coefficient at zero.
_PROHIBITIVE = 1e25


class Grid(NamedTuple):
    # With a new last axis for an automatic grid, if its labels and weights had none to spare.
    problem: Problem
    l1: Array
    l2: Array
    # "l1" or "l2": the strength, if any, that is automatic, on the batch's last axis.
    automatic: str | None


def read_strength(name: str, strength: Any) -> Array:
    if isinstance(strength, str):
        raise ValueError(f'{name} is {strength!r}; pass numbers, or "auto" to sweep or cross_validate.')
    return as_floats(name, 0.0 if strength is None else strength, non_negative=True)


def read_grid(problem: Problem, l1: Any, l2: Any) -> Grid:
    given = {"l1": l1, "l2": l2}
    automatic = [name for name, strength in given.items() if isinstance(strength, str) and strength == "auto"]
    if len(automatic) == 2:
        raise ValueError('l1 and l2 are both "auto"; give one as numbers, as in l1="auto", l2=[0, 1e-3].')
    strengths = {name: read_strength(name, value) for name, value in given.items() if name not in automatic}
    if not automatic:
        return Grid(problem, strengths["l1"], strengths["l2"], None)
    (name,), (other,) = automatic, strengths
    with numerics(problem.host):
        strengths[name] = as_array(name, _l1_grid(problem) if name == "l1" else _l2_grid(problem))
    # The first axis of y lists targets, however few. Only a later one of size 1 is room for the grid.
    if len(problem.lane_shape) == 1 or max((1, *problem.lane_shape[-1:], *strengths[other].shape[-1:])) > 1:
        strengths[other] = strengths[other][..., None]
        problem = problem.replace(y=problem.y[..., None, :], weight=problem.weight[..., None, :])
    return Grid(problem, strengths["l1"], strengths["l2"], name)


def _between(strongest: Array, weakest: Array) -> Array:
    """A geometric grid. Where no column can matter, any grid will do."""
    xp = namespace(strongest, weakest)
    usable = (strongest > 0) & (weakest > 0)
    strongest, weakest = xp.where(usable, strongest, 1), xp.where(usable, weakest, _L1_RANGE)
    return strongest * (weakest / strongest) ** xp.linspace(0, 1, _LENGTH, dtype=strongest.dtype)


def _per_weight(values: Array, penalty_weight: Array) -> Array:
    """Each column's value over its penalty weight, or 0 if it has no penalty."""
    return namespace(values).where(penalty_weight > 0, values, 0) / (penalty_weight + (penalty_weight == 0))


def _l1_grid(problem: Problem) -> Array:
    task, _ = task_for(problem, np.array(_PROHIBITIVE), np.array(0.0))
    if task.model.has_free_columns or task.model.is_custom or task.offset is not None:
        tol = 1e-14 if problem.dtype == np.float64 else 1e-6
        return _from_first_entry(task, solve(task, tol, Settings(), Progress(1, False), problem.host).theta)
    return _from_first_entry(task, None)


@jit_for_jax()
def _from_first_entry(task: Task, theta: Array | None) -> Array:
    """Down from the strength at which a coefficient leaves `theta`, which by default is the null model."""
    model, xp = task.model, namespace(task.weight)
    theta = pad_to(task.null_start()[0][..., None], 1 + task.X.shape[1]) if theta is None else theta
    slopes = row_slopes(task, task.lane, theta)
    gradient = transposed_product(task.X, slopes.reshape(-1, slopes.shape[-1])).reshape(theta[..., 1:].shape)
    if model.penalty is not None:
        gradient = gradient + xp.asarray(jax.vmap(jax.grad(model.custom_penalty))(theta))[..., 1:]
    strongest = xp.max(_per_weight(abs(gradient).max(1), pick(task.l1_weight, task.lane)), initial=0)
    # The margin keeps the first fit's zeros exact in spite of rounding.
    strongest = strongest * (1 + xp.finfo(task.weight.dtype).eps ** 0.7)
    return _between(strongest, strongest * _L1_RANGE)


def _l2_grid(problem: Problem) -> Array:
    return _across_curvatures(task_for(problem, np.array(0.0), np.array(1.0))[0])


@jit_for_jax()
def _across_curvatures(task: Task) -> Array:
    """From where the penalty swamps the curvature of all columns to where it is slight beside a typical
    one's."""
    xp, (mean, spread) = namespace(task.weight), column_moments(task.X, task.weight)
    shares = task.model.likelihood.class_totals(task.y, task.weight)
    squares = spread**2 + (0 if task.model.fit_intercept else mean**2)
    curvature = _per_weight(squares, task.l2_weight).mean(0) * (shares * (1 - shares)).max()
    count = (curvature > 0).sum()
    median = xp.sort(xp.append(curvature, 0))[len(curvature) - count // 2]
    return _between(10 * curvature.sum(), 1e-6 * count * median)
