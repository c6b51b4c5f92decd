"""Reading numbers, with errors that name the argument, the place and the remedy."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from jaxlogreg._arrays import Array, is_traced
from jaxlogreg._design.chunks import Chunks


def listed(names: Sequence[Any], most: int = 8) -> str:
    """The first few of `names`, for a message."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def _place(name: str, index: Any) -> str:
    return f"{name}[{', '.join(str(i) for i in index)}]" if len(index) else name


def as_array(name: str, value: Any) -> Array:
    """A tracer as it is, anything else as a NumPy array, with no copy where none is needed."""
    if type(value) is np.ndarray:
        return value
    if is_traced(value):
        return jnp.asarray(value)
    if isinstance(value, jax.Array) and not (value.is_fully_addressable or value.is_fully_replicated):
        return process_allgather(value, tiled=True)
    if isinstance(value, Chunks):
        raise ValueError(f"{name} is a Chunks, which only fitting reads. Make this call on each piece.")
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        where = _place(name, np.argwhere(np.ma.getmaskarray(value))[0])
        raise ValueError(f"{where} is masked. Drop or fill in missing values first.")
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is ragged: give each of its rows the same length.") from error


def as_numbers(name: str, value: Any) -> Array:
    """Like `as_array`, for real numbers of any dtype."""
    array = as_array(name, value)
    if array.dtype.kind == "f" and array.dtype.itemsize > 8:  # JAX has no long double
        return array.astype(np.float64)
    if array.dtype.kind in "biufV" and array.dtype.names is None:  # bfloat16 is of kind V
        return array
    if array.dtype.kind not in "OUST":
        raise ValueError(f"{name} has dtype {array.dtype}; convert it to real numbers.")
    try:
        return array.astype(np.float64)
    except TypeError, ValueError:
        index = next(index for index in np.ndindex(array.shape) if not _is_number(array[index]))
        found = f"{_place(name, index)} is {array.item(*index)!r}"
        raise ValueError(f"{found}, which is not a number. Encode text and fill in missing values.") from None


def as_jax_array(array: Array, dtype: np.dtype) -> Array:
    """NumPy converts what is its own, where JAX would compile a program to do it."""
    return (
        jnp.asarray(array, dtype) if isinstance(array, jax.Array) else jax.device_put(np.array(array, dtype))
    )


def _is_number(value: Any) -> bool:
    try:
        float(value)
    except TypeError, ValueError:
        return False
    return True


def require(name: str, array: Array, valid: Array, rule: str) -> None:
    """Name the first entry that breaks `rule`. Traced values are judged by the solver instead."""
    if not is_traced(valid) and not valid.all():
        index = tuple(np.argwhere(~np.asarray(valid))[0])
        raise ValueError(f"{_place(name, index)} is {np.asarray(array).item(*index)!r}; {rule}.")


def as_floats(name: str, value: Any, non_negative: bool = False) -> Array:
    """Finite numbers: float64 if they are concrete. The result may be the caller's own array."""
    if isinstance(value, float) and 0 <= value < np.inf:  # a strength, on every small fit's path
        return np.array(value)
    array = as_numbers(name, value)
    if is_traced(array):
        return array
    array = array.astype(np.float64, copy=False)
    if non_negative:
        require(name, array, (array >= 0) & (array < np.inf), "it must be finite and not negative")
    else:
        require(name, array, np.isfinite(array), "it must be finite")
    return array


def per_row(name: str, array: Array, n: int) -> Array:
    """An array whose last axis runs over the n rows. A column `(n, 1)` becomes `(n,)`."""
    if array.shape == (n, 1):
        return array[:, 0]
    if array.shape[-1:] != (n,):
        several = array.ndim == 2 and len(array) == n
        remedy = "Put the rows on the last axis" if several else "Give one value for each row"
        raise ValueError(f"{name} has shape {array.shape}, but X has {n} rows. {remedy}.")
    return array


def broadcast_shapes(shapes: Mapping[str, tuple[int, ...]]) -> tuple[int, ...]:
    try:
        return jax.lax.broadcast_shapes(*shapes.values())
    except ValueError:
        found = ", ".join(f"{name} {shape}" for name, shape in shapes.items() if shape)
        raise ValueError(
            f"These shapes do not broadcast: {found}. For every combination, give each its own axis, "
            "as in l1=a[:, None], l2=b."
        ) from None


def as_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not float(value).is_integer():
        raise ValueError(f"{name} is {value!r}; it must be a whole number, and cannot be traced.")
    if float(value) < least:
        raise ValueError(f"{name} is {value!r}; it must be at least {least}.")
    return int(float(value))


def as_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_ | int) or value not in (0, 1):
        raise ValueError(f"{name} is {value!r}; it must be True or False, and cannot be traced.")
    return bool(value)


def as_optional_flag(name: str, value: Any) -> bool | None:
    return None if value is None else as_flag(name, value)


def as_level(level: Any) -> float:
    """The coverage of an interval."""
    if not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
        raise ValueError(f"level is {level!r}; it must lie between 0 and 1, as 0.95 does.")
    return float(level)


def unkeyed(value: Any) -> Any:
    """Mappings as lists of their values, since JAX cannot flatten one whose keys do not sort."""
    return [unkeyed(each) for each in value.values()] if isinstance(value, Mapping) else value


def refuse_traced(verb: str, *arguments: Any) -> None:
    if is_traced(*map(unkeyed, arguments)):
        raise ValueError(
            f"{verb} needs concrete values, so call it outside jit, vmap and grad. fit and sweep work inside."
        )
