"""Seeded problems that mix everything that goes wrong: scales, offsets, collinearity, near-separation, rare
indicators and classes, weights and strengths."""

from typing import NamedTuple

import numpy as np
from scipy import special


class Kind(NamedTuple):
    """What a problem may not choose. Each range lies within one padded shape, so that little compiles."""

    rows: tuple[int, int] = (12, 64)
    columns: tuple[int, int] = (4, 7)
    classes: int = 2
    # "none", "l2" or "l1"; with "+free", some columns have a penalty weight of 0.
    penalty: str = "none"
    fit_intercept: bool = True
    offset: bool = False
    # The share of entries that are not zero.
    density: float = 1
    # The most digits that a column's offset and its likeness to another column may cost, together.
    digits: float = 10


class Case(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    keywords: dict
    # Well-conditioned columns that span what those of X do. Separation is judged on these.
    latent: np.ndarray
    traits: tuple[str, ...]


class _Dice:
    """A generator that remembers which traits it granted."""

    def __init__(self, seed: int) -> None:
        self.rng, self.traits = np.random.default_rng(seed), []

    def has(self, trait: str, chance: float) -> bool:
        granted = self.rng.random() < chance
        self.traits += [trait] * granted
        return granted

    def power(self, low: float, high: float, size: int | None = None) -> np.ndarray:
        return 10 ** self.rng.uniform(low, high, size)


def make_case(kind: Kind, seed: int) -> Case:
    dice = _Dice(seed)
    n, d = (int(dice.rng.integers(low, high + 1)) for low, high in (kind.rows, kind.columns))
    latent = _latent(dice, kind, n, d)
    y = _labels(dice, kind, latent)
    X = _disguised(dice, kind, latent)
    keywords = {"classes": np.arange(kind.classes), "fit_intercept": kind.fit_intercept}
    keywords |= {"sample_weight": _weights(dice, n), **_strengths(dice, kind, d)}
    if kind.offset:
        shape = (n, kind.classes) if kind.classes > 2 else n
        keywords["offset"] = dice.power(-1, 1) * dice.rng.normal(size=shape) + dice.rng.choice([0, 10, -30])
    return Case(X, y, keywords, latent, tuple(dice.traits))


def _latent(dice: _Dice, kind: Kind, n: int, d: int) -> np.ndarray:
    rng = dice.rng
    latent = rng.normal(size=(n, d))
    if dice.has("lattice", 0.2):
        latent = latent.round()
    if dice.has("outliers", 0.15):
        latent[rng.integers(n, size=2), rng.integers(d, size=2)] *= dice.power(1, 0.6 * kind.digits, 2)
    latent *= rng.random((n, d)) < kind.density
    if dice.has("rare indicator", 0.25):
        latent[:, 2] = rng.permutation(n) < rng.integers(1, 4 * kind.classes)
    if dice.has("dummy trap", 0.1):
        latent[:, -2] = rng.random(n) < 0.5
        latent[:, -1] = 1 - latent[:, -2]
    elif dice.has("repeated column", 0.1):
        latent[:, -1] = latent[:, -2]
    elif dice.has("constant column", 0.1):
        latent[:, -1] = rng.integers(2)
    return latent


def _labels(dice: _Dice, kind: Kind, latent: np.ndarray) -> np.ndarray:
    """Labels from a model. Near-separation also changes one row of `latent`."""
    rng, (n, d) = dice.rng, latent.shape
    scores = latent @ rng.normal(size=(d, kind.classes)) / np.sqrt(d * kind.density)
    if dice.has("near-separation", 0.15):
        # A row of the first class, a little inside a small cloud of rows of the last.
        y, cloud = scores.argmax(1), min(2 * d, n - 2)
        jitter = rng.normal(size=(cloud, d)) * dice.power(-3, -1) * (latent[0] != latent[0].round())
        latent[1 : cloud + 1] = latent[0] + jitter - jitter.mean(0) * rng.integers(2)
        y[1 : cloud + 1] = (y[0] + 1) % kind.classes
    else:
        scores *= dice.power(-1, 0.7)
        y = (scores + rng.gumbel(size=scores.shape)).argmax(1)
    if dice.has("rare class", 0.1):
        y[np.flatnonzero(y == 0)[rng.integers(1, 2 * d) :]] = 1
    if dice.has("ties", 0.05):
        latent[:, :2] = latent[:, :2].round()
        side = latent[:, 0] + latent[:, 1]
        y = np.where(side == 0, y, (side > 0) * (kind.classes - 1))
    if kind.classes == 2 and dice.has("proportions", 0.1):
        return np.where(rng.random(n) < dice.power(-1.5, 0), special.expit(rng.normal(size=n)), y)
    return y


def _disguised(dice: _Dice, kind: Kind, latent: np.ndarray) -> np.ndarray:
    X, d, digits = latent.copy(), latent.shape[1], kind.digits
    if dice.has("near-collinear", 0.3):
        lost = dice.rng.uniform(0.2, 1) * digits
        X[:, 1], digits = X[:, 0] + 10**-lost * X[:, 1], digits - lost
    if kind.fit_intercept and kind.density == 1 and dice.has("offsets", 0.4):
        X += dice.power(0, digits, d) * dice.rng.integers(-1, 2, d)
    return X * dice.power(-8, 8, d) if dice.has("scales", 0.5) else X


def _weights(dice: _Dice, n: int) -> np.ndarray:
    weight = np.ones(n)
    if dice.has("wild weights", 0.25):
        weight = dice.power(*np.sort(dice.rng.uniform(-12, 12, 2)), n)
    elif dice.has("extreme weights", 0.1):
        weight = dice.rng.choice([1e-12, 1, 1e12], n, p=dice.rng.dirichlet([1, 1, 1]))
    if dice.has("zero weights", 0.15):
        weight[1:] *= dice.rng.random(n - 1) < 0.7
    return weight


def _strengths(dice: _Dice, kind: Kind, d: int) -> dict:
    keywords = {"l1": 0.0, "l2": 0.0, "penalty_weight": np.ones(d)}
    if kind.penalty != "none":
        keywords[kind.penalty[:2]] = (
            dice.power(-12, 6) if dice.has("any strength", 0.5) else dice.power(-5, -1)
        )
    if kind.penalty.startswith("l1") and dice.has("elastic net", 0.3):
        keywords["l2"] = dice.power(-12, 1)
    if kind.penalty.endswith("+free"):
        # The two columns that may be nearly collinear go together, or `latent` would not stand for X.
        keywords["penalty_weight"][[[2], [0, 1], [0, 1, 2], [d - 2, d - 1]][dice.rng.integers(4)]] = 0
    return keywords
