"""Reading `folds` into the rows that each fold trains on and holds out."""

import heapq
import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxlogreg._boundary.batch import Layout, lanes_of
from jaxlogreg._boundary.checks import as_array, as_count, as_floats, per_row, require
from jaxlogreg._boundary.labels import read_groups
from jaxlogreg._boundary.limits import check_size
from jaxlogreg._boundary.problem import Problem


class Folds(NamedTuple):
    # How often each fold trains on each row.
    train: Int[np.ndarray, "folds n"]
    # The rows that each holds out, in order.
    tests: list[np.ndarray]


def read_folds(problem: Problem, folds: Any, groups: Any, seed: Any) -> Folds:
    found = _read(problem, folds, groups, seed)
    _require_usable(problem, found)
    return found


def _read(problem: Problem, folds: Any, groups: Any, seed: Any) -> Folds:
    n = problem.X.shape[0]
    # With several targets, the first sets the strata.
    y, groups = problem.y.reshape(-1, n)[0], None if groups is None else read_groups(groups, n)
    if isinstance(folds, str | type | None):
        raise ValueError(f'folds is {folds!r}; pass a count, an array of fold numbers, a splitter or "loo".')
    if hasattr(folds, "split"):
        return from_splitter(folds, np.zeros((n, 1)), y.round().astype(int), groups=groups)
    if isinstance(folds, list | tuple) and all(isinstance(pair, tuple) and len(pair) == 2 for pair in folds):
        if groups is not None:
            raise ValueError("folds lists its own splits, which groups cannot change. Leave groups out.")
        return _from_splits(folds, n)
    if isinstance(folds, numbers.Real):
        count, rng = as_count("folds", folds, 2), np.random.default_rng(as_count("seed", seed, 0))
        units, noun = (n, "rows") if groups is None else (groups.max() + 1, "groups")
        if count > units:
            raise ValueError(f"folds is {count}, but there are only {units} {noun}. Ask for fewer folds.")
        # Rows with no weight come last, so that they leave the others' folds as they would be without them.
        strata = np.where(problem.weight.reshape(-1, n).any(0), y, np.inf)
        fold = _stratified(strata, count, rng) if groups is None else _grouped(strata, groups, count, rng)
        held_out = np.arange(count) if groups is None else np.unique(fold)
    else:
        fold = _fold_numbers(folds, n, groups)
        held_out = np.unique(fold[fold >= 0])
    _check_count(len(held_out), n)
    test = fold == held_out[:, None]
    return Folds(~test, [np.flatnonzero(rows) for rows in test])


def _stratified(strata: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    weighted = np.isfinite(strata)
    order = np.concatenate([rng.permutation(np.flatnonzero(weighted)), np.flatnonzero(~weighted)])
    fold = np.empty(len(strata), int)
    fold[order[np.argsort(strata[order], kind="stable")]] = np.arange(len(strata)) % count
    return fold


def _grouped(strata: np.ndarray, groups: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Class by class, rarest first, each group goes to the fold that has the fewest rows of that class."""
    _, classes, sizes = np.unique(strata.round(), return_inverse=True, return_counts=True)
    rows, fold = np.bincount(groups), np.full(groups.max() + 1, -1)
    shuffled = rng.permutation(len(rows))
    for rarest in np.argsort(sizes, kind="stable"):
        held, placed = np.bincount(groups, classes == rarest), fold >= 0
        loads = (np.bincount(fold[placed], amount[placed], count).tolist() for amount in (held, rows))
        heap = sorted(zip(*loads, range(count), strict=True))
        waiting = shuffled[(held[shuffled] > 0) & ~placed[shuffled]]
        # Only the order of magnitude sorts the groups, which leaves the seed something to shuffle.
        for group in waiting[np.argsort(-np.log2(held[waiting]).astype(int), kind="stable")]:
            of_class, total, fold[group] = heap[0]
            heapq.heapreplace(heap, (of_class + held[group], total + rows[group], int(fold[group])))
    return fold[groups]


def _fold_numbers(folds: Any, n: int, groups: np.ndarray | None) -> np.ndarray:
    given = per_row("folds", as_array("folds", folds), n)
    if given.ndim != 1:
        raise ValueError(f"folds has shape {given.shape}; give one fold number for each row.")
    fold = given - 1 if given.dtype == bool else as_floats("folds", given)
    require(
        "folds", given, (fold >= -1) & (fold == fold.round()), "a fold number is a whole number from -1 up"
    )
    if fold.max() < 0:
        raise ValueError("folds holds no row out. Mark some rows True, or give them a fold number from 0 up.")
    if groups is not None:
        of_group = np.zeros(groups.max() + 1)
        of_group[groups] = fold
        require("folds", given, of_group[groups] == fold, "another row of its group is in a different fold")
    return fold


def _check_count(folds: int, n: int) -> None:
    check_size("The folds' weights", (folds, n), 'Use fewer folds, or cross_validate with folds="loo".')


def from_splitter(splitter: Any, X: Any, y: np.ndarray, **metadata: Any) -> Folds:
    if hasattr(splitter, "get_n_splits"):
        _check_count(splitter.get_n_splits(X, y, metadata.get("groups")), len(y))
    return _from_splits(splitter.split(X, y, **metadata), len(y))


def _from_splits(splits: Iterable[tuple], n: int) -> Folds:
    """From each split's training rows and test rows, as any NumPy index."""
    rows, splits = np.arange(n), list(splits)
    if not splits:
        raise ValueError("The folds make no splits. Pass a count, such as 5.")
    train = np.stack([np.bincount(rows[train], minlength=n) for train, _ in splits])
    return Folds(train, [np.sort(rows[test]) for _, test in splits])


def _require_usable(problem: Problem, folds: Folds) -> None:
    y, weight, _ = lanes_of(problem, Layout(problem.lane_shape))
    for number, test in enumerate(folds.tests):
        if not weight[:, test].any(1).all():
            raise ValueError(
                f"Fold {number} holds out no row with a positive weight. Use fewer or other folds."
            )
    class_totals, lanes = (
        problem.model.likelihood.class_totals,
        zip(*np.broadcast_arrays(y, weight), strict=True),
    )
    present = np.array([class_totals(y[None], weight * folds.train) for y, weight in lanes]) > 0
    for fold in np.flatnonzero(~present.any(2).all(0)):
        raise ValueError(f"Fold {fold} leaves none of the {y.shape[1]} rows to train on. Hold out fewer.")
    # Among several targets, only the one that lacks a class fails.
    if problem.model.fit_intercept and not present.any(0).all():
        fold, absent = np.argwhere(~present.any(0))[0]
        raise ValueError(
            f"Fold {fold} has no row of class {problem.schema.labels.values[absent]!r} to train on. "
            "Use stratified folds (folds=5), with at least two rows of each class, or merge rare classes."
        )
