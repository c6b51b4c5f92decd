"""One model on one float64 working copy, and the quadratic that fits its objective at the minimum."""

import math
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxlogreg._arrays import Array
from jaxlogreg._design.basis import Basis
from jaxlogreg._inference.adjusted import Adjusted
from jaxlogreg._inference.derivatives import derivatives
from jaxlogreg._model.likelihood import Likelihood
from jaxlogreg._objective import Members, basis_for, members_of, objective_of
from jaxlogreg._task import Task

# An eigenvalue of a Hessian with a unit diagonal is rounding error below this many times eps of the largest.
ROUNDING = 32
_MOST_SHARPENINGS = 6
# A Newton step is negligible below this length, in standard errors.
_NEGLIGIBLE = 1e-8


class DependentTerms(Exception):
    """The data say nothing about some combination of `terms`, in which 0 is the intercept."""

    def __init__(self, terms: Array) -> None:
        self.terms = terms


def class_directions(likelihood: Likelihood) -> Float[np.ndarray, "K-1 C"]:
    """For each class but the first, the centred change of the logits that raises its log-odds by 1."""
    return likelihood.logits_of(np.eye(likelihood.classes)[1:])


class Quadratic(NamedTuple):
    """In the solvers' coordinates. The objective is a mean over rows, and `root` is for their sum."""

    theta: Float[Array, "C p"]
    value: float
    hessian: Float[Array, "C p C p"]
    # Standard normal multiples of these add up to a draw with the inverse Hessian as its covariance.
    root: Float[Array, "m C p"]
    # Of the sum's Hessian, along orthonormal directions.
    log_det: float


class Study(NamedTuple):
    """Every array is NumPy and the study's own, so it outlives the call and can be pickled."""

    objective: Adjusted
    ridge: Float[Array, " p"]
    basis: Basis
    # The sum of the weights.
    size: float

    @classmethod
    def of(cls, task: Task, size: float) -> "Study":
        task = task.replace(offset=None if task.offset is None else task.offset.copy())
        basis = basis_for(task, scaled=True)
        objective = jax.tree.map(np.asarray, objective_of(task, basis, np.dtype(np.float64)))
        return cls(Adjusted.of(objective), members_of(task, basis, np.zeros(1, int)).ridge[0], basis, size)

    @property
    def terms(self) -> np.ndarray:
        """The coordinates that hold a parameter."""
        return np.arange(not self.objective.model.fit_intercept, 1 + len(self.basis.centre))

    @property
    def members(self) -> Members:
        return Members(np.zeros(1, np.int32), self.ridge[None], None)

    def quadratic(self, theta: Float[Array, "C p"]) -> tuple[Quadratic, Float[Array, " m"]]:
        """The quadratic at `theta`, and the summed objective's gradient along its `root`."""
        value, gradient, hessian = derivatives(self.objective, self.members, theta)
        root, log_det = self._root(hessian)
        slopes = self.size * np.tensordot(root, gradient, 2)
        return Quadratic(theta, float(value), hessian, root, log_det), slopes

    def sharpened(self, theta: Float[Array, "C p"]) -> Quadratic:
        """The quadratic at the very minimum, from a fit whose tolerance is only on the objective."""
        for _ in range(_MOST_SHARPENINGS):
            quadratic, slopes = self.quadratic(theta)
            if np.linalg.norm(slopes) < _NEGLIGIBLE * min(self.size, 1) ** 0.5:
                break
            theta = theta - np.tensordot(slopes, quadratic.root, 1)
        return quadratic

    def _root(self, hessian: Float[Array, "C p C p"]) -> tuple[Array, float]:
        classes, terms = class_directions(self.objective.model.likelihood), self.terms
        shape, gram = (len(classes), len(terms)), classes @ classes.T
        free = np.einsum("ac,cpkq,bk->apbq", classes, hessian[:, terms][..., terms], classes, optimize=True)
        free = free.reshape(math.prod(shape), -1) + np.kron(gram, np.diag(2 * self.ridge[terms]))
        scale = np.sqrt(np.diag(free))
        scale = np.where(scale > 0, scale, 1)
        # SciPy has a BLAS of its own, whose idle threads would spin against NumPy's.
        values, vectors = np.linalg.eigh(free / scale / scale[:, None])
        null = values <= ROUNDING * np.finfo(float).eps * values[-1]
        if null.any():
            involved = np.where(abs(vectors[:, null]) > 1e-5, vectors[:, null], 0) / scale[:, None]
            raise DependentTerms(self._terms_in(involved.T.reshape(-1, len(terms))))
        scale, root = scale * np.sqrt(self.size), np.zeros((len(values), *hessian.shape[:2]))
        root[..., terms] = classes.T @ (vectors / np.sqrt(values) / scale[:, None]).T.reshape(-1, *shape)
        log_det = np.log(values).sum() + 2 * np.log(scale).sum() - len(terms) * np.linalg.slogdet(gram)[1]
        return root, log_det

    def _terms_in(self, directions: Float[Array, "r terms"]) -> np.ndarray:
        """The caller's terms that some directions move. The intercept may cancel out on the way there."""
        theta = np.zeros((len(directions), len(self.ridge)))
        theta[:, self.terms] = directions
        moves = self.basis.to_caller(theta)
        noise = 1e-6 * (abs(theta).sum(1) + abs(moves[:, 1:] * self.basis.centre).sum(1))
        moves[:, 0] *= abs(moves[:, 0]) > noise
        return np.flatnonzero(moves.any(0))
