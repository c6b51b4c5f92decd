"""The order of a path: a few anchors first, and the rest from starts interpolated between them.

A solution is smooth in the logarithm of its strength, so most members are already within `tol` when they
start, and need only the pass that shows it.
"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from jaxlogreg._arrays import THREADS, Array, namespace
from jaxlogreg._solvers.start import starting_points
from jaxlogreg._task import Task

_SHORTEST = 12
_OTHERS_TOGETHER = 40


def by_strength(task: Task) -> Int[Array, "paths length"]:
    """The members of each path, from the strongest penalty to the weakest."""
    strength = (task.l1 + task.l2).reshape(-1, task.path_length)
    order = namespace(strength).argsort(-strength, axis=1, stable=True)
    return order + task.path_length * np.arange(len(strength))[:, None]


def waves(task: Task) -> tuple[Int[Array, "paths anchors"], Int[Array, "paths others"]]:
    length = task.path_length
    ordered = by_strength(task) if length > 1 else np.arange(len(task.lane))[:, None]
    if length < _SHORTEST or (task.start is not None and len(task.start) > 1):
        return ordered, ordered[:, :0]
    is_anchor = np.zeros(length, bool)
    even = np.linspace(0, 1, 4 if length < 20 else 8 if length < 48 else 20)
    # A polynomial is least accurate near its ends, so the anchors are closer there.
    is_anchor[((length - 1) * (0.75 * even + 0.25 * np.sin(even * np.pi / 2) ** 2)).round().astype(int)] = (
        True
    )
    return ordered[:, is_anchor], ordered[:, ~is_anchor]


def _stencils(task: Task, anchors: Array, others: Array) -> tuple[Array, Array]:
    """For each of `others`, the places of its nearest anchors, and their weights in the polynomial
    through them."""
    xp, count = namespace(task.l1, task.l2), anchors.shape[1]
    # An L1 path has kinks, over which a straight line does as well.
    degree = min(2 if task.model.has_lasso else 8, count)
    position = -xp.log(task.l1 + task.l2 + xp.finfo(task.l2.dtype).tiny)
    known, wanted = position[anchors][:, None, :], position[others][..., None]
    after = (known <= wanted).sum(-1, keepdims=True)
    stencil = xp.clip(after - degree // 2, 0, count - degree) + np.arange(degree)
    nodes, same = xp.take_along_axis(known, stencil, -1), np.eye(degree, dtype=bool)
    with np.errstate(all="ignore"):
        weights = xp.where(
            same, 1, (wanted - nodes)[..., None, :] / (nodes[..., None] - nodes[..., None, :])
        ).prod(-1)
        # Repeated or very uneven strengths make the polynomial swing; the stronger neighbour is safe.
        steady = abs(weights).sum(-1, keepdims=True) < 10
    return stencil, xp.where(steady, weights, stencil == after - 1)


def interpolated(
    task: Task, anchors: Array, others: Array, theta: Float[Array, "paths anchors C p"]
) -> Array:
    """Starts for `others`, from the anchors' solutions."""
    xp, (stencil, weights) = namespace(theta, task.l1, task.l2), _stencils(task, anchors, others)
    weights = (weights[..., None] * (stencil[..., None] == np.arange(anchors.shape[1]))).sum(-2)
    flat = xp.nan_to_num(theta).reshape(*theta.shape[:2], -1)
    return (weights.astype(theta.dtype) @ flat).reshape(*others.shape, *theta.shape[2:])


class Waves:
    """A host task's members in the order of solving. Anchors that cannot all run at once go strongest first,
    and each wave of them starts from the last. Paths that differ only in their weights, as folds do, follow
    the last of them."""

    def __init__(self, task: Task, width: int, threads: int = THREADS) -> None:
        self.task, (self.anchors, self.others) = task, waves(task)
        paths, count = self.anchors.shape
        has_own_starts = task.start is not None and len(task.start) > 1
        self.has_leader = paths > 1 and count >= 4 and not has_own_starts and self._differ_only_in_weights()
        paths = 1 if self.has_leader else paths
        self.count = 1 if has_own_starts else -(-count // max(width * threads // paths, 1))
        self.together = paths * -(-count // self.count)

    def _differ_only_in_weights(self) -> bool:
        """Or nearly: an estimator scales each fold's strengths by its size."""
        strengths = np.stack([self.task.l1, self.task.l2], -1)[self.anchors]
        return len(self.task.y) == 1 and bool(np.allclose(strengths, strengths[0], rtol=0.3, atol=0))

    def _anchor_waves(self) -> Iterator[tuple[Array, Array | None]]:
        """Each wave, with the member that each of it starts from."""
        last = None
        for wave in np.array_split(self.anchors, self.count, 1) if self.count > 1 else [self.anchors]:
            first = wave[-1:] if self.has_leader else wave
            yield first.T.ravel(), None if last is None else np.tile(last, wave.shape[1])
            if self.has_leader:
                yield wave[:-1].ravel(), np.tile(wave[-1], len(wave) - 1)
            last = first[:, -1]

    def with_starts(self, theta: Float[np.ndarray, "members C 1+d"]) -> Iterator[tuple[Array, Array]]:
        """Each wave and its starts. The caller writes each wave's solutions into `theta`."""
        task, anchors, others = self.task, self.anchors, self.others
        for index, source in self._anchor_waves():
            yield (
                index,
                starting_points(task, index, task.null_start()[0]) if source is None else theta[source],
            )
        if others.size:
            yield (
                others.ravel(),
                interpolated(task, anchors, others, theta[anchors]).reshape(-1, *theta.shape[1:]),
            )

    def __iter__(self) -> Iterator[tuple[Array, Array | None, Array | None]]:
        """Each wave, with the members whose solutions make each one's start, and their weights."""
        for index, source in self._anchor_waves():
            yield (
                (index, None, None) if source is None else (index, source[:, None], np.ones((len(index), 1)))
            )
        if self.others.size:
            stencil, weights = _stencils(self.task, self.anchors, self.others)
            sources = np.take_along_axis(self.anchors[:, None], stencil, -1)
            for part in np.array_split(
                np.arange(self.others.shape[1]), -(-self.others.shape[1] // _OTHERS_TOGETHER)
            ):
                index = self.others[:, part].ravel()
                yield (
                    index,
                    sources[:, part].reshape(len(index), -1),
                    weights[:, part].reshape(len(index), -1),
                )
