"""Each likelihood, written once as a function of the logits. Derivatives come from autodiff.

Inside the library logits are `(C, n)`: C is 1 for the sigmoid and K for the softmax. Labels are `(n,)`
floats: the share of `classes[1]`, or the class's number. Parameters are `theta`, `(..., C, 1 + d)`, with
the intercept first.
"""

import abc
import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jaxtyping import Float, Int

from jaxlogreg._arrays import Array, namespace
from jaxlogreg._model import link
from jaxlogreg._model.params import Params

RowLoss = Callable[[Array, Array], Array]
Logits = Float[jax.Array, "C n"]
PerRow = Float[jax.Array, " n"]


@dataclasses.dataclass(frozen=True)
class Likelihood(abc.ABC):
    classes: int
    row_loss: RowLoss | None = None

    @property
    @abc.abstractmethod
    def class_shape(self) -> tuple[int, ...]:
        """The trailing axes of the caller's `coef`, `intercept` and logits."""

    @abc.abstractmethod
    def _losses(self, logits: Logits, y: PerRow) -> PerRow: ...

    @abc.abstractmethod
    def class_totals(self, y: Array, weight: Array) -> Float[Array, "lanes K"]:
        """The weight of each class, from labels and weights of shape `(1 or lanes, n)`."""

    @abc.abstractmethod
    def by_class(self, values: Array, y: Array) -> Array:
        """For each row, its class's entry of `values`; `(lanes, K)` and `(lanes, n)` give `(lanes, n)`."""

    @abc.abstractmethod
    def is_label(self, y: Array) -> Array: ...

    @abc.abstractmethod
    def logits_of(self, log_proba: Float[Array, "*batch K"]) -> Float[Array, "*batch C"]: ...

    @abc.abstractmethod
    def proba(self, logits: Array, log: bool = False) -> Float[Array, "*batch n K"]:
        """Class probabilities from logits in the caller's layout, in NumPy or JAX."""

    @abc.abstractmethod
    def shares(self, y: Array) -> Float[Array, "*batch n K"]:
        """The part of each row that belongs to each class."""

    @abc.abstractmethod
    def most_probable(self, logits: Array) -> Int[Array, "*batch n"]: ...

    def log_losses(self, logits: Array, y: Array) -> Float[Array, "*batch n"]:
        """Each row's negative log-likelihood, from logits in the caller's layout, in NumPy or JAX."""
        return -namespace(logits, y).einsum("...k,...k->...", self.proba(logits, log=True), self.shares(y))

    @property
    def outputs(self) -> int:
        """C, the number of logits in a row."""
        return self.class_shape[0] if self.class_shape else 1

    def losses(self, logits: Logits, y: PerRow) -> PerRow:
        if self.row_loss is None:
            return self._losses(logits, y)
        labels = y.astype(int) if self.class_shape else y
        losses = self.row_loss(self.for_caller(logits), labels)
        if jnp.shape(losses) != y.shape:
            raise ValueError(
                f"row_loss returned shape {jnp.shape(losses)} for {len(y)} rows; "
                "it must return one loss a row, with no sum or mean."
            )
        return losses.astype(logits.dtype)

    def slopes(self, logits: Logits, y: PerRow) -> Logits:
        return jax.grad(lambda z: self.losses(z, y).sum())(logits)

    def curvatures(self, logits: Logits, y: PerRow) -> Float[jax.Array, "C C n"]:
        def along(axis: Array) -> Logits:
            tangent = jnp.broadcast_to(axis[:, None], logits.shape)
            return jax.jvp(lambda z: self.slopes(z, y), (logits,), (tangent,))[1]

        return jax.vmap(along)(jnp.eye(self.outputs, dtype=logits.dtype))

    def spreads(self, logits: Logits, y: PerRow) -> Logits:
        """The size of each row's curvature in each logit, for preconditioners."""
        return jnp.abs(jnp.diagonal(self.curvatures(logits, y)).T)

    def for_caller(self, array: Float[Array, "*batch C m"]) -> Array:
        """Logits or coefficients in the caller's layout: `(*batch, m)`, or `(*batch, m, K)`."""
        return array.swapaxes(-1, -2) if self.class_shape else array[..., 0, :]

    def from_caller(self, array: Array) -> Float[Array, "*batch C m"]:
        return array.swapaxes(-1, -2) if self.class_shape else array[..., None, :]

    def pack(self, params: Params) -> Float[Array, "*batch C 1+d"]:
        coef = self.from_caller(params.coef)
        xp = namespace(*params)
        return xp.concatenate([xp.reshape(params.intercept, (*coef.shape[:-1], 1)), coef], -1)

    def unpack(self, theta: Float[Array, "*batch C 1+d"]) -> Params:
        return Params(
            self.for_caller(theta[..., 1:]), theta[..., 0].reshape(theta.shape[:-2] + self.class_shape)
        )


