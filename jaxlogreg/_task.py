"""A batch of fits in the caller's coordinates: what the boundary hands to the solvers, and what comes
back."""

import dataclasses
import enum
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxlogreg._arrays import Array, namespace, pick
from jaxlogreg._design.matrix import Matrix, is_in_memory, take_columns
from jaxlogreg._model.model import Model


class Status(enum.IntEnum):
    """How a fit ended."""

    CONVERGED = 0
    """The objective is within `tol`, relatively, of its minimum."""
    MAX_STEPS = 1
    """The steps ran out first."""
    STALLED = 2
    """No step lowers the objective at this precision, yet `tol` is not met."""
    SEPARATED = 3
    """No finite optimum exists."""
    INVALID = 4
    """An input, or the objective at the start, is not a valid number."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Task:
    """Members that share X. Each has its own strengths, and takes labels and weights from its lane.

    Members come in paths: runs of `path_length` with one lane, whose solutions vary smoothly.
    """

    X: Matrix
    y: Float[Array, "#lanes n"]
    # Each lane sums to 1.
    weight: Float[Array, "#lanes n"]
    offset: Float[Array, "C n"] | None
    # Penalty weights, with any standardization folded in.
    l1_weight: Float[Array, "#lanes d"]
    l2_weight: Float[Array, "#lanes d"]
    lane: Int[Array, " members"]
    l1: Float[Array, " members"]
    l2: Float[Array, " members"]
    start: Float[Array, "#members C 1+d"] | None
    model: Model = dataclasses.field(metadata={"static": True})
    path_length: int = dataclasses.field(default=1, metadata={"static": True})
    # In a host task: the members whose objective the caller will see, if not all.
    reported: Bool[Array, " members"] | None = None

    @property
    def has_plain_columns(self) -> bool:
        """Whether columns can be taken or mixed at will. A caller's penalty is a function of them all."""
        return is_in_memory(self.X) and self.model.penalty is None

    def replace(self, **changes: Any) -> "Task":
        return dataclasses.replace(self, **changes)

    def select(self, members: Array, start: Array | None = None) -> "Task":
        """Some of the members, each on its own."""
        lane, l1, l2 = self.lane[members], self.l1[members], self.l2[members]
        reported = None if self.reported is None else self.reported[members]
        return self.replace(lane=lane, l1=l1, l2=l2, start=start, path_length=1, reported=reported)

    def lane_alone(self, members: Array) -> "Task":
        """Whole paths that share a lane, as a task with no other lane."""
        lane = self.lane[members[:1]]
        lanes = {name: pick(getattr(self, name), lane) for name in ("y", "weight", "l1_weight", "l2_weight")}
        task = self.select(members, None if self.start is None else pick(self.start, members))
        return task.replace(lane=0 * task.lane, path_length=self.path_length, **lanes)

    def on_columns(self, columns: Array) -> "Task":
        """A host task on some columns of X."""
        start = None if self.start is None else self.start[..., np.append(0, 1 + columns)]
        l1_weight, l2_weight = self.l1_weight[:, columns], self.l2_weight[:, columns]
        return self.replace(
            X=take_columns(self.X, columns), l1_weight=l1_weight, l2_weight=l2_weight, start=start
        )

    def ridge(self, members: Array = slice(None)) -> Float[Array, "members d"]:
        return self.l2[members, None] * pick(self.l2_weight, self.lane[members])

    def lasso(self, members: Array = slice(None)) -> Float[Array, "members d"]:
        return self.l1[members, None] * pick(self.l1_weight, self.lane[members])

    def null_start(self) -> tuple[Float[Array, "#lanes C"], Array]:
        """The intercepts that match the classes' shares, and whether each lane lacks a class."""
        xp, likelihood = namespace(self.y, self.weight), self.model.likelihood
        shares = likelihood.class_totals(self.y, self.weight)
        intercept = likelihood.logits_of(xp.log(xp.where(shares > 0, shares, 1e-13)))
        if self.offset is not None:
            intercept = intercept - self.weight @ self.offset.T
        unbounded = self.model.fit_intercept and not self.model.is_custom
        return intercept * self.model.fit_intercept, (shares <= 0).any(-1) & unbounded


def valid_members(task: Task) -> Bool[Array, " members"]:
    """Whether each member's own numbers are valid. Only traced ones can fail to be; X is not looked at."""

    def usable(lanes: Array) -> Array:
        return pick(((lanes >= 0) & (lanes < float("inf"))).all(-1), task.lane)

    valid = pick(task.model.likelihood.is_label(task.y).all(-1), task.lane) & usable(task.weight)
    valid = valid & pick(task.weight.sum(-1) > 0, task.lane) & usable(task.l1_weight) & usable(task.l2_weight)
    return valid & (task.l1 >= 0) & (task.l2 >= 0) & (task.l1 + task.l2 < float("inf"))


@dataclasses.dataclass(frozen=True)
class Settings:
    """The solver keywords, but for `tol` and `init`, which are numbers and may be traced."""

    solver: Any = "auto"
    max_steps: int = 10_000
    history: bool = False
    batch_size: int | None = None

    def after(self, spent: Int[Array, " members"]) -> "Settings":
        """For members that have already taken some steps."""
        return dataclasses.replace(self, max_steps=self.max_steps - int(spent.max()))


class Trail(NamedTuple):
    """The parameters after each step and the passes over X spent by then. Unused rows are NaN."""

    theta: Float[Array, "members steps C 1+d"]
    passes: Float[Array, "members steps"]


class Solution(NamedTuple):
    theta: Float[Array, "members C 1+d"]
    objective: Float[Array, " members"]
    status: Int[Array, " members"]
    steps: Int[Array, " members"]
    trail: Trail | None = None
    # Whether the last Hessian was singular, at the highest precision of the call.
    singular: Bool[Array, " members"] | None = None
    # From the host driver, under L1: the columns that a verdict took to be far from collinear.
    at_stake: Bool[Array, "members C d"] | None = None

    def write(self, members: Array, found: "Solution") -> None:
        """Fill in some members of a host solution, in the fields that both have."""
        pairs: Any = zip(self, found, strict=True)
        for field, values in pairs:
            if field is not None and values is not None:
                field[members] = values


def empty_solution(task: Task) -> Solution:
    """NumPy arrays for a host solver to fill in."""
    count = len(task.lane)
    theta = np.zeros((count, task.model.likelihood.outputs, 1 + task.X.shape[1]))
    status, steps = np.zeros((2, count), np.int32)
    at_stake = np.zeros(theta[..., 1:].shape, bool) if task.model.has_lasso else None
    return Solution(theta, np.zeros(count), status, steps, None, np.zeros(count, bool), at_stake)
