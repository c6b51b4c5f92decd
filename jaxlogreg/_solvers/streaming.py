"""Solving a task whose X is not in memory, with the same solvers and as few passes as they can manage.

One pass draws a sample to keep. Its solutions are the starting points and its curvature proposes the steps,
so the other passes only measure the objective and its gradient, for all members at once.
"""

import dataclasses
import itertools
import types
from collections.abc import Callable, Generator
from typing import Any

import jax
import numpy as np

from jaxlogreg._arrays import Array, numerics
from jaxlogreg._design.blocks import Rows
from jaxlogreg._design.kept import keep_rows
from jaxlogreg._design.parts import as_stream
from jaxlogreg._design.relay import Relay
from jaxlogreg._design.stream import Stream
from jaxlogreg._design.streamed import kept_rows
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._solvers.shapes import solve_by_shape
from jaxlogreg._solvers.start import starting_points
from jaxlogreg._task import Settings, Solution, Status, Task

# A sample's solution is about this far from the whole's anyway.
_SAMPLE_TOL = 1e-5
_LEAST_ROWS_PER_PARAMETER = 8


class _Passes:
    """Shows the passes over a stream on a progress bar. Only the reading thread touches the bar."""

    def __init__(self, X: Stream, progress: Progress, relay: Relay) -> None:
        self.X, self.progress, self.relay = X, progress, relay
        self.numbers, self.note = itertools.count(1), ""

    def pieces(self) -> Generator[Any]:
        number, rows = next(self.numbers), 0
        for piece in self.X.pieces():
            rows += piece.shape[0]
            if (note := f"pass {number}: {rows / self.X.shape[0]:.0%}") != self.note:
                self.note = note
                self.progress.update(0, note)
            yield piece

    def update(self, finished: int, _: str) -> None:
        """`Progress.update` for the computing thread, which also ends it once reading has stopped."""
        self.relay.call(self.progress.update, finished, self.note)


def solve_streamed(
    solve: Callable[[Task, Any], Solution], task: Task, settings: Settings, progress: Progress
) -> Solution:
    """`solve(task, progress)`, with X open for compiled code to read."""
    if settings.history or not isinstance(settings.solver, str):
        wanted = "history=True" if settings.history else "An optax solver"
        raise ValueError(
            f"{wanted} needs X in memory, and this X is read in pieces. Leave that out, or load X, as "
            "np.array(X) does for a memmap."
        )
    X, relay, likelihood = as_stream(task.X), Relay(), task.model.likelihood
    passes, default_device = _Passes(X, progress, relay), jax.default_device.value
    X = dataclasses.replace(X, pieces=lambda: relay.iterate(passes.pieces()), relay=relay)

    def compute() -> Solution:
        # JAX's settings belong to a thread.
        with numerics(host=True), jax.default_device(default_device):
            kept = keep_rows(X, task.y[0], task.weight, likelihood.classes, likelihood.outputs)
            opened = task.replace(X=dataclasses.replace(X, kept=kept))
            if task.start is None:
                opened = opened.replace(start=_sample_solutions(opened, passes))
            return solve(opened, passes)

    return relay.run(compute)


def _sample_solutions(task: Task, passes: _Passes) -> Array | None:
    X, y, weight, offset = kept_rows(Rows(task.X, task.y, task.weight, task.offset))
    parameters = task.model.likelihood.outputs * (X.shape[1] + 1)
    if np.count_nonzero(weight, 1).min() < _LEAST_ROWS_PER_PARAMETER * parameters:
        return None
    sample = task.replace(X=X, y=y, weight=weight / weight.sum(-1, keepdims=True), offset=offset)
    silent: Any = types.SimpleNamespace(update=lambda _, note: passes.update(0, note))
    solution = solve_by_shape(sample, _SAMPLE_TOL, Settings(max_steps=100), silent)
    null = starting_points(task, np.arange(len(task.lane)), sample.null_start()[0])
    return np.where((solution.status == Status.CONVERGED)[:, None, None], solution.theta, null)