class Sigmoid(Likelihood):
    @property
    def class_shape(self) -> tuple[int, ...]:
        return ()

    def _losses(self, logits: Logits, y: PerRow) -> PerRow:
        if_positive, if_negative = link.softpluses(logits[0])
        return y * if_positive + (1 - y) * if_negative

    def class_totals(self, y: Array, weight: Array) -> Array:
        if namespace(y, weight) is np:
            return np.array([np.vecdot(weight, 1 - y), np.vecdot(weight, y)]).T
        return jnp.stack([(weight * (1 - y)).sum(-1), (weight * y).sum(-1)], -1)

    def by_class(self, values: Array, y: Array) -> Array:
        return values[..., :1] * (1 - y) + values[..., 1:] * y

    def is_label(self, y: Array) -> Array:
        return (y >= 0) & (y <= 1)

    def logits_of(self, log_proba: Array) -> Array:
        return log_proba[..., 1:] - log_proba[..., :1]

    def proba(self, logits: Array, log: bool = False) -> Array:
        if namespace(logits) is np:
            # NumPy's exponential is vectorized, and SciPy's sigmoid is not.
            if log:
                tail = np.log1p(np.exp(-abs(logits)))
                return np.stack([-np.maximum(logits, 0) - tail, np.minimum(logits, 0) - tail], -1)
            odds = np.stack([logits, -logits], -1)
            with np.errstate(over="ignore"):
                np.exp(odds, out=odds)
            odds += 1
            return np.reciprocal(odds, out=odds)
        return -jnp.stack(link.softpluses(-logits), -1) if log else jnp.stack(link.sigmoids(logits), -1)

    def shares(self, y: Array) -> Array:
        return namespace(y).stack([1 - y, y], -1)

    def log_losses(self, logits: Array, y: Array) -> Array:
        if namespace(logits, y) is not np:
            return super().log_losses(logits, y)
        # Several times faster than going through both classes' probabilities.
        return np.maximum(logits, 0) - y * logits + np.log1p(np.exp(-abs(logits)))

    def most_probable(self, logits: Array) -> Array:
        return (logits >= 0).astype("int32")


class Softmax(Likelihood):
    @property
    def class_shape(self) -> tuple[int, ...]:
        return (self.classes,)

    def _losses(self, logits: Logits, y: PerRow) -> PerRow:
        return link.cross_entropies(logits, jnp.arange(self.classes, dtype=logits.dtype)[:, None] == y)

    def spreads(self, logits: Logits, y: PerRow) -> Logits:
        if self.row_loss is not None:
            return super().spreads(logits, y)
        # The variance of each class's indicator, in K operations a row where autodiff takes K * K.
        return link.softmax_moments(logits)[1]

    def class_totals(self, y: Array, weight: Array) -> Array:
        if namespace(y, weight) is np:
            lanes = zip(*np.broadcast_arrays(y.astype(int), weight), strict=True)
            return np.stack([np.bincount(y, weight, self.classes) for y, weight in lanes])
        # Unlike a scatter or a gather, a masked sum works on rows that are sharded.
        return jnp.where(y[..., None] == np.arange(self.classes), weight[..., None], 0).sum(-2)

    def by_class(self, values: Array, y: Array) -> Array:
        if namespace(values, y) is np:
            return np.take_along_axis(values, y.astype(int), -1)
        return jnp.where(y[..., None] == np.arange(self.classes), values[..., None, :], 0).sum(-1)

    def is_label(self, y: Array) -> Array:
        return (y >= 0) & (y < self.classes) & (y == y.round())

    def logits_of(self, log_proba: Array) -> Array:
        return log_proba - log_proba.mean(-1, keepdims=True)

    def proba(self, logits: Array, log: bool = False) -> Array:
        library = scipy.special if namespace(logits) is np else jax.nn
        return library.log_softmax(logits, -1) if log else library.softmax(logits, -1)

    def shares(self, y: Array) -> Array:
        # Adding 0 * y keeps the NaN that marks a traced label outside the classes.
        return (y[..., None] == np.arange(self.classes)) + 0 * y[..., None]

    def log_losses(self, logits: Array, y: Array) -> Array:
        if namespace(logits, y) is not np:
            return super().log_losses(logits, y)
        below = logits - logits.max(-1, keepdims=True)
        is_label = y[..., None] == np.arange(self.classes)
        own, each = np.einsum("...k,...k->...", below, is_label), np.exp(below, out=below)
        # Where the label leads, the sum is the others' alone, so a tiny loss keeps its digits.
        return np.log1p(np.einsum("...k,...k->...", each, ~is_label) + np.expm1(own)) - own

    def most_probable(self, logits: Array) -> Array:
        return logits.argmax(-1)


def likelihood_for(classes: int, row_loss: RowLoss | None = None) -> Likelihood:
    return (Sigmoid if classes == 2 else Softmax)(classes, row_loss)


def likelihood_of(params: Params, row_loss: RowLoss | None = None) -> Likelihood:
    """The likelihood that one set of parameters is shaped for; `(d, 2)` means a two-class softmax."""
    return Sigmoid(2, row_loss) if params.coef.ndim == 1 else Softmax(params.coef.shape[1], row_loss)
