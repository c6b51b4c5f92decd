"""The cells of the broad benchmark: a seeded sample of shapes, penalties, verbs and interfaces."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bench import datasets
from bench.problem import Problem, largest_l1, stratified_folds

ROWS = (100, 1_000, 10_000, 100_000, 2_000_000)
COLUMNS = (2, 10, 30, 100, 1_000, 10_000, 100_000)
SPARSE_ROW_ENTRIES = 20
PATH_LENGTH = 20
# A cell's work is its entries of X, logits and coefficients, times this rough count of cold fits.
EFFORT = {"fit": 1, "sweep": 5, "cross_validate": 20}
MOST_WORK = 25_000_000
# Few cells with the most rows fit that limit, so these always have them.
TALLEST_CELLS = (18, 37)
PUBLIC = ("spambase", "adult", "pima", "german", "shuttle", "golub", "sms", "breast_cancer")
CALLS = [
    *product(["fit", "sweep", "cross_validate"], ["host", "host", "frame"]),
    *product(["fit", "sweep"], ["jit"]),
    *product(["fit", "cross_validate"], ["estimator"]),
]


class Generated(NamedTuple):
    rows: int
    columns: int
    is_sparse: bool
    classes: int
    rare: bool  # the last class has 1 row in 1,000
    ill_conditioned: bool

    def __str__(self) -> str:
        traits = {"sparse": self.is_sparse, f"{self.classes} classes": self.classes > 2}
        traits |= {"1 in 1,000": self.rare, "ill-conditioned": self.ill_conditioned}
        return ", ".join([f"{self.rows:,} x {self.columns:,}", *(name for name in traits if traits[name])])

    def work(self) -> int:
        entries = self.rows * (SPARSE_ROW_ENTRIES if self.is_sparse else self.columns)
        return (entries + self.rows + 5 * self.columns) * (self.classes - 1)

    def is_sensible(self) -> bool:
        enough_rows = self.rows >= (10_000 if self.rare else 10 * self.classes)
        return enough_rows and (self.columns >= 1_000 or not self.is_sparse)

    def design(self, rng: np.random.Generator) -> Any:
        n, d = self.rows, self.columns
        if self.is_sparse:
            # Word frequencies follow Zipf's law, which spreads the columns' scales.
            frequency = 1 / np.arange(1, d + 1) if self.ill_conditioned else np.ones(d)
            words = rng.choice(d, n * SPARSE_ROW_ENTRIES, p=frequency / frequency.sum()).astype(np.int32)
            rows = np.arange(n, dtype=np.int32).repeat(SPARSE_ROW_ENTRIES)
            return sparse.csr_array((np.ones(len(words)), (rows, words)), shape=(n, d))
        if self.ill_conditioned:
            return (datasets.correlated_normal(rng, n, d, 0.95) + 2) * 10 ** rng.uniform(-1.5, 1.5, d)
        return rng.standard_normal((n, d))

    def labels(self, rng: np.random.Generator, X: Any) -> np.ndarray:
        n, K = self.rows, self.classes
        informative = X[:, : 1_000 if self.is_sparse else 50]
        scale = (
            np.maximum(abs(informative).max(axis=0).toarray(), 1)
            if self.is_sparse
            else informative.std(axis=0)
        )
        logits = informative @ (rng.standard_normal((len(scale), K)) / scale[:, None])
        utility = 1.5 * datasets.standardized(logits) + rng.gumbel(size=(n, K))
        y = utility[:, : K - self.rare].argmax(axis=1)
        if self.rare:
            y[np.argsort(utility[:, -1])[-n // 1_000 :]] = K - 1
        common = np.arange(K - self.rare).repeat(5)
        y[: len(common)] = common  # every class reaches every fold
        return y


class Cell(NamedTuple):
    data: Generated | str  # or the name of a public data set
    penalty: str
    verb: str
    interface: str
    seed: int

    @property
    def well_conditioned(self) -> bool:
        return isinstance(self.data, Generated) and not self.data.ill_conditioned

    def problem(self) -> Problem:
        if isinstance(self.data, Generated):
            rng = np.random.default_rng(self.seed)
            X = self.data.design(rng)
            y = self.data.labels(rng, X)
        else:
            X, y = getattr(datasets, self.data)()[:2]
            if self.penalty != "L2" and not sparse.issparse(X):
                X = datasets.standardized(X)  # on raw scales, only the largest column or two would enter
        decay = np.geomspace(1, 1e-2, PATH_LENGTH) if self.verb != "fit" else np.array([0.03])
        l1 = 0 if self.penalty == "L2" else largest_l1(X, y) * decay
        l2 = {"L2": decay**2, "L1": 0, "elastic net": l1 / 2}[self.penalty]
        return Problem(X, y, l1, l2, stratified_folds(y) if self.verb == "cross_validate" else None)


def _data(rng: np.random.Generator, verb: str, interface: str) -> Generated | str:
    dense_only = interface == "frame"
    if rng.random() < 0.2:
        return str(rng.choice([name for name in PUBLIC if name != "sms" or not dense_only]))
    while True:
        is_sparse, rare, ill_conditioned = (rng.random(3) < [0 if dense_only else 0.4, 0.3, 0.5]).tolist()
        classes = int(rng.choice([2, 10, 100], p=[0.55, 0.25, 0.2]))
        shapes = [
            Generated(n, d, is_sparse, classes, rare, ill_conditioned) for n, d in product(ROWS, COLUMNS)
        ]
        shapes = [s for s in shapes if s.is_sensible() and s.work() * EFFORT[verb] <= MOST_WORK]
        if shapes:
            # Few large shapes fit the limit on work, so an even draw would seldom reach them.
            chance = np.array([shape.work() for shape in shapes]) ** 0.3
            return shapes[rng.choice(len(shapes), p=chance / chance.sum())]


def sample_cells(seed: int, count: int) -> list[Cell]:
    """A longer sample from the same seed starts with the shorter one."""
    rng = np.random.default_rng(seed)
    cells = []
    for number in range(count):
        penalty = ("L2", "L1", "L2", "elastic net")[number % 4]
        if number in TALLEST_CELLS:
            verb, interface = "fit", "host"
            data = Generated(ROWS[-1], 10, False, 2, *(rng.random(2) < 0.5).tolist())
        else:
            verb, interface = CALLS[rng.integers(len(CALLS))]
            data = _data(rng, verb, interface)
        cells.append(Cell(data, penalty, verb, interface, int(rng.integers(2**32))))
    return cells
