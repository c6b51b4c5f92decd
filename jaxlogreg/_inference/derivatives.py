"""A study's value, gradient and Hessian at one point."""

import functools

import jax
import numpy as np
from jaxtyping import Float

from jaxlogreg._arrays import Array, in_threads, numerics, on_cpu, quick_jit
from jaxlogreg._design.dense import Dense
from jaxlogreg._design.narrow import Narrow
from jaxlogreg._design.span import weighted_gram
from jaxlogreg._inference.adjusted import Adjusted
from jaxlogreg._inference.per_row import row_derivatives
from jaxlogreg._model.penalty import ridge_penalty
from jaxlogreg._objective import Members

Derivatives = tuple[Float[Array, ""], Float[Array, "C p"], Float[Array, "C p C p"]]

# Rows that stay in the cache between their scaling and their product.
_RUN = 1024


def derivatives(objective: Adjusted, members: Members, theta: Float[Array, "C p"]) -> Derivatives:
    """The Hessian leaves out the L2 penalty. On a CPU, dense rows go to BLAS, whose symmetric product takes a
    third of the time of XLA's, and no time to compile."""
    is_plain = isinstance(objective.blocks.stack.X, Dense | Narrow) and objective.jeffreys is None
    if is_plain and on_cpu():
        parts = [_of_penalties(objective, members.ridge, theta), *_by_thread(objective, theta)]
    else:
        parts = [_compiled(objective, members, theta)]
    value, gradient, hessian = (sum(map(np.asarray, terms)) for terms in zip(*parts, strict=True))
    return value, gradient, hessian


def _of_penalties(objective: Adjusted, ridge: Array, theta: Array) -> Derivatives:
    value, gradient, springs = ridge_penalty(theta, ridge), 2 * ridge * theta, objective.springs
    if springs is None:
        return value, gradient, 0
    (energy,), (force,) = springs.energy(theta[None])
    return value + energy, gradient + force, springs.hessian()[0]


@quick_jit()
def _compiled(objective: Adjusted, members: Members, theta: Array) -> Derivatives:
    value, gradient = objective.value_and_gradient(members, theta[None])
    return value[0], gradient[0], objective.data_hessian(members.lane, theta[None])[0]


def _by_thread(objective: Adjusted, theta: Array) -> list[Derivatives]:
    """The data's part, as a few sums that do not depend on the number of cores."""

    def total(indices: Array) -> Derivatives:
        with numerics(host=True):
            parts = (_of_block(objective, theta, index) for index in indices)
            return functools.reduce(functools.partial(jax.tree.map, np.add), parts)

    used = int(objective.blocks.used or 1)
    return list(in_threads(total, np.array_split(np.arange(used), min(used, 4))))


def _of_block(objective: Adjusted, theta: Array, index: int) -> Derivatives:
    block, (y,), (weight,), offset = objective.blocks.block(index)
    X = block.matrix if isinstance(block, Dense) else block.columns.T
    logits = theta @ X.T + (0 if offset is None else offset)
    parts = row_derivatives(objective.model.likelihood, logits, y)
    losses, slopes, curvatures = (weight * np.asarray(part) for part in parts)
    hessian, runs = np.empty(2 * theta.shape), [slice(at, at + _RUN) for at in range(0, len(X), _RUN)]
    for c, k in zip(*np.triu_indices(len(theta)), strict=True):
        hessian[c, :, k] = hessian[k, :, c] = sum(
            weighted_gram(X[run].T, curvatures[c, k, run]) for run in runs
        )
    return losses.sum(), slopes @ X, hessian
