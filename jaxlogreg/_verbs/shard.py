"""`shard`: each process's own rows as one set of arrays, spread over the devices of all."""

from typing import Any

import jax
import numpy as np
from jax.dtypes import canonicalize_dtype
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxlogreg._boundary.checks import as_floats, per_row, refuse_traced, require
from jaxlogreg._boundary.columns import require_aligned
from jaxlogreg._boundary.features import read_features
from jaxlogreg._boundary.labels import label_array
from jaxlogreg._design.matrix import is_sparse, on_host


def shard(
    X: Any, y: Any, sample_weight: Any = None, mesh: Mesh | None = None
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Spread rows over devices, for `fit(X, y, sample_weight=weight)`, `sweep` and `cross_validate`.

    With `jax.distributed`, every process calls this with its own rows, of any number, even none. Each
    process's rows go to its own devices in order, followed by padding: copies of a real row, with weight 0.

    Parameters
    ----------
    X : dense array, memmap or numeric data frame of shape (rows, d)
    y : numbers or booleans of shape (rows,)
    sample_weight : array of shape (rows,), optional
    mesh : jax.sharding.Mesh, optional
        The rows are split over all its axes. By default it has one automatic axis with every device.

    Returns
    -------
    X, y, weight : jax.Array
        Sharded by rows, in JAX's dtypes. Leaving `weight` out of a fit would count the padding as data.
    """
    refuse_traced("shard", X, y, sample_weight)
    mesh = Mesh(np.array(jax.devices()), "rows", axis_types=(AxisType.Auto,)) if mesh is None else mesh
    if not isinstance(mesh, Mesh):
        raise ValueError(f"mesh is a {type(mesh).__name__}; pass a mesh of devices, as from jax.make_mesh.")
    if len({device.process_index for device in mesh.devices.flat}) < jax.process_count():
        raise ValueError("mesh has no device of some process, whose rows would be lost. Use all processes.")
    X, y, weight = _read(X, y, sample_weight)
    rows_each, x_padding, y_padding = _agree(X, y, len(mesh.local_devices))
    sharding = NamedSharding(mesh, P(mesh.axis_names))
    no_weight = np.zeros(1, canonicalize_dtype(np.promote_types(x_padding.dtype, np.float32)))
    return (
        _spread(X, x_padding, rows_each, sharding),
        _spread(y, y_padding, rows_each, sharding),
        _spread(weight, no_weight, rows_each, sharding),
    )


def _read(X: Any, y: Any, weight: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    require_aligned(X=X, y=y, sample_weight=weight)
    X, columns = read_features(on_host(X))
    if is_sparse(X):
        raise ValueError(
            "X is sparse, and shard takes dense rows. Use X.toarray(), or stream it with Chunks."
        )
    if columns is not None and not columns.is_numeric:
        raise ValueError(
            "X has categorical columns, whose levels a JAX array cannot keep. Encode them first."
        )
    y, weight = label_array(y, len(X)), as_floats("sample_weight", 1 if weight is None else weight, True)
    weight = per_row("sample_weight", weight, len(X)) if weight.ndim else np.broadcast_to(weight, len(X))
    if y.ndim > 1 or weight.ndim > 1:
        raise ValueError(
            "y and sample_weight must hold one value for each row. Shard each target on its own."
        )
    if y.dtype.kind not in "biuf":
        raise ValueError("y holds text, which a JAX array cannot. Number the classes alike on every process.")
    for name, array in (("X", X), ("y", y)):
        if array.dtype.kind in "iu" and (narrow := canonicalize_dtype(array.dtype)) != array.dtype:
            limits, ends = np.iinfo(narrow), (array.min(initial=0), array.max(initial=0))
            if not limits.min <= ends[0] <= ends[1] <= limits.max:
                rule = f"JAX holds it as {narrow}, so renumber it or convert it to floats"
                require(name, array, array == array.astype(narrow), rule)
    return X, y, weight


def _agree(X: np.ndarray, y: np.ndarray, devices: int) -> tuple[int, np.ndarray, np.ndarray]:
    """The rows on each device, and one real row with its label, in dtypes that hold every process's."""
    dtypes = [canonicalize_dtype(array.dtype) for array in (X, y)]
    kinds = [ord(dtype.char) for dtype in dtypes]
    facts = process_allgather(np.array([-(-len(X) // devices), X.shape[1], *kinds], np.int32))
    rows, widths = facts[:, 0], facts[:, 1]
    if (widths != widths[0]).any():
        raise ValueError(f"The processes' X have {widths.tolist()} columns. Give all the same columns.")
    if not rows.any():
        raise ValueError("X has no rows on any process; a fit needs at least one of each class.")
    paddings = []
    for array, codes in zip((X, y), facts[rows > 0, 2:].T, strict=True):
        dtype = canonicalize_dtype(np.result_type(*map(chr, codes)))
        first = array[:1].astype(dtype) if len(array) else np.zeros((1, *array.shape[1:]), dtype)
        paddings.append(process_allgather(first)[rows.argmax()])
    return int(rows.max()), paddings[0], paddings[1]


def _spread(array: np.ndarray, padding: np.ndarray, rows_each: int, sharding: NamedSharding) -> jax.Array:
    """One device's part at a time, so that the host never holds a second copy of all its rows."""
    parts = []
    for place, device in enumerate(sharding.mesh.local_devices):
        own = array[place * rows_each : (place + 1) * rows_each]
        part = np.empty((rows_each, *array.shape[1:]), padding.dtype)
        part[: len(own)], part[len(own) :] = own, padding
        parts.append(jax.device_put(part, device).block_until_ready())
    shape = (rows_each * sharding.mesh.size, *array.shape[1:])
    return jax.make_array_from_single_device_arrays(shape, sharding, parts)
