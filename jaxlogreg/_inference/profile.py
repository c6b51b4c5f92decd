"""Profile-likelihood intervals: how far each parameter can go before the best fit is too much worse.

A spring pulls one parameter towards a target. Wherever the fit comes to rest, it is the best one with that
value of the parameter, and the spring's force is the profile's slope there. All ends run as one batch.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxlogreg._arrays import Array, bucket
from jaxlogreg._inference.adjusted import CORRECTED, Adjusted, Springs, settle
from jaxlogreg._inference.study import Quadratic, Study
from jaxlogreg._task import Status

# In multiples of the profile's own curvature at the minimum.
_STIFFNESS = 100
_MOST_ROUNDS, _MOST_STEPS, _SHARED_STEPS = 60, 300, 12
# The last correction is made unseen. This is its largest size, relative to the distance from the estimate.
_CLOSE = 2e-4
_ENTRIES = 1 << 23
# Past this many operations for all members' own Hessians, they share that of the minimum.
_DEAR = 1e9


class Profile(NamedTuple):
    study: Study
    minimum: Quadratic
    # The parameters, as linear functions of the solvers' coordinates.
    functions: Float[Array, "m C p"]

    def reach(self, z: float) -> Float[np.ndarray, "2 m"]:
        """How far down and up each parameter goes for a rise of `z**2` in the deviance; NaN if not found."""
        along = np.tensordot(self.functions, self.minimum.root, ((1, 2), (1, 2)))
        stderr = np.linalg.norm(along, axis=1)
        # Each function is scaled to count standard errors, and `paths` raise it by one at the least cost.
        functions = self.functions / stderr[:, None, None]
        paths = np.tensordot(along / stderr[:, None], self.minimum.root, 1)
        functions, paths = (np.concatenate([-part, part]) for part in (functions, paths))
        count, (C, p), rows = len(paths), paths.shape[1:], self.study.objective.blocks.stack.y.shape[-1]
        chunks = -(-count // max(_ENTRIES // (C * C * max(p * p, rows)), 1))
        width = bucket(-(-count // chunks), 4, 8 if chunks == 1 else 1)
        parts = np.minimum(np.arange(-(-count // width) * width), count - 1).reshape(-1, width)
        ends = np.concatenate([self._ends(functions[part], paths[part], z) for part in parts])
        return ends[:count].reshape(2, -1) * stderr

    def _ends(self, functions: Array, paths: Array, z: float) -> Array:
        """Newton's method, within a bracket, on the root of the deviance's rise, which is nearly straight."""
        count, size = len(paths), self.study.size
        wanted, force = np.full(count, z), np.full(count, z)
        inside, outside, ends = np.zeros(count), np.full(count, np.inf), np.full(count, np.nan)
        close = _CLOSE + 1e-13 * size / z**2
        for _ in range(_MOST_ROUNDS):
            target = wanted + force / _STIFFNESS
            shift, rise, settled = self._pull(functions, target, wanted[:, None, None] * paths)
            at = (functions * shift).sum((1, 2))
            force, root = _STIFFNESS * (target - at), np.sqrt(2 * rise.clip(0))
            with np.errstate(all="ignore"):
                wanted = at + (z - root) * root / force
                paths = np.where(settled[:, None, None], shift / at[:, None, None], paths)
            found = settled & np.isnan(ends) & (abs(wanted - at) <= close * at)
            ends[found] = wanted[found]
            if not np.isnan(ends).any():
                break
            short = settled & (root < z)
            inside = np.where(short, at, inside)
            outside = np.where(short, outside, np.where(settled, at, target))
            highest = np.minimum(outside, np.where(short, 3 * at, np.inf))
            wanted = np.where((wanted > inside) & (wanted < highest), wanted, (inside + highest) / 2)
            wanted, force = np.where(np.isnan(ends), wanted, ends), np.where(settled, force, 0)
        return ends

    def _pull(self, functions: Array, target: Array, shift: Array) -> tuple[Array, Array, Array]:
        """Where the fits come to rest and the rise in the summed objective there, and whether they did."""
        study, minimum, stiffness = self.study, self.minimum, np.sqrt(_STIFFNESS / self.study.size)
        goal = target + np.tensordot(functions, minimum.theta, 2)
        objective = study.objective.replace(
            springs=Springs(stiffness * functions[:, None], stiffness * goal[:, None])
        )
        theta, tol = minimum.theta + shift, max(1e-10 / study.size, 1e-18)
        for candidate, steps in self._attempts(objective, len(target)):
            state = settle(CORRECTED, candidate, study.ridge, theta, tol, steps)
            theta, settled = state.theta, state.status == Status.CONVERGED
            if settled.all():
                break
        shift = theta - minimum.theta
        spring = _STIFFNESS * ((functions * shift).sum((1, 2)) - target) ** 2 / 2
        return shift, study.size * (state.value - minimum.value) - spring, settled

    def _attempts(self, objective: Adjusted, count: int) -> list[tuple[Adjusted, int]]:
        cost = count * objective.blocks.stack.y.size * self.minimum.hessian.size
        shared = objective.replace(shared_hessian=self.minimum.hessian)
        return [(shared, _SHARED_STEPS)] * (cost > _DEAR) + [(objective, _MOST_STEPS)]
