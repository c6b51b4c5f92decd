"""Four ways to the objective's derivatives, and how far each is from reverse mode."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxlogreg._arrays import Array, numerics, pad_to
from jaxlogreg._boundary.features import as_jax_matrix
from jaxlogreg._objective import direct_loss
from jaxlogreg._task import Task
from jaxlogreg._verbs.checking.closed_form import ClosedForm
from jaxlogreg._verbs.checking.probes import Probes

# Near the cube root of float64's precision, where a central difference is at its best.
_STEP = 2.0**-17
_HARMLESS_TERMS = 100


class Derivatives(NamedTuple):
    """At each point. The Hessian is known by its products with the point's directions."""

    loss: Float[np.ndarray, " points"]
    gradient: Float[np.ndarray, "points m"]
    hessian: Float[np.ndarray, "points k m"]


def _theta(task: Task, vector: Array) -> Array:
    shaped = pad_to(vector.reshape(-1, task.model.likelihood.outputs), task.X.shape[1] + 1, 0)
    return jnp.roll(shaped, 1, 0).T


def _loss(task: Task, vector: Array) -> Array:
    return direct_loss(_theta(task, vector), task)


def _expanded(function: Callable, vector: Array, directions: Array) -> tuple:
    def along(direction: Array) -> tuple:
        (value, gradient), (_, product) = jax.jvp(jax.value_and_grad(function), (vector,), (direction,))
        return value, gradient, product

    return jax.vmap(along, out_axes=(None, None, 0))(directions)


@jax.jit
def _reverse(task: Task, vector: Array, directions: Array) -> tuple:
    return _expanded(functools.partial(_loss, task), vector, directions)


@jax.jit
def _custom_penalty(task: Task, vector: Array, directions: Array) -> tuple:
    return _expanded(lambda vector: task.model.custom_penalty(_theta(task, vector)), vector, directions)


@jax.jit
def _forward(task: Task, vector: Array, directions: Array) -> tuple:
    """The first and second derivative along each direction."""

    def along(direction: Array) -> tuple:
        def slope(vector: Array) -> Array:
            return jax.jvp(functools.partial(_loss, task), (vector,), (direction,))[1]

        return jax.jvp(slope, (vector,), (direction,))

    return jax.vmap(along)(directions)


@jax.jit
def _differences(task: Task, vector: Array, directions: Array) -> tuple:
    """Central differences of the loss and of its gradient."""
    points = vector + _STEP * jnp.concatenate([directions, -directions])
    both = jax.vmap(jax.value_and_grad(functools.partial(_loss, task)))(points)
    return tuple(jnp.subtract(*jnp.split(part, 2)) / (2 * _STEP) for part in both)


_losses = jax.jit(jax.vmap(_loss, (None, 0)))


def relative_error(found: Array, expected: Array, size: Array) -> np.ndarray:
    return abs(found - expected) / np.maximum(size, np.finfo(float).tiny ** 0.5)


class Reference:
    """A host task's objective in float64, and its derivatives by reverse mode at the probes."""

    def __init__(self, task: Task, probes: Probes) -> None:
        self.task, self.probes = task, probes
        with numerics(host=True):
            self._X = as_jax_matrix(task.X, np.dtype(float))
        self.found = loss, gradient, hessian = self.reverse(task, probes)
        size = np.maximum(abs(loss), 1)[:, None] ** (task.model.likelihood.row_loss is not None)
        size = size * probes.size + abs(gradient) + abs(gradient[:2]).max(0)
        # At a caller's point, a logit may be the small difference of large terms, and carry their rounding.
        blur = np.maximum(abs(probes.points) @ probes.size / _HARMLESS_TERMS, 1)
        size = size * blur[:, None]
        self.size = Derivatives((1 + abs(loss)) * blur, size, size[:, None] + abs(hessian))

    def _at(self, function: Callable, task: Task, probes: Probes) -> list[np.ndarray]:
        with numerics(host=True):
            pairs = zip(probes.points, probes.directions, strict=True)
            results = [function(task.replace(X=self._X), *pair) for pair in pairs]
            return [np.stack(part) for part in zip(*results, strict=True)]

    def reverse(self, task: Task, probes: Probes) -> Derivatives:
        """`task` is any on the same X."""
        return Derivatives(*self._at(_reverse, task, probes))

    def custom_penalty(self, probes: Probes) -> Derivatives:
        return Derivatives(*self._at(_custom_penalty, self.task, probes))

    def losses(self, points: Float[np.ndarray, "count m"]) -> Float[np.ndarray, " count"]:
        with numerics(host=True):
            return np.array(_losses(self.task.replace(X=self._X), points))

    def errors(self) -> dict[str, float]:
        """The largest relative error of each other method."""
        (_, gradient, hessian), size, (points, directions, _) = self.found, self.size, self.probes
        slope, bend = (directions * gradient[:, None]).sum(-1), (directions * hessian).sum(-1)
        slope_size = (abs(directions) * size.gradient[:, None]).sum(-1)
        forward, differences = (
            self._at(method, self.task, self.probes) for method in (_forward, _differences)
        )
        comparisons: dict[str, tuple] = {
            "gradient, forward mode": (forward[0], slope, slope_size),
            "hessian, forward mode": (forward[1], bend, (abs(directions) * size.hessian).sum(-1)),
            # A difference also carries the rounding of the loss itself.
            "gradient, finite differences": (differences[0], slope, slope_size + size.loss[:, None] / 1000),
            "hessian, finite differences": (differences[1], hessian, size.hessian),
        }
        if not self.task.model.is_custom:
            forms = [ClosedForm(self.task, point) for point in points]
            products = [list(map(form.product, along)) for form, along in zip(forms, directions, strict=True)]
            gradients = [form.gradient() for form in forms]
            comparisons["gradient, closed form"] = (gradients, gradient, size.gradient)
            comparisons["hessian, closed form"] = (products, hessian, size.hessian)
        return {name: float(relative_error(*comparisons[name]).max()) for name in sorted(comparisons)}
