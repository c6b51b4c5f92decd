"""The axes of a device mesh over which the rows of X are spread."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from jaxlogreg._arrays import is_traced


def row_axes(X: Any) -> tuple[str, ...]:
    """The automatic axes that share out the rows; none for an X on one device.

    Under `jit` an array shows its mesh but not how it lies on automatic axes, so the rows are split over
    all that divide them. If they were split over fewer, each device just takes a part of what it has.
    """
    if not isinstance(X, jax.Array) or (mesh := jax.typeof(X).sharding.mesh).manual_axes:
        return ()
    axes: tuple[str, ...] = ()
    for name in mesh.auto_axes:
        if mesh.shape[name] > 1 and len(X) % math.prod(mesh.shape[axis] for axis in (*axes, name)) == 0:
            axes += (name,)
    return axes


def by_device(X: Any, array: Any, axis: int = 0) -> Any:
    """`array`, whose `axis` runs over the rows of X, with a new first axis for the devices that hold them.

    A `vmap` over that axis runs on each device's own rows. Unlike `shard_map`, it may close over arrays.
    """
    axes, mesh, shape = row_axes(X), jax.typeof(X).sharding.mesh, array.shape
    devices = math.prod(mesh.shape[name] for name in axes)
    split = jnp.reshape(array, (*shape[:axis], devices, shape[axis] // devices, *shape[axis + 1 :]))
    return jax.lax.with_sharding_constraint(jnp.moveaxis(split, axis, 0), NamedSharding(mesh, P(axes)))


def with_automatic_axes[T](function: Callable[..., T], X: Any) -> Callable[..., T]:
    """`function`, run as if any explicit axes that X is sharded over were automatic. Its results must be
    small, for every device gets them whole.

    On explicit axes each sum over rows would have to state its sharding, all through the library.
    """
    if not isinstance(X, jax.Array) or not any((sharding := jax.typeof(X).sharding).spec):
        return function
    whole = NamedSharding(sharding.mesh, P())
    automatic = jax.sharding.auto_axes(function, axes=sharding.mesh.explicit_axes, out_sharding=whole)
    return lambda *arguments: automatic(*jax.tree.map(_pinned, arguments))


def _pinned(array: Any) -> Any:
    """The same array. Outside `jit`, JAX 0.10 would leave its cotangent on the automatic mesh."""
    sharding = jax.typeof(array).sharding
    return jax.reshard(array, sharding) if is_traced(array) and not sharding.mesh.empty else array
