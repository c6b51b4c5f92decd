"""A caller's `row_loss` and `penalty` may close over traced values, which then have to become arguments."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax

from jaxlogreg._arrays import Array, is_traced
from jaxlogreg._model.likelihood import Likelihood
from jaxlogreg._model.model import Model


def _one_row(likelihood: Likelihood, logits: Array, y: Array) -> Array:
    return likelihood.losses(likelihood.from_caller(logits[None]), y[None])[0]


def _examples(model: Model, d: int, dtype: Any) -> list[tuple[Callable, list[jax.ShapeDtypeStruct]]]:
    """The loss of one row and the penalty, each with the shapes of its arguments."""
    likelihood, shaped = model.likelihood, functools.partial(jax.ShapeDtypeStruct, dtype=dtype)
    return [
        (functools.partial(_one_row, likelihood), [shaped(likelihood.class_shape), shaped(())]),
        (lambda theta: model.custom_penalty(theta), [shaped((likelihood.outputs, 1 + d))]),
    ]


def closes_over_tracers(model: Model, d: int) -> bool:
    if not model.is_custom:
        return False
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        examples = _examples(model, d, jax.numpy.result_type(float))
        return is_traced([jax.make_jaxpr(function)(*shapes).consts for function, shapes in examples])


def hoisted(model: Model, d: int, dtype: Any) -> tuple[Callable[[Any], Model], Any]:
    """A function that rebuilds the model from the values that it closes over, and those values."""
    (row_loss, of_loss), (penalty, of_penalty) = (
        jax.closure_convert(function, *(jax.numpy.zeros(shape.shape, dtype) for shape in shapes))
        for function, shapes in _examples(model, d, dtype)
    )

    def rebuild(values: Any) -> Model:
        def new_loss(logits: Array, y: Array) -> Array:
            return jax.vmap(lambda *row: row_loss(*row, *values[0]))(logits.astype(dtype), y.astype(dtype))

        def new_penalty(params: Any) -> Array:
            return penalty(model.likelihood.pack(params).astype(dtype), *values[1])

        likelihood = dataclasses.replace(model.likelihood, row_loss=new_loss) if of_loss else model.likelihood
        return dataclasses.replace(
            model, likelihood=likelihood, penalty=new_penalty if of_penalty else model.penalty
        )

    return rebuild, (of_loss, of_penalty)
