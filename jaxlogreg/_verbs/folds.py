"""Reading `folds` into the rows that each fold trains on and holds out."""

import heapq
import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jaxlogreg._boundary.checks import as_array, as_count, as_floats, per_row, require
from jaxlogreg._boundary.labels import read_groups
from jaxlogreg._boundary.limits import check_size
from jaxlogreg._boundary.problem import Problem


class Folds(NamedTuple):
    # How often each fold trains on each row.
    train: Int[np.ndarray, "folds n"]
    test: Bool[np.ndarray, "folds n"]


def read_folds(problem: Problem, folds: Any, groups: Any, seed: Any) -> Folds:
    n = problem.X.shape[0]
    # With several targets, the first sets the strata.
    y, groups = problem.y.reshape(-1, n)[0], None if groups is None else read_groups(groups, n)
    if isinstance(folds, str | type | None):
        raise ValueError(f'folds is {folds!r}; pass a count, an array of fold numbers, a splitter or "loo".')
    if hasattr(folds, "split"):
        return _from_pairs(folds.split(np.zeros((n, 1)), y.round().astype(int), groups), n)
    if isinstance(folds, list | tuple) and all(isinstance(pair, tuple) and len(pair) == 2 for pair in folds):
        if groups is not None:
            raise ValueError("folds lists its own splits, which groups cannot change. Leave groups out.")
        return _from_pairs(folds, n)
    if isinstance(folds, numbers.Real):
        count, rng = as_count("folds", folds, 2), np.random.default_rng(as_count("seed", seed, 0))
        units, noun = (n, "rows") if groups is None else (groups.max() + 1, "groups")
        if count > units:
            raise ValueError(f"folds is {count}, but there are only {units} {noun}. Ask for fewer folds.")
        # Rows with no weight come last, so that they leave the others' folds as they would be without them.
        strata = np.where(problem.weight.reshape(-1, n).any(0), y, np.inf)
        fold = _stratified(strata, count, rng) if groups is None else _grouped(strata, groups, count, rng)
    else:
        fold = _fold_numbers(folds, n, groups)
    held_out = np.unique(fold[fold >= 0])
    check_size("The folds' weights", (len(held_out), n), 'Use fewer folds, or folds="loo".')
    test = fold == held_out[:, None]
    return Folds(~test, test)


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
    require("folds", given, (fold >= -1) & (fold % 1 == 0), "a fold number is a whole number from -1 up")
    if fold.max() < 0:
        raise ValueError("folds holds no row out. Mark some rows True, or give them a fold number from 0 up.")
    if groups is not None:
        of_group = np.zeros(groups.max() + 1)
        of_group[groups] = fold
        require("folds", given, of_group[groups] == fold, "another row of its group is in a different fold")
    return fold


def _from_pairs(pairs: Iterable[tuple], n: int) -> Folds:
    """From the training rows and the test rows of each split."""
    splits = [[np.bincount(np.arange(n)[rows], minlength=n) for rows in pair] for pair in pairs]
    if not splits:
        raise ValueError("folds makes no splits. Pass a count, as in folds=5.")
    train, test = np.stack(splits, 1)
    return Folds(train, test > 0)
