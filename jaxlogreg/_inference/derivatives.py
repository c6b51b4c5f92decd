"""A study's value, gradient and Hessian at one point."""

import functools

import jax
import numpy as np
from jaxtyping import Float

from jaxlogreg._arrays import Array, in_threads, numerics, quick_jit
from jaxlogreg._design.dense import Dense
from jaxlogreg._design.span import weighted_gram
from jaxlogreg._inference.adjusted import Adjusted
from jaxlogreg._model.likelihood import Likelihood
from jaxlogreg._objective import Members

Derivatives = tuple[Float[Array, ""], Float[Array, "C p"], Float[Array, "C p C p"]]

# Rows that stay in the cache between their scaling and their product.
_RUN = 1024


def derivatives(objective: Adjusted, members: Members, theta: Float[Array, "C p"]) -> Derivatives:
    """On a CPU, many dense rows go to BLAS, whose symmetric product takes a third of the time of XLA's."""
    blocks = objective.blocks
    is_plain = isinstance(blocks.stack.X, Dense) and objective.jeffreys is None
    if blocks.used is None or not is_plain or jax.default_backend() != "cpu":
        parts = [_compiled(objective, members, theta)]
    else:
        penalties = _compiled(objective.on(blocks._replace(used=np.int32(0))), members, theta)
        parts = [penalties, *_by_thread(objective, theta, int(blocks.used))]
    value, gradient, hessian = (sum(map(np.asarray, terms)) for terms in zip(*parts, strict=True))
    return value, gradient, hessian


@quick_jit()
def _compiled(objective: Adjusted, members: Members, theta: Array) -> Derivatives:
    value, gradient = objective.value_and_gradient(members, theta[None])
    return value[0], gradient[0], objective.data_hessian(members.lane, theta[None])[0]


def _by_thread(objective: Adjusted, theta: Array, used: int) -> list[Derivatives]:
    """The data's part, as a few sums that do not depend on the number of cores."""

    def total(indices: Array) -> Derivatives:
        with numerics(host=True):
            parts = (_of_block(objective, theta, index) for index in indices)
            return functools.reduce(functools.partial(jax.tree.map, np.add), parts)

    return list(in_threads(total, np.array_split(np.arange(used), min(used, 4))))


def _of_block(objective: Adjusted, theta: Array, index: int) -> Derivatives:
    (X,), (y,), (weight,), offset = objective.blocks.block(index)
    logits = theta @ X.T + (0 if offset is None else offset)
    value, slopes, curvatures = map(np.asarray, _of_rows(objective.model.likelihood, logits, y, weight))
    hessian, runs = np.empty(2 * theta.shape), [slice(at, at + _RUN) for at in range(0, len(X), _RUN)]
    for c, k in zip(*np.triu_indices(len(theta)), strict=True):
        hessian[c, :, k] = hessian[k, :, c] = sum(
            weighted_gram(X[run].T, curvatures[c, k, run]) for run in runs
        )
    return value, slopes @ X, hessian


@quick_jit("likelihood")
def _of_rows(likelihood: Likelihood, logits: Array, y: Array, weight: Array) -> tuple[Array, Array, Array]:
    value, slopes = jax.value_and_grad(lambda logits: weight @ likelihood.losses(logits, y))(logits)
    return value, slopes, weight * likelihood.curvatures(logits, y)
