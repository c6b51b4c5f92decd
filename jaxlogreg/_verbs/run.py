"""From a checked problem and its strengths to a `Fit`, with no warning or error about how it ended."""

import math

from jaxlogreg._arrays import Array, namespace, numerics
from jaxlogreg._boundary.batch import Layout, layout_of, task_for
from jaxlogreg._boundary.problem import Problem
from jaxlogreg._boundary.settings import Solving
from jaxlogreg._model.params import Params
from jaxlogreg._results.fit import Fit
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._solvers.solve import solve
from jaxlogreg._task import Solution, Task


def run(problem: Problem, l1: Array, l2: Array, solving: Solving, progress: Progress | None = None) -> Fit:
    """A verb that runs several batches passes one `progress` for them all."""
    if progress is None:
        with Progress(math.prod(layout_of(problem, l1, l2).shape), solving.progress) as progress:
            return run(problem, l1, l2, solving, progress)
    with numerics(problem.host):
        task, layout = task_for(problem, l1, l2, solving.start)
        solution = solve(task, solving.tol, solving.settings, progress, problem.host)
        return fit_of(problem, task, layout, solution)


def fit_of(problem: Problem, task: Task, layout: Layout, solution: Solution) -> Fit:
    xp, restore = namespace(solution.theta), layout.restore
    coef, intercept = problem.model.likelihood.unpack(restore(solution.theta))
    penalty_weight = xp.broadcast_to(problem.penalty_weight, (*layout.shape, problem.X.shape[1]))
    return Fit(
        Params(coef, intercept[()]),
        restore(solution.objective),
        restore(xp.array(task.l1)),
        restore(xp.array(task.l2)),
        xp.array(penalty_weight, problem.dtype),
        restore(solution.status),
        restore(solution.steps),
        None,
        problem.schema,
    )
