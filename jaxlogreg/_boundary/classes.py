"""A model's classes, and the codes that stand for labels: a class's number, or a proportion."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax.dtypes import canonicalize_dtype
from jaxtyping import Bool

from jaxlogreg._arrays import Array, is_traced, namespace, numerics
from jaxlogreg._boundary.checks import as_array, listed, require


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Labels:
    """The classes in order. The dtype is kept beside them, since `(False, True) == (0, 1)`."""

    values: tuple
    dtype: np.dtype

    @classmethod
    def of(cls, classes: np.ndarray) -> "Labels":
        return cls(tuple(classes.tolist()), classes.dtype)

    @property
    def array(self) -> np.ndarray:
        return np.array(self.values, self.dtype)

    def __len__(self) -> int:
        return len(self.values)

    def encode(self, y: Array) -> Array:
        """Codes, as floats, for an array from `label_array`. A traced label outside the classes gives NaN."""
        if is_traced(y):
            return self._encode_traced(y)
        codes, known = self._look_up(y)
        if not known.all():
            if len(self) == 2 and are_proportions(y):
                return y.astype(np.float64)
            require("y", y, known, f"it must be one of the classes ({listed(self.values)})")
        return codes.astype(np.float64)

    def decode(self, codes: Array) -> Array:
        if isinstance(codes, np.ndarray) or not (self._suits_jax or is_traced(codes)):
            return self.array.take(as_array("labels", codes))
        if not self._suits_jax:
            raise ValueError(
                "These labels are not numbers that JAX's dtypes hold, so they cannot be traced. "
                "Use predict_proba."
            )
        return _chosen(self.array, codes)

    @property
    def _suits_jax(self) -> bool:
        """Whether a JAX array holds these labels exactly, as 32 bits may not."""
        classes = self.array
        return are_numbers(classes) and np.array_equal(
            classes.astype(canonicalize_dtype(self.dtype)), classes
        )

    def _look_up(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each label's place among the classes, and whether it has one."""
        classes = self.array
        if are_numbers(classes) != are_numbers(y):
            return np.zeros(y.shape), np.zeros(y.shape, bool)
        if len(self) == 2:
            codes = y == classes[1]
            return codes, codes | (y == classes[0])
        order = np.argsort(classes)
        codes = order.take(np.searchsorted(classes[order], y), mode="clip")
        return codes, classes[codes] == y

    @numerics(host=False)
    def _encode_traced(self, y: Array) -> Array:
        if not self._suits_jax:
            raise ValueError(
                "y is traced, so classes must be numbers that JAX's dtypes hold. Encode them as 0 to K - 1."
            )
        if self.values == (0, 1):
            return unsigned(y * 1.0)
        matches = y[..., None] == self.array
        return jnp.where(matches.any(-1), matches.argmax(-1), jnp.nan)


ZERO_AND_ONE = Labels.of(np.arange(2))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class TracedLabels:
    """The classes of a traced `y`: 0 and 1, or -1 and 1. Which pair it is becomes known only with the fit."""

    signed: Bool[Array, "*batch"]

    @classmethod
    @numerics(host=False)
    def of(cls, y: Array) -> "TracedLabels":
        return cls((y * 1.0 == -1).any(-1))

    @property
    def values(self) -> tuple:
        """For headings and messages."""
        return (0, 1) if is_traced(self.signed) or not self.signed.any() else (-1, 1)

    @property
    def array(self) -> Array:
        if is_traced(self.signed):
            return jnp.where(self.signed.any(), np.array([-1, 1]), np.array([0, 1]))
        if self.signed.any() != self.signed.all():
            raise ValueError("Some fits of this batch have the classes 0 and 1, others -1 and 1. Index it.")
        return np.array(self.values)

    def __len__(self) -> int:
        return 2

    def encode(self, y: Array) -> Array:
        return ZERO_AND_ONE.encode(y if is_traced(y) or not are_numbers(y) else unsigned(y))

    @numerics(host=False)
    def decode(self, codes: Array) -> Array:
        return namespace(codes, self.signed).where(self.signed[..., None], 2 * codes - 1, codes)


@jax.jit
def _chosen(classes: Array, codes: Array) -> Array:
    """`classes[codes]`. Unlike indexing, this works for codes that are sharded along explicit axes."""
    shape = (1,) * codes.ndim + (-1,)
    matches = codes[..., None] == np.arange(len(classes), dtype=codes.dtype).reshape(shape)
    return jnp.where(matches, classes.reshape(shape), jnp.zeros((), classes.dtype)).sum(
        -1, dtype=classes.dtype
    )


def unsigned(y: Array) -> Array:
    """-1/1 labels as 0/1, and any others as they are."""
    xp = namespace(y)
    return xp.where((abs(y) == 1).all(-1, keepdims=True), xp.maximum(y, 0), y)


def are_numbers(y: Array) -> bool:
    return y.dtype.kind in "biuf"


def are_proportions(y: np.ndarray) -> bool:
    return y.dtype.kind == "f" and bool(((y > 0) & (y < 1)).any() and y.min() >= 0 and y.max() <= 1)
