"""Array helpers that serve NumPy and JAX alike, and the settings under which the library computes."""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata

# A NumPy array in a host call, a JAX array or tracer in a JAX call.
type Array = Any

THREADS = min(os.cpu_count() or 1, 4)
_ALIGNMENT = 64


def is_traced(*trees: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree_util.tree_leaves(trees))


def namespace(*arrays: Any) -> ModuleType:
    """`jax.numpy` if any argument is a JAX array, else NumPy."""
    for array in arrays:
        # The second test is slow, and a small fit makes it dozens of times.
        if type(array) is not np.ndarray and isinstance(array, jax.Array):
            return jnp
    return np


def widest_float() -> np.dtype:
    """float64 wherever JAX allows it, which includes every host call."""
    return jax.dtypes.canonicalize_dtype(np.float64)


def on_cpu() -> bool:
    """Whether JAX's default device is a CPU. Asking starts the backend, which must not happen on import."""
    chosen = jax.default_device.value or jax.default_backend()
    return getattr(chosen, "platform", chosen) == "cpu"


@contextlib.contextmanager
def numerics(host: bool) -> Iterator[None]:
    """Scope the JAX settings that the answers depend on. Results of a host call must leave as NumPy."""
    # A CPU multiplies in full precision anyway, and asking for it there keeps products from being vectorized.
    is_cpu = on_cpu() if host else jax.default_backend() == "cpu"
    with (
        jax.default_matmul_precision("default" if is_cpu else "highest"),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        if host:
            # A host call inside someone's `jit` computes at once, so float64 never enters their trace.
            with jax.core.eval_context(), jax.enable_x64(True):
                yield
        else:
            yield


def bucket(size: int, per_octave: int = 4, least: int = 1) -> int:
    """Round up to one of a few sizes, each a multiple of `least`, so that near shapes share a program."""
    unit = max(least, (1 << (max(size, 1).bit_length() - 1)) // per_octave)
    return max(-(-size // unit), 1) * unit


def patternless(*shape: int) -> np.ndarray:
    """Fixed numbers between -1 and 1 that no structure in the data is likely to match."""
    return np.sin(np.arange(1, 1 + math.prod(shape)) ** 2).reshape(shape)


def upper_triangle(size: int) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """The indices of a symmetric matrix's distinct entries, and each entry's place among those."""
    upper, place = np.triu_indices(size), np.zeros((size, size), int)
    place[upper] = place.T[upper] = np.arange(len(upper[0]))
    return upper, place


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """JAX on a CPU takes over an aligned buffer without copying it."""
    size = math.prod(shape)
    buffer = np.zeros(size + _ALIGNMENT, dtype)
    start = -buffer.ctypes.data % _ALIGNMENT // buffer.itemsize
    return buffer[start : start + size].reshape(shape)


def in_threads[T](function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
    """`function` of each item, on a few threads. NumPy, SciPy and XLA all release the interpreter's lock."""
    return map(function, items) if len(items) == 1 else _pool(os.getpid()).map(function, items)


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(THREADS, "jaxlogreg")


def one_at_a_time[T](function: Callable[..., T]) -> Callable[..., T]:
    """On a CPU, `vmap` makes a loop of this function. Wrap every LAPACK call that may be batched.

    jaxlib's batched LAPACK calls block a worker of XLA's pool until other workers have helped, so programs
    that run side by side can deadlock. A loop also lets each member end its own inner loops.
    """
    # `vmap` may call it again after the verb has returned.
    function = numerics(host=False)(function)
    return jax.custom_batching.sequential_vmap(function) if on_cpu() else function


def only_if[T](condition: Array, function: Callable[[T], T], value: T) -> T:
    """A loop of at most one turn. Under `vmap` a `cond` would always run, on a copy of X for each member."""
    return jax.lax.while_loop(
        lambda carry: carry[1], lambda carry: (function(carry[0]), jnp.asarray(False)), (value, condition)
    )[0]


def apart[T](function: Callable[..., T], as_one_kernel: bool = False) -> Callable[..., T]:
    """Keep XLA from fusing a function with the work before it, which it might repeat inside.

    As one kernel, loops run several times faster on a CPU than when each operation is dispatched. A kernel
    cannot call a library, as products and sums may, so it must keep to slices and arithmetic.
    """
    jitted, marks = jax.jit(function), {"xla_cpu_small_call": "true"} if as_one_kernel else {}
    return lambda *arguments: set_xla_metadata(jitted(*arguments), inlineable="false", **marks)


def quick_jit(*static: str, splits_loops: bool = False) -> Callable[[Callable], Callable]:
    """`jax.jit` for host calls, without the compiler passes that cost seconds and gain these programs
    nothing."""

    def decorate(function: Callable) -> Callable:
        @functools.cache
        def jitted(is_cpu: bool) -> Callable:
            options: dict[str, Any] = {
                "xla_llvm_disable_expensive_passes": True,
                "xla_cpu_prefer_vector_width": 512,
                # The library's products are fast. Its sums take several times as long as compiled loops.
                "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
                # A sum in stages is not vectorized.
                "xla_disable_hlo_passes": "tree_reduction_rewriter",
            }
            # Waking a thread takes longer than most loops here.
            options["xla_disable_hlo_passes"] += "" if splits_loops else ",cpu-parallel-task-assigner"
            # On a GPU, generating and timing kernels for the products takes seconds and gains nothing.
            options = options if is_cpu else {"xla_gpu_enable_triton_gemm": False}
            return jax.jit(function, static_argnames=static, compiler_options=options)

        return functools.wraps(function)(lambda *arguments: jitted(on_cpu())(*arguments))

    return decorate


def pad_to(array: Array, size: int, axis: int = -1, fill: float = 0) -> Array:
    if array.shape[axis] == size:
        return array
    xp, shape = namespace(array), list(array.shape)
    shape[axis] = size - shape[axis]
    return xp.concatenate([array, xp.full(shape, fill, array.dtype)], axis)


def padded_chunks(count: int, most: int) -> np.ndarray:
    """`range(count)` as equal rows of at most `most`, the last filled out with its final number."""
    chunks = -(-count // most)
    return np.minimum(np.arange(chunks * -(-count // chunks)), count - 1).reshape(chunks, -1)


def where_members(condition: Array, new: Any, old: Any) -> Any:
    """Choose, member by member, between two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition.reshape(-1, *[1] * (b.ndim - 1)), a, b), new, old)


def pick(rows: Array, index: Array) -> Array:
    """`rows[index]`, except that a single row is shared by everyone and stays single."""
    return rows if len(rows) == 1 else rows[index]
