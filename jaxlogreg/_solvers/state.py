"""What a solver carries from step to step. Shapes are one member's; a batch adds a leading axis."""

import dataclasses
import enum
from typing import Literal, NamedTuple

from jaxtyping import Bool, Float, Int

from jaxlogreg._arrays import Array, namespace

RUNNING = -1
# Logits this close have nearly the same curvature.
LEAST_REACH = 0.4


@dataclasses.dataclass(frozen=True)
class Method:
    """How steps are proposed. Each value is one compiled program."""

    curvature: Literal["full", "classes", "diagonal"] = "full"
    # Rows from which curvature is estimated; 0 means all of them.
    sample: int = 0
    # Quasi-Newton pairs that correct the curvature.
    pairs: int = 0
    # Whether curvature is computed anew for every step, from all rows: damped Newton.
    exact: bool = False
    # Whether members with close logits share one Hessian.
    shares: bool = False
    # Whether a softmax gets `damping`. Exact Newton ends sooner without.
    damps: bool = False


class Trust(enum.IntEnum):
    """When a first-order estimate of the gap may declare convergence. It is blind to near-collinearity, so
    each column's slope must be accounted for as well. Below `IF_ROUNDING`, a stronger stage follows."""

    NEVER = 0
    # Where the L1 penalty outweighs the slopes. The driver must then check that the columns are far apart.
    IF_FENCED = 1
    # Where the slopes are no more than rounding, or a penalty leaves them little to gain.
    IF_ROUNDING = 2
    # For a point that is only a start.
    ALWAYS = 3


class Limits(NamedTuple):
    """When to stop. These are numbers, so changing them compiles nothing."""

    tol: float
    max_steps: float
    # Return after this many passes, or once no more than `few` members are running.
    passes: float
    few: float
    # The least number of passes between two computations of curvature.
    period: float
    # A `Trust`.
    trust: float
    # Whether signs of separation end a member.
    detect: float
    # Whether a verdict on a singular Hessian is the last word, with no second look at X to follow.
    final: float = False
    # How far logits may be from those at which a shared Hessian was computed.
    reach: float = LEAST_REACH


class State(NamedTuple):
    # The best point so far, with the smooth part's value and gradient. The value is inf before the first
    # pass.
    theta: Float[Array, "C p"]
    value: Float[Array, ""]
    gradient: Float[Array, "C p"]
    # The next point to try is `rate` of the way along `direction`.
    direction: Float[Array, "C p"]
    rate: Float[Array, ""]
    # As in `damping`.
    floor: Float[Array, ""]
    status: Int[Array, ""]
    steps: Int[Array, ""]
    passes: Int[Array, ""]
    # Passes since the last one that made progress.
    idle: Int[Array, ""]
    # Whether the last Hessian was singular at this precision, so that its verdict needs a second look.
    singular: Bool[Array, ""]


def initial_state(theta: Float[Array, "members C p"], steps: Array, running: Array, wide: object) -> State:
    xp, count = namespace(theta, steps, running), len(theta)
    zeros, counter = xp.zeros(theta.shape, theta.dtype), xp.zeros(count, "int32")
    status = xp.where(running, RUNNING, counter).astype("int32")
    value, rate = xp.full(count, xp.inf, wide), xp.ones(count, theta.dtype)
    return State(
        theta,
        value,
        zeros,
        zeros,
        rate,
        0 * rate,
        status,
        steps.astype("int32"),
        counter,
        counter,
        counter > 0,
    )


class Packed(NamedTuple):
    """A batch's `State` as two arrays, since every array that enters or leaves a program costs time."""

    vectors: Float[Array, "members 3 C p"]
    scalars: Float[Array, "members 8"]

    @property
    def status(self) -> Array:
        return self.scalars[:, 3]

    @property
    def passes(self) -> Array:
        return self.scalars[:, 5]

    def unpack(self) -> State:
        (theta, gradient, direction), (value, rate, floor, *counts) = (
            self.vectors.swapaxes(0, 1),
            self.scalars.T,
        )
        status, steps, passes, idle, singular = (count.astype("int32") for count in counts)
        rate, floor = rate.astype(theta.dtype), floor.astype(theta.dtype)
        return State(
            theta, value, gradient, direction, rate, floor, status, steps, passes, idle, singular > 0
        )


def pack(state: State) -> Packed:
    theta, value, gradient, direction, *scalars = state
    xp = namespace(theta)
    return Packed(xp.stack([theta, gradient, direction], 1), xp.array([value, *scalars], value.dtype).T)
