"""Running code that serves NumPy and JAX alike as one program, when it is given JAX arrays."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxlogreg._arrays import namespace, numerics


def jit_for_jax[T](*static: str) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """`jax.jit` if a positional argument holds a JAX array; otherwise the function runs in NumPy, as it is.

    Outside `jit`, JAX would compile each of its operations apart, for each new shape.
    """

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        jitted = jax.jit(function, static_argnames=static)

        @functools.wraps(function)
        def call(*arguments: Any, **options: Any) -> T:
            if namespace(*jax.tree.leaves(arguments)) is not jax.numpy:
                return function(*arguments, **options)
            with numerics(host=False):
                return jitted(*arguments, **options)

        return call

    return decorate
