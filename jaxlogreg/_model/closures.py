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


def _traced(model: Model, d: int, dtype: Any) -> list[Any]:
    """The jaxprs of one row's loss and of the penalty."""
    likelihood, shaped = model.likelihood, functools.partial(jax.ShapeDtypeStruct, dtype=dtype)
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        return [
            jax.make_jaxpr(functools.partial(_one_row, likelihood))(
                shaped(likelihood.class_shape), shaped(())
            ),
            jax.make_jaxpr(functools.partial(model.custom_penalty))(shaped((likelihood.outputs, 1 + d))),
        ]


def closes_over_tracers(model: Model, d: int) -> bool:
    return model.is_custom and is_traced(
        [each.consts for each in _traced(model, d, jax.numpy.result_type(float))]
    )


def hoisted(model: Model, d: int, dtype: Any) -> tuple[Callable[[Any], Model], Any]:
    """A function that rebuilds the model from the values that it closes over, and those values.

    `jax.closure_convert` would leave integers and the tracers of `vmap` behind.
    """
    (row_loss, of_loss), (penalty, of_penalty) = (
        (functools.partial(jax.core.eval_jaxpr, each.jaxpr), each.consts) for each in _traced(model, d, dtype)
    )
    loss_is_traced, penalty_is_traced = is_traced(of_loss), is_traced(of_penalty)

    def rebuild(values: Any) -> Model:
        def new_loss(logits: Array, y: Array) -> Array:
            return jax.vmap(functools.partial(row_loss, values[0]))(logits.astype(dtype), y.astype(dtype))[0]

        def new_penalty(params: Any) -> Array:
            return penalty(values[1], model.likelihood.pack(params).astype(dtype))[0]

        likelihood = model.likelihood
        likelihood = dataclasses.replace(likelihood, row_loss=new_loss) if loss_is_traced else likelihood
        return dataclasses.replace(
            model, likelihood=likelihood, penalty=new_penalty if penalty_is_traced else model.penalty
        )

    return rebuild, (of_loss, of_penalty)
