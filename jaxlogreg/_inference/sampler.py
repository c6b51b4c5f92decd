"""Warming up and running the chains, in rounds of one compiled program.

The Laplace approximation whitens most posteriors so well that warm-up has only a step to find. Where it does
not, as on separated data, warm-up goes on until the chains' own spread has corrected it.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxlogreg._arrays import Array, in_threads, numerics, on_cpu
from jaxlogreg._inference.adjusted import Adjusted
from jaxlogreg._inference.chains import ROUND, Round, Target, Tuning, advance, diagnose, randomness
from jaxlogreg._inference.study import Quadratic, Study
from jaxlogreg._solvers.progress import Progress

HIGHEST_RHAT, LEAST_ESS = 1.01, 400
# In shorter chains R-hat would pass its limit by chance.
_LENGTH = 500
# The draws in each window of warm-up, and the change of any variance below which no more are needed.
_WINDOWS, _SETTLED = (400, 400, 800, 1600, 1600), 2
_THINNINGS = (1, 2, 4, 8)
# A bound on the error of the log density, far below what any number of draws could detect.
_INVISIBLE = 2e-3


class Draws(NamedTuple):
    """In the caller's coordinates. The statistics are NaN for an intercept that is not fitted."""

    theta: Float[Array, "draws C 1+d"]
    rhat: Float[Array, "C 1+d"]
    ess: Float[Array, "C 1+d"]
    # The least effective sample size, of a mean or a spread.
    least_ess: float
    divergences: int

    @property
    def mixed(self) -> bool:
        return bool(np.nanmax(self.rhat) <= HIGHEST_RHAT and self.least_ess >= LEAST_ESS)


