"""Whether the columns of a lasso's solution are far from collinear. If they are not, weight can move between
them at almost no curvature, and a first-order estimate of the gap misses what that would gain."""

import numpy as np
import scipy.linalg
import scipy.sparse
from jaxtyping import Bool, Float

from jaxlogreg._arrays import Array
from jaxlogreg._design import matrix
from jaxlogreg._task import Task

# A column hides a gap if the others leave a share of its variance between these. Exact repeats hide none.
_EXACT, _NEAR = 1e-20, 4e-4
# A Gram matrix resolves shares down to this.
_RESOLVED = 1e-13
# Beyond this, more steps cost less than the check.
_MOST_COLUMNS = 2048


@np.errstate(all="ignore")
def apartness(task: Task, at_stake: Bool[Array, "members C d"]) -> Float[Array, " members"]:
    """By what factor each member's verdict may understate its gap: none from 1 up, and unknown at 0."""
    if not at_stake.any():
        return np.ones(len(task.lane))
    if not task.has_plain_columns:
        return 1.0 - at_stake.any((1, 2))
    # A row's curvature is at most a quarter, and the penalty's is twice its strength.
    weight, ridge = task.weight.mean(0), 8 * task.l2.min() * task.l2_weight.min(0)
    is_flat = ridge <= (_NEAR * weight.max() * _squares(task.X) if ridge.any() else 0)
    columns = np.flatnonzero(at_stake.any((0, 1)) & is_flat)

    def of_each(sets: Bool[Array, "sets columns"]) -> Float[Array, " sets"]:
        union = np.flatnonzero(sets.any(0))
        if not 1 < len(union) <= _MOST_COLUMNS:
            return np.full(len(sets), float(len(union) <= 1))
        sketch = _sketch(matrix.take_columns(task.X, columns[union]), weight, task.model.fit_intercept)
        left = _shares_left(sketch, ridge[columns[union]])
        # Once columns span all the rows, each further one seems to repeat them exactly. Fewer tell more.
        is_full = len(sketch) - 1 <= len(left) < len(union)
        if is_full and len(sets) > 1:
            return np.concatenate([of_each(half) for half in np.array_split(sets, 2)])
        return np.full(len(sets), 0 if is_full else np.nan_to_num(left.min(initial=1)) / _NEAR)

    return of_each(np.concatenate(at_stake[..., columns])).reshape(len(at_stake), -1).min(1)


def _squares(X: matrix.Matrix) -> Float[Array, " d"]:
    return (
        np.bincount(X.indices, X.data**2, X.shape[1])
        if matrix.is_sparse(X)
        else np.einsum("ij,ij->j", X, X, dtype=float, casting="unsafe")
    )


def _shares_left(sketch: Float[Array, "k m"], ridge: Float[Array, " m"]) -> Float[Array, " rank"]:
    """What is left of each column's variance by those before it, with the exact repeats last and left out."""
    unit = np.sqrt(np.einsum("km,km->m", sketch, sketch) + ridge)
    sketch /= np.where(unit > 0, unit, 1)
    gram = scipy.linalg.blas.dsyrk(1, sketch.T)
    np.fill_diagonal(gram, unit > 0)
    if not np.isfinite(unit).all():
        return np.zeros(1)
    factor, order, rank, _ = scipy.linalg.lapack.dpstrf(gram, _RESOLVED, overwrite_a=True)
    # What the Gram matrix takes for repeats is measured on the columns themselves.
    mixtures = np.concatenate(
        [scipy.linalg.solve_triangular(factor[:rank, :rank], factor[:rank, rank:]), -np.eye(len(unit) - rank)]
    )
    unresolved = ((sketch @ mixtures[np.argsort(order)]) ** 2).sum(0)
    return np.append(factor.diagonal()[:rank] ** 2, unresolved[unresolved > _EXACT])


def _sketch(X: matrix.Matrix, weight: Float[Array, " n"], is_centred: bool) -> Float[Array, "k m"]:
    """Random sums of the weighted rows, which keep the angles between columns roughly as they are."""
    rows, rng = np.flatnonzero(weight), np.random.default_rng(0)
    sums = min(len(rows), 5 * X.shape[1] // 4 + 64)
    entries = rng.choice([-1, 1], len(rows)) * np.sqrt(weight[rows])
    mixing = scipy.sparse.csr_array((entries, (rng.permutation(len(rows)) % sums, rows)), (sums, len(weight)))
    sketch = (mixing @ X).toarray() if matrix.is_sparse(X) else mixing @ X
    sketch -= np.outer(mixing.sum(1), weight @ X * is_centred)
    return sketch
