"""`cross_validate`: choosing among strengths by their held-out scores."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, Unpack

import jax
import numpy as np

from jaxlogreg._blas import quiet_blas_for
from jaxlogreg._boundary.checks import refuse_traced
from jaxlogreg._boundary.columns import require_aligned
from jaxlogreg._boundary.errors import SeparationError
from jaxlogreg._boundary.problem import Problem, read_problem
from jaxlogreg._boundary.report import describe_failures, warn_of_failures
from jaxlogreg._boundary.settings import Keywords, read_solving, refuse_unknown
from jaxlogreg._results.cross_validation import CrossValidation
from jaxlogreg._results.fit import join_fits
from jaxlogreg._results.scores import loss_sign
from jaxlogreg._task import Status
from jaxlogreg._verbs.folds import read_folds
from jaxlogreg._verbs.grids import Grid, read_grid
from jaxlogreg._verbs.held_out import HeldOut, validate_folds
from jaxlogreg._verbs.leave_one_out import validate_rows

# An automatic grid grows by this many values at a time, at most this many times.
_EXTENSION, _MOST_EXTENSIONS = 20, 4


def cross_validate(
    X: Any,
    y: Any = None,
    *,
    l2: Any = None,
    l1: Any = None,
    folds: Any = 5,
    groups: Any = None,
    scoring: Any = "log_loss",
    seed: int = 0,
    **keywords: Unpack[Keywords],
) -> CrossValidation:
    """Score a batch of strengths on held-out rows, and fit each on all rows.

    Standardizing and class balancing see only a fold's training rows. Scores use `sample_weight`, never
    `class_weight`.

    Parameters
    ----------
    l2, l1 : arrays, or "auto"
        As for `sweep`. Given one, the other is 0; given neither, `l2="auto"`. An automatic grid is
        extended while its best value lies at its edge.
    folds : int, array of shape (n,), splitter or "loo"
        A count of stratified, shuffled folds; fold numbers, where -1 is never held out; booleans for one
        split, where True is held out; a scikit-learn splitter, or the `(train, test)` pairs that it makes;
        or leave-one-out, by a Newton step or a refit for each row.
    groups : array of shape (n,), optional
        Rows with one label stay in one fold.
    scoring : "log_loss", "brier", "accuracy", "auc" or function (y, proba, weight) -> float
        For a function, lower is better, and `y` holds the numbers of the columns of `proba`.
    seed : int
    **keywords
        As for `fit`, but for `firth` and `history`.
    """
    refuse_unknown("cross_validate", keywords, Keywords.__annotations__.keys() - {"history"})
    folds = list(folds) if isinstance(folds, Iterator) else folds
    refuse_traced("cross_validate", X, y, l1, l2, folds, groups, keywords)
    require_aligned(X=X, y=y, folds=folds, groups=groups)
    sign, problem = loss_sign(scoring), read_problem(X, y, keywords)
    solving = read_solving(problem, {**keywords, "seed": seed})
    with quiet_blas_for(problem.X):
        method = _method_for(problem, folds, groups, seed)
        grid = read_grid(problem, l1, "auto" if l1 is None and l2 is None else l2)
        held_out = _extended(
            lambda grid: method(grid.problem, grid.l1, grid.l2, solving, scoring), grid, sign
        )
        best, one_se = _choices(held_out, grid, sign)
        if problem.host:
            warn_of_failures(held_out.status)
        return _result(held_out, best, one_se, scoring, problem.host)


def _result(
    held_out: HeldOut, best: np.ndarray, one_se: np.ndarray, scoring: Any, host: bool
) -> CrossValidation:
    path, places = held_out.path, {"best": best, "one_se": one_se}
    proba = np.array([held_out.proba(np.unravel_index(member, path.shape)) for member in best.flat])
    proba = proba.reshape(best.shape + proba.shape[1:])
    arrays = {
        "scores": held_out.scores,
        "mean_score": held_out.mean,
        "stderr": held_out.stderr,
        "proba": proba,
    }
    arrays = arrays if host else jax.device_put(arrays)
    fits = {name: path._take(at) for name, at in places.items()}
    return CrossValidation(path=path, scoring=scoring, _places=places, **arrays, **fits)


def _method_for(problem: Problem, folds: Any, groups: Any, seed: Any) -> Callable[..., HeldOut]:
    if not isinstance(folds, str) or folds != "loo":
        return functools.partial(validate_folds, folds=read_folds(problem, folds, groups, seed))
    if groups is not None:
        raise ValueError('folds="loo" leaves out single rows, not groups. Pass a count, as in folds=5.')
    return validate_rows


def _target_axes(grid: Grid, shape: tuple[int, ...]) -> list[int]:
    """The axes of the batch that `y` and `sample_weight` make.

    One of size 1 is only room for the strengths, unless it is their first or the strengths do not reach it.
    """
    lanes, reach = grid.problem.lane_shape, max(grid.l1.ndim, grid.l2.ndim, 1)
    return [
        axis
        for axis in range(-len(lanes), 0)
        if lanes[axis] == shape[axis] and (shape[axis] > 1 or axis == -len(lanes) or axis < -reach)
    ]


def _choices(held_out: HeldOut, grid: Grid, sign: int) -> tuple[np.ndarray, np.ndarray]:
    """For each target, the flat index of its best member and of its one-standard-error member."""
    path, targets = held_out.path, _target_axes(grid, held_out.path.shape)
    others = [axis for axis in range(-len(path.shape), 0) if axis not in targets]
    members = np.arange(np.size(path.status)).reshape(path.shape).transpose(*targets, *others)
    shape = members.shape[: len(targets)]
    members = members.reshape(math.prod(shape), -1)
    each, l1, l2 = np.arange(len(members)), np.asarray(path.l1), np.asarray(path.l2)
    # Strongest first, so that it wins ties.
    members = members[each[:, None], np.lexsort((-l2.take(members), -l1.take(members)))]
    usable = (held_out.status[-1] == Status.CONVERGED.value) & ~np.isnan(held_out.mean)
    loss = np.where(usable, sign * held_out.mean, np.inf).take(members)
    if (loss == np.inf).all():
        _raise_for_failures(held_out.status)
    best = members[each, loss.argmin(1)]
    limit = loss.min(1) + np.fmax(np.take(held_out.stderr, best), 0)
    return best.reshape(shape), members[each, (loss <= limit[:, None]).argmax(1)].reshape(shape)


def _raise_for_failures(status: np.ndarray) -> None:
    if not status.any():
        raise ValueError("scoring gave no finite score for any strength, so none can be chosen.")
    error = SeparationError if (status == Status.SEPARATED).any() else ValueError
    raise error(f"No strength has a converged fit in every fold. {describe_failures(status)}")


def _extended(validate: Callable[[Grid], HeldOut], grid: Grid, sign: int) -> HeldOut:
    """Validate a grid, and carry an automatic one on past an edge at which some target's best value lies."""
    held_out = validate(grid)
    if grid.automatic is None:
        return held_out
    values = np.asarray(getattr(grid, grid.automatic))
    steps = (values[1] / values[0]) ** np.arange(1, _EXTENSION + 1)
    for _ in range(_MOST_EXTENSIONS):
        place = _choices(held_out, grid, sign)[0] % len(values)
        if (place == len(values) - 1).any() and _still_improves(held_out, sign, -1, -2):
            more = values[-1] * steps
            weaker = validate(grid._replace(**{grid.automatic: more}))
            values, held_out = np.append(values, more), _joined(held_out, weaker)
        elif (place == 0).any() and grid.automatic == "l2" and _still_improves(held_out, sign, 0, 1):
            more = values[0] / steps[::-1]
            values, held_out = np.append(more, values), _joined(validate(grid._replace(l2=more)), held_out)
        else:
            break
    return held_out


def _still_improves(held_out: HeldOut, sign: int, edge: int, neighbour: int) -> bool:
    """Whether the value at an edge beats its neighbour, rather than winning a tie or by rounding."""
    first, second = held_out.mean[..., edge], held_out.mean[..., neighbour]
    return bool((sign * (second - first) > 1e-7 * abs(first)).any())


def _joined(left: HeldOut, right: HeldOut) -> HeldOut:
    length = left.path.shape[-1]

    def proba(member: tuple[int, ...]) -> np.ndarray:
        return left.proba(member) if member[-1] < length else right.proba((*member[:-1], member[-1] - length))

    arrays = {
        name: np.concatenate([getattr(left, name), getattr(right, name)], -1)
        for name in ("scores", "mean", "stderr", "status")
    }
    return HeldOut(join_fits([left.path, right.path], len(left.path.shape) - 1), proba=proba, **arrays)
