"""Columns that nearly repeat each other. Weight can move between them at almost no curvature, so a
first-order estimate of the gap misses what that would gain. Newton steps on those columns alone find it."""

import functools

import numpy as np
from jaxtyping import Float, Int
lazy from scipy.sparse import coo_array, csgraph
lazy from scipy.spatial import KDTree

from jaxlogreg._arrays import Array
from jaxlogreg._design import matrix
from jaxlogreg._design.statistics import column_reach
from jaxlogreg._objective import logits_at
from jaxlogreg._solvers.collinearity import Columns
from jaxlogreg._solvers.host import Driver
from jaxlogreg._solvers.progress import Progress
from jaxlogreg._task import Settings, Solution, Status, Task

# Twins differ by a share of their spread between these. Exact repeats hide nothing.
_EXACT, _NEAR = 1e-11, 2e-2
# A penalty under this share of a column's spread, or of its square, leaves such moves nearly free.
_FAINT = 1e-5
_SKETCH_ROWS, _NEIGHBOURS = 8, 3
_BLOCK_PARAMETERS = 250
_MOST_ROUNDS = 30


class TwinsDriver(Driver):
    """A driver that gives each first-order verdict a second look."""

    @functools.cached_property
    def _blocks(self) -> list[Array]:
        is_plain = matrix.is_in_memory(self.task.X) and self.task.model.penalty is None
        return blocks_of_twins(self.task) if is_plain else []

    def complete(self) -> Solution:
        solution = super().complete()
        doubted = np.flatnonzero(self.estimated & (not self.rough))
        for _ in range(_MOST_ROUNDS):
            doubted = doubted[np.fromiter(map(self._improves, doubted.tolist()), bool)]
            if not len(doubted):
                break
            self.carry_on(doubted)
            doubted = doubted[solution.status[doubted] == Status.CONVERGED]
        solution.status[doubted], self.estimated[:] = Status.STALLED, False
        return solution

    def _improves(self, index: int) -> bool:
        """Minimize over each block in turn, with the other columns as an offset. Twins that are too close
        even for a Hessian stall the member, which has it solved again on orthogonal columns."""
        theta, only, improves = self.solution.theta[index].copy(), np.arange(1), False
        # Columns that the L1 penalty holds at zero have no weight to move.
        for columns in (columns for columns in self._blocks if theta[:, 1 + columns].any()):
            task = self.task.lane_alone(np.array([index])).replace(start=None, path_length=1)
            places, rest = np.append(0, 1 + columns), theta.copy()
            rest[:, places] = 0
            block = task.on_columns(columns).replace(offset=logits_at(task, rest[None])[0])
            tol = self.tol / (8 * len(self._blocks))
            newton = Driver(block, tol, Settings("newton"), Progress(1, False), False, 1)
            newton.begin(only, theta[None][..., places])
            found = newton.complete()
            if np.any(found.singular) and not Columns(block, 0, found.theta[0]).only_repeats():
                self.solution.status[index] = Status.STALLED
                return False
            if found.steps[0]:
                theta[:, places], improves = found.theta[0], True
        self.solution.theta[index] = theta
        return improves


@np.errstate(all="ignore")
def blocks_of_twins(task: Task) -> list[Int[Array, " columns"]]:
    """The columns that have a twin, in blocks that keep twins together."""
    weakest = np.argmin(task.l1 + task.l2, keepdims=True)
    ridge, lasso = task.l2.min() * task.l2_weight.min(0), task.lasso(weakest)[0]
    if ridge.all() and (ridge > _FAINT * _square_bound(task.X)).all():
        return []
    sketch = _sketch(task)
    spread = np.linalg.norm(sketch, axis=1)
    is_flat = (spread > 0) & np.isfinite(spread) & (ridge <= _FAINT * spread**2)
    # Under L1 only a move that leaves the penalty as it is can hide, so the twins' sizes must agree too.
    held = is_flat & (task.l1_weight[0] > 0) & task.model.has_lasso
    free = is_flat & (lasso <= _FAINT * spread)
    most = max(_BLOCK_PARAMETERS // task.model.likelihood.outputs, 2)
    # A few free columns make one family, however they are related.
    few = np.flatnonzero(free & (free.sum() <= most))
    pairs = [np.column_stack([few[:-1], few[1:]])]
    for chosen, unit in [(held, task.l1_weight[0]), (free, spread)]:
        if len(columns := np.flatnonzero(chosen)):
            pairs.append(columns[_near_pairs(sketch[columns] / unit[columns, None])])
    return _in_blocks(np.concatenate(pairs), most)


def _in_blocks(pairs: Int[Array, "pairs 2"], most: int) -> list[Int[Array, " columns"]]:
    """Blocks of about `most` columns. Only a family of several times that is split."""
    if not len(pairs):
        return []
    twins, ends = np.unique(pairs, return_inverse=True)
    links = coo_array((np.ones(len(pairs)), tuple(ends.T)), (len(twins), len(twins)))
    block = csgraph.connected_components(links, directed=False)[1] % -(-len(twins) // most)
    blocks = [twins[block == number] for number in np.unique(block)]
    return [part for whole in blocks for part in np.array_split(whole, -(-len(whole) // (4 * most)))]


def _square_bound(X: matrix.Matrix) -> Array:
    """No column's mean square is larger. This costs far less than a sketch."""
    if not matrix.is_sparse(X):
        return column_reach(X, np.zeros(X.shape[1])) ** 2
    return min(abs(X.data).max(initial=0) ** 2, np.einsum("i,i", X.data, X.data) / X.shape[0])


def _sketch(task: Task) -> Float[Array, "d k"]:
    """A few random sums of each column, which keep the distances between columns roughly as they are."""
    weight = task.weight.mean(0)
    rows = (np.random.default_rng(0).random((_SKETCH_ROWS, len(weight))) - 0.5) * np.sqrt(weight)
    rows -= task.model.fit_intercept * rows.sum(1, keepdims=True) * weight
    return matrix.transposed_product(task.X, rows).T * np.sqrt(12 / _SKETCH_ROWS)


def _near_pairs(points: Float[Array, "m k"]) -> Int[Array, "pairs 2"]:
    """Links between points that nearly equal each other, or each other's negatives: a few for each point."""
    size = np.linalg.norm(points, axis=1, keepdims=True)
    keys = np.hstack([points * np.sign(points[:, :1]) / size, np.log(size)])
    marks = (keys @ np.sin(np.arange(1, keys.shape[1] + 1) ** 2) / _EXACT).round()
    _, distinct, same = np.unique(marks, return_index=True, return_inverse=True)
    tree = KDTree(keys[distinct], balanced_tree=False)
    distance, nearest = tree.query(tree.data, range(2, 2 + _NEIGHBOURS), distance_upper_bound=_NEAR)
    point, rank = np.nonzero(((distance > _EXACT) & (distance < _NEAR))[same])
    return np.column_stack([point, distinct[nearest[same[point], rank]]])
