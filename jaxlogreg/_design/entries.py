"""Putting the entries of a JAX sparse matrix in order."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.experimental.sparse import BCOO
from jaxtyping import Int

from jaxlogreg._arrays import Array, numerics


def order_by(key: Int[Array, " entries"], limit: int) -> Int[jax.Array, " entries"]:
    """A stable argsort of integers below `limit`. XLA's sort takes 50 times as long as SciPy's on a CPU."""

    def on_cpu(key: Array) -> Array:
        shape = jax.ShapeDtypeStruct(key.shape, np.int32)
        return jax.pure_callback(
            functools.partial(_counting_sort, limit), shape, key, vmap_method="sequential"
        )

    def elsewhere(key: Array) -> Array:
        return jnp.argsort(key, stable=True).astype(np.int32)

    return jax.lax.cond(
        (key[:-1] <= key[1:]).all(),
        lambda: jnp.arange(len(key), dtype=np.int32),
        lambda: jax.lax.platform_dependent(key.astype(np.int32), cpu=on_cpu, default=elsewhere),
    )


def _counting_sort(limit: int, key: Array) -> np.ndarray:
    count = len(key)
    one_a_column = (np.ones(count, bool), np.asarray(key), np.arange(count + 1, dtype=np.int32))
    return scipy.sparse.csc_array(one_a_column, shape=(limit, count)).tocsr().indices.astype(np.int32)


@jax.jit
@numerics(host=False)
def without_duplicates(X: BCOO) -> BCOO:
    """The same matrix with repeated entries added up. The places that they free point outside it."""
    rows, columns = jnp.diff(X.indices.astype(int), axis=0).T
    is_in_order = ((rows > 0) | ((rows == 0) & (columns > 0))).all()
    return BCOO(jax.lax.cond(is_in_order, lambda: (X.data, X.indices), lambda: _merged(X)), shape=X.shape)


def _merged(X: BCOO) -> tuple[Array, Array]:
    inside = (X.indices < np.array(X.shape)).all(1, keepdims=True)
    indices = jnp.where(inside, X.indices, np.array(X.shape, X.indices.dtype))
    order = order_by(indices[:, 1], X.shape[1] + 1)
    order = order[order_by(indices[order, 0], X.shape[0] + 1)]
    indices = indices[order]
    is_first = (indices != jnp.roll(indices, 1, 0)).any(1).at[:1].set(True)
    leader = jax.lax.cummax(jnp.where(is_first, jnp.arange(X.nse), 0))
    data = X.data[order]
    data = jnp.zeros_like(data).at[leader].add(data, indices_are_sorted=True)
    return data, jnp.where(is_first[:, None], indices, np.array(X.shape, indices.dtype))
