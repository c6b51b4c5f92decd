"""The named workloads, their targets, and the settings under which each peer is fastest on them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bench import datasets, peers
from bench.problem import Problem, largest_l1, stratified_folds
from bench.race import CORES, Entry, ladder


class Workload(NamedTuple):
    problem: Callable[[], Problem]
    target: float  # the ratio over the fastest peer
    fastest: list[Entry]  # the peers that win or come close, from the loosest tolerance that is accurate


def _l1_path(X: Any, y: np.ndarray, count: int, smallest: float) -> Problem:
    return Problem(X, y, l1=largest_l1(X, y) * np.geomspace(1, smallest, count))


def _standardized(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return datasets.standardized(X), y


def _adult_cv() -> Problem:
    X, y = _standardized(*datasets.adult())
    return Problem(X, y, l2=np.geomspace(1, 1e-5, 100), folds=stratified_folds(y))


def _scikit_learn(solver: str, tol: float, dtype: str = "float32", threads: int = CORES) -> Entry:
    return ladder(peers.scikit_learn, [tol, tol / 3, tol / 10], solver=solver, dtype=dtype, threads=threads)


def _adelie(tol: float, irls_tol: float = 1e-7, dtype: str = "float32", n_threads: int = CORES) -> Entry:
    return ladder(
        peers.adelie, [tol, tol / 10, tol / 100], irls_tol=irls_tol, dtype=dtype, n_threads=n_threads
    )


def _glmnet(tol: float) -> Entry:
    return ladder(peers.glmnet, [tol, tol / 10, tol / 100])


WORKLOADS = {
    "tall-l2": Workload(
        lambda: Problem(*datasets.tall(), l2=np.geomspace(10, 1e-5, 100)), 15, [_adelie(1e-7)]
    ),
    "tall-l1": Workload(
        lambda: _l1_path(*datasets.tall(), 100, 1e-3),
        6,
        [_adelie(1e-7), _scikit_learn("newton-cd-gram", 1e-4)],
    ),
    "adult-cv": Workload(_adult_cv, 10, [_adelie(1e-8), _scikit_learn("newton-cholesky", 1e-4)]),
    "tall-fit": Workload(
        lambda: Problem(*datasets.tall(), l2=1e-5), 3, [_scikit_learn("newton-cholesky", 1e-3)]
    ),
    "adult-fit": Workload(
        lambda: Problem(*datasets.adult(), l2=1e-5), 2, [_scikit_learn("newton-cholesky", 1e-1, "float64")]
    ),
    "small-fit": Workload(
        lambda: Problem(*_standardized(*datasets.breast_cancer()), l2=1e-3),
        2,
        [_scikit_learn("newton-cholesky", 1e-3, threads=1)],
    ),
    "bootstrap": Workload(
        lambda: Problem(*_standardized(*datasets.breast_cancer()), l2=1e-3, replicates=1000),
        10,
        [_scikit_learn("newton-cholesky", 1e-5, threads=1)],
    ),
    "mnist": Workload(lambda: Problem(*datasets.mnist(), l2=1e-4), 5, [_scikit_learn("newton-cg", 3e-5)]),
    "news-l2": Workload(
        lambda: Problem(*datasets.newsgroups(), l2=np.geomspace(1e-2, 1e-6, 30)), 3, [_glmnet(1e-8)]
    ),
    "news-l1": Workload(
        lambda: _l1_path(*datasets.newsgroups(), 30, 1e-2), 2, [_adelie(1e-4, irls_tol=1e-6), _glmnet(3e-7)]
    ),
    "golub-l2": Workload(
        lambda: Problem(*_standardized(*datasets.golub()), l2=np.geomspace(100, 1e-2, 100)),
        30,
        [_scikit_learn("newton-cg", 1e-6), _adelie(1e-12, dtype="float64", n_threads=1)],
    ),
    "golub-l1": Workload(
        lambda: _l1_path(*_standardized(*datasets.golub()), 100, 1e-2),
        4,
        [_adelie(1e-9, n_threads=1), _glmnet(1e-8)],
    ),
}
