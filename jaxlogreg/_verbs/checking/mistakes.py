"""The mistakes that have names, each as the words that follow "Your gradient"."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxlogreg._boundary.problem import Problem

SIGNED_LABELS = "uses -1/1 labels in a formula for 0/1 labels"
UNSIGNED_LABELS = "uses 0/1 labels in a formula for -1/1 labels"
NO_SAMPLE_WEIGHT, NO_CLASS_WEIGHT = "ignores sample_weight", "ignores class_weight"
NO_OFFSET = "ignores the offset"
NO_PENALTY_WEIGHT = "penalizes all columns alike, ignoring penalty_weight or standardize"
NO_VARIANCE = "leaves out the factor p(1 - p)"
NO_CROSS_BLOCKS = "leaves out the cross-class blocks"

_MOST_IN_FORM, _MOST_IN_SCALE = 2, 3


class Layout(NamedTuple):
    """A wrong order of the parameters, in the vector that is read, in the result, or in both."""

    name: str
    reads: bool
    writes: bool

    def order(self, d: int, outputs: int, m: int) -> np.ndarray:
        """The right place of each of the caller's entries."""
        if self.name == _INTERCEPT_FIRST:
            return np.roll(np.arange(m), outputs)
        block = d * outputs if self.name == _TRANSPOSED else m
        return np.r_[np.arange(block).reshape(-1, outputs).T.ravel(), block:m]


_TRANSPOSED = "has the softmax block transposed: (K, d) where ravel() has (d, K)"
_BY_CLASS = "has the softmax block transposed: (K, d + 1) where ravel() has (d + 1, K)"
_INTERCEPT_FIRST = "puts the intercept first, where ravel() puts it last"

Form = tuple[str | Layout, ...]


def forms(problem: Problem, function: str) -> Iterator[Form]:
    """The sets of mistakes that change what the objective's parts are, fewest first."""
    model, softmax = problem.model, problem.model.likelihood.outputs > 1
    is_plain = model.likelihood.row_loss is None
    names = [_TRANSPOSED] * softmax + [_INTERCEPT_FIRST, *[_BY_CLASS] * softmax] * model.fit_intercept
    modes = [(True, True), (False, True), (True, False)][: 1 if function == "loss" else 3]
    exclusive: list[list] = [
        [SIGNED_LABELS, UNSIGNED_LABELS] * (is_plain and not softmax),
        [NO_SAMPLE_WEIGHT] * bool(np.ptp(problem.weight)),
        [NO_CLASS_WEIGHT] * (problem.class_weight is not None),
        [NO_OFFSET] * (problem.offset is not None),
        [NO_PENALTY_WEIGHT] * bool(problem.standardize or (problem.penalty_weight != 1).any()),
        [NO_VARIANCE, *[NO_CROSS_BLOCKS] * softmax] * (is_plain and function == "hessian"),
        [Layout(name, *mode) for name in names for mode in modes],
    ]
    for count in range(_MOST_IN_FORM + 1):
        for groups in itertools.combinations(exclusive, count):
            yield from itertools.product(*groups)


@functools.lru_cache(8)
def scalings(total: float, n: int, outputs: int) -> list[tuple[tuple[str, ...], np.ndarray]]:
    """The sets of mistakes that only scale the parts, fewest first, with the factor of each part.

    The parts are the data, L2, L1, the caller's penalty, and L2 and L1 on the intercept.
    """
    summed, flipped = "takes a sum over the rows where the objective takes a mean", "has a flipped sign"
    intercept, everything = "penalizes the intercept", np.ones(6)

    def on(factor: float, *parts: int) -> np.ndarray:
        return np.where(np.isin(np.arange(6), parts), factor, 1.0)

    exclusive = [
        [(flipped, -everything), (f"{flipped} in the data term", on(-1, 0))],
        [
            (summed, on(total, 0)),
            (summed, total * everything),
            ("divides by the number of rows, not by the sum of the weights", on(total / n, 0)),
            ("divides by the number of classes as well as of rows", on(1 / outputs, 0)),
        ],
        [
            ("has half the L2 penalty, as in l2 * w for 2 * l2 * w", on(0.5, 1, 4)),
            ("has twice the L2 penalty", on(2, 1, 4)),
            ("is missing the penalty", on(0, 1, 2, 3, 4, 5)),
            ("is missing the L2 penalty", on(0, 1, 4)),
            ("is missing the L1 penalty", on(0, 2, 5)),
            ("is missing the term of penalty=", on(0, 3)),
        ],
        [
            ("divides the penalty by the number of rows", on(1 / n, 1, 2, 4, 5)),
            (f"{flipped} in the penalty", on(-1, 1, 2, 3, 4, 5)),
        ],
        [(intercept, everything), (intercept, on(0, 5)), (intercept, on(0, 4))],
    ]
    found = []
    for count in range(_MOST_IN_SCALE + 1):
        for groups in itertools.combinations(exclusive, count):
            for chosen in itertools.product(*groups):
                names = tuple(name for name, _ in chosen)
                base = everything if intercept in names else on(0, 4, 5)
                found.append((names, np.prod([base, *(factors for _, factors in chosen)], 0)))
    return found