class Sampler:
    def __init__(self, study: Study, mode: Quadratic, draws: int, seed: int, progress: Progress) -> None:
        self.study, self.draws, self.rng, self.progress = study, draws, np.random.default_rng(seed), progress
        self.chains = 16 if draws >= 16 * _LENGTH else 8 if draws >= 8 * _LENGTH else 4
        self.target = Target(
            jax.device_put(_narrowed(study, mode)), study.members, study.size, mode.theta, mode.root
        )
        # One block is too small for XLA to share among cores. Their number must not change the draws.
        self.teams = 2 if study.objective.blocks.used is None and on_cpu() else 1
        self.position = np.zeros((self.chains, len(mode.root)))
        self.tuning = Tuning(len(mode.root) ** -0.25, 1.0, 0.0)

    def sample(self) -> Draws:
        """Draws that pass the diagnostics, if shorter steps or longer chains can make them."""
        self._warm_up()
        for thinning in _THINNINGS:
            draws = self._draw(thinning)
            # However well chains mix, a few draws cannot show it.
            if not draws.divergences and (draws.mixed or self.draws < 2 * LEAST_ESS):
                break
            if draws.divergences:
                self.tuning = self.tuning._replace(step=self.tuning.step / 2)
        return draws

    def _rounds(self, count: int, gain: float, note: str, kept: int = 0) -> list[Round]:
        rounds = []
        for _ in range(count):
            rounds.append(last := self._round(tuning := self.tuning._replace(gain=gain)))
            self.position = last.positions[-1]
            if gain:
                self.tuning = tuning._replace(step=float(np.exp(np.log(last.steps[ROUND // 2 :]).mean())))
            self.progress.update(kept, note)
        return rounds

    def _round(self, tuning: Tuning) -> Round:
        starts, device = np.split(self.position, self.teams), jax.default_device.value

        def run(team: tuple[Array, tuple]) -> Round:
            # JAX's settings belong to a thread.
            with numerics(host=True), jax.default_device(device):
                return jax.tree.map(np.asarray, advance(self.target, team[0], tuning, team[1]))

        teams = in_threads(run, [(start, randomness(self.rng, len(start))) for start in starts])
        positions, gradients, steps, divergences = zip(*teams, strict=True)
        return Round(np.hstack(positions), np.hstack(gradients), np.mean(steps, 0), np.sum(divergences, 0))

    def _warm_up(self) -> None:
        self._rounds(1, 1.5, "warm-up")
        for window in _WINDOWS:
            rounds = self._rounds(window // (ROUND * self.chains), 0.6, "warm-up")
            positions, gradients, _, _ = zip(*rounds, strict=True)
            if self._whiten(np.concatenate(positions), np.concatenate(gradients)) < _SETTLED:
                break
            self._rounds(1, 1.5, "warm-up")

    def _whiten(self, positions: Array, gradients: Array) -> float:
        """Change to the coordinates in which positions and gradients vary alike, and return the largest
        factor by which a variance changes. For a normal posterior, the noise of the two cancels."""
        spread, steepness = _covariance(positions), _covariance(gradients)
        half, inverse_half = _function_of(steepness, np.sqrt), _function_of(steepness, lambda v: v**-0.5)
        values, vectors = np.linalg.eigh(
            inverse_half @ _function_of(half @ spread @ half, np.sqrt) @ inverse_half
        )
        forward, back = (vectors * np.sqrt(values)).T, vectors / np.sqrt(values)
        self.target = self.target._replace(root=np.tensordot(forward, self.target.root, 1))
        self.position = self.position @ back
        # The largest eigenvalue of a sample covariance overshoots by about this much.
        overshoot = 1 + np.sqrt(len(spread) / positions[..., 0].size)
        width = np.sqrt(np.linalg.eigvalsh(back.T @ spread @ back)[-1]) / overshoot
        self.tuning = self.tuning._replace(width=max(float(width), 1.0))
        return max(values[-1], 1 / values[0])

    def _draw(self, thinning: int) -> Draws:
        length = -(-self.draws // self.chains)
        note, kept = ("sampling", ROUND * self.chains) if thinning == 1 else ("sampling for longer", 0)
        rounds = self._rounds(-(-length * thinning // ROUND), 0.0, note, kept)
        u = np.concatenate([part.positions for part in rounds])[thinning - 1 :: thinning][:length]
        basis, terms = self.study.basis, self.study.terms
        shift = np.tensordot(u, basis.to_caller(self.target.root), 1)
        statistics = np.full((2, 2, *shift.shape[2:]), np.nan)
        rhat, ess = diagnose(shift[..., terms].reshape(length, self.chains, -1))
        # Chains that never moved have no variance to compare.
        found = np.nan_to_num(rhat, nan=np.inf, posinf=np.inf), np.nan_to_num(ess)
        statistics[..., terms] = np.reshape(found, (*statistics.shape[:-1], -1))
        rhat, ess = statistics
        theta = basis.to_caller(self.target.origin) + shift.swapaxes(0, 1).reshape(-1, *shift.shape[2:])
        divergences = sum(int(part.divergences.sum()) for part in rounds)
        return Draws(theta[: self.draws], rhat.max(0), ess[0], np.nanmin(ess), divergences)


def _narrowed(study: Study, mode: Quadratic) -> Adjusted:
    """The objective with float32 products, if their rounding cannot show in the log density."""
    stack = study.objective.blocks.stack
    # No entry of X passes 1, so this bounds the terms of a logit. The rows' errors are independent.
    logit = 1 + (abs(mode.theta) + 4 * np.linalg.norm(mode.root, axis=0)).sum(1).max()
    if np.finfo(np.float32).eps * logit * study.size * np.linalg.norm(stack.weight.ravel()) > _INVISIBLE:
        return study.objective
    X = jax.tree.map(lambda leaf: leaf.astype(np.float32) if leaf.dtype.kind == "f" else leaf, stack.X)
    return study.objective.replace(blocks=study.objective.blocks._replace(stack=stack._replace(X=X)))


def _covariance(draws: Float[Array, "length chains m"]) -> Float[Array, "m m"]:
    """Shrunk towards the identity, which is what the coordinates were chosen to give."""
    flat = draws.reshape(-1, draws.shape[-1])
    flat, m = flat - flat.mean(0), flat.shape[1]
    return (flat.T @ flat + m * np.eye(m)) / (len(flat) + m)


def _function_of(matrix: Array, function: Callable[[Array], Array]) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * function(values.clip(1e-12 * values[-1])) @ vectors.T
