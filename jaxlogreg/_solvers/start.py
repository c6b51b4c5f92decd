"""Where members start, and the last touches to where they end."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogreg._arrays import Array, namespace, pad_to, pick
from jaxlogreg._solvers.curvature import centred
from jaxlogreg._task import Solution, Status, Task


def starting_points(task: Task, members: Array, null_intercept: Array) -> Array:
    """`init`, or the model with no coefficients, in the caller's coordinates."""
    xp = namespace(task.weight, task.start, members)
    if task.start is None:
        theta = pad_to(pick(null_intercept, task.lane[members])[..., None], 1 + task.X.shape[1])
    else:
        theta = pick(task.start, members)
    theta = xp.broadcast_to(theta, (len(members), *theta.shape[1:]))
    if task.start is not None and task.model.has_gauge:
        gauge = xp.concatenate([xp.ones((len(members), 1), bool), task.lasso(members) == 0], 1)
        theta = centred(theta, gauge[:, None])
    return theta


def finish(task: Task, solution: Solution, lacks_class: Array) -> Solution:
    """Centre the intercepts of a softmax, and mark the members whose lane lacks a class."""
    xp, model, theta = namespace(solution.theta), task.model, solution.theta
    status = xp.where(
        pick(lacks_class, task.lane) & (solution.status != Status.INVALID), Status.SEPARATED, solution.status
    )
    if model.likelihood.outputs > 1:
        shift = theta[..., 0].mean(1, keepdims=True)
        shift = shift * xp.asarray(ignores_shift(task)) if model.is_custom else shift
        if xp is np:
            theta[..., 0] -= shift
        else:
            theta = theta.at[..., 0].subtract(shift)
    return solution._replace(theta=theta, status=status.astype("int32"))


def ignores_shift(task: Task) -> Array:
    """Whether a caller's functions, tried at one point, stay the same when every intercept rises alike."""
    model, shape = task.model, (task.model.likelihood.outputs, 1 + task.X.shape[1])
    theta = jnp.sin(jnp.arange(np.prod(shape), dtype=task.weight.dtype)).reshape(shape)

    def value(theta: Array) -> Array:
        return model.likelihood.losses(theta[:, :1], jnp.zeros(1, theta.dtype))[0] + model.custom_penalty(
            theta
        )

    before, after = jax.lax.stop_gradient((value(theta), value(theta.at[:, 0].add(1))))
    return abs(after - before) <= 100 * jnp.finfo(theta.dtype).eps * (1 + abs(before))
