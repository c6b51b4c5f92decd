"""What is fixed about a model before any number is known: one value, and the key of its compiled programs."""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp

from jaxlogreg._arrays import Array
from jaxlogreg._model.likelihood import Likelihood
from jaxlogreg._model.params import Params

Penalty = Callable[[Params], Array]


@dataclasses.dataclass(frozen=True)
class Model:
    likelihood: Likelihood
    penalty: Penalty | None = None
    fit_intercept: bool = True
    # Whether some column may carry an L1 penalty, and whether some column may carry no penalty at all.
    has_lasso: bool = False
    has_free_columns: bool = False
    # Whether that is certain, as it is not of a traced strength.
    is_surely_free: bool = False

    @property
    def is_custom(self) -> bool:
        return self.penalty is not None or self.likelihood.row_loss is not None

    @property
    def can_separate(self) -> bool:
        return self.has_free_columns and not self.is_custom

    @property
    def has_gauge(self) -> bool:
        """Whether adding one number to a column's coefficient in every class is known to move no
        probability."""
        return self.likelihood.outputs > 1 and not self.is_custom

    def custom_penalty(self, theta: Array) -> Array:
        if self.penalty is None:
            return jnp.zeros((), theta.dtype)
        value = self.penalty(self.likelihood.unpack(theta))
        if jnp.shape(value) != ():
            raise ValueError(f"penalty returned shape {jnp.shape(value)}; it must return a scalar.")
        return jnp.asarray(value, theta.dtype)
