"""Answers that share no code with the library: a linear program for separation, and Newton's method by the
SVD of the Hessian's square root. Logits are summed in extended precision, since columns may cancel."""

import numpy as np
from scipy import optimize

from bench.hard_problems import Case


def shares_of(case: Case) -> np.ndarray:
    classes = len(case.keywords["classes"])
    return np.stack([1.0 - case.y, case.y], 1) if classes == 2 else np.eye(classes)[case.y]


def is_separated(case: Case) -> bool:
    """Whether some unpenalized direction raises the sum of the margins and lowers none."""
    keywords, present = case.keywords, case.keywords["sample_weight"] > 0
    free = (keywords["l1"] + keywords["l2"]) * keywords["penalty_weight"] == 0
    X = np.c_[np.full(len(case.y), float(keywords["fit_intercept"])), case.latent[:, free]][present]
    X = X / np.maximum(abs(X).max(1, keepdims=True), 1e-300)
    X = X / np.maximum(abs(X).max(0), 1e-300)
    shares = shares_of(case)[present]
    unit = np.eye(shares.shape[1])[:, 1:]
    pairs = [(own, other) for own in range(len(unit)) for other in range(len(unit)) if own != other]
    margins = np.concatenate(
        [np.kron(unit[own] - unit[other], X[shares[:, own] > 0]) for own, other in pairs]
    )
    # The dual is the smaller program: how near can weights of at least 1 bring the margins' sum to zero?
    (count, size), slack = margins.shape, np.eye(margins.shape[1])
    cost, equations = np.r_[np.zeros(count), np.ones(2 * size)], np.c_[margins.T, slack, -slack]
    return bool(optimize.linprog(cost, A_eq=equations, b_eq=-margins.sum(0)).fun > 1e-5)


class Reference:
    """The objective of a case in `theta`, `(C, 1 + d)`, whose intercept is that of centred columns."""

    def __init__(self, case: Case, dtype: type = np.float64) -> None:
        self.rounding = 9 * float(np.finfo(dtype).eps)
        keywords, present = case.keywords, case.keywords["sample_weight"] > 0
        self.raw = np.c_[np.full(len(case.y), float(keywords["fit_intercept"])), case.X][present]
        self.centre = np.r_[0, np.median(self.raw[:, 1:], 0) * keywords["fit_intercept"]]
        self.X = self.raw.astype(np.longdouble) - self.centre
        self.shares, self.weight = shares_of(case)[present], keywords["sample_weight"][present]
        self.weight = self.weight / self.weight.sum()
        self.offset = keywords.get("offset", np.zeros(len(present))).reshape(len(present), -1)[present]
        self.l1, self.l2 = (keywords[name] * np.r_[0, keywords["penalty_weight"]] for name in ("l1", "l2"))
        classes = self.shares.shape[1]
        self.unit = np.eye(classes)[:, 1:] if classes == 2 else np.eye(classes)

    def theta_of(self, coef: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        theta = np.c_[np.ravel(intercept), np.reshape(coef, (len(coef), -1)).T].astype(np.longdouble)
        theta[:, 0] += theta @ self.centre
        return theta

    def _log_proba(self, theta: np.ndarray) -> np.ndarray:
        logits = (self.X @ theta.T + self.offset) @ self.unit.T
        logits = (logits - logits.max(1, keepdims=True)).astype(float)
        return logits - np.log1p(np.exp(np.sort(logits, 1)[:, :-1]).sum(1, keepdims=True))

    def value(self, theta: np.ndarray) -> float:
        penalty = (self.l2 * theta**2 + self.l1 * abs(theta)).sum()
        return float(penalty - self.weight @ (self.shares * self._log_proba(theta)).sum(1))

    def minimum(self, theta: np.ndarray, steps: int = 150) -> float:
        """The lowest value found from `theta`. Zeros under L1 enter singly, once the rest are still."""
        value, entering = self.value(theta), 0
        for _ in range(steps):
            trials, move = self._steps(theta, entering)
            lower, point = min(
                (self._search(theta, value, step) for step in trials), key=lambda both: both[0]
            )
            # A saturating outlier gains little with each step, until it lets go.
            still = lower == value or (lower > value * (1 - 1e-12) and move < 0.1)
            theta, value, entering = point, lower, (entering + 1) * still
            if entering > 3 * self.l1.any():
                break
        return value

    def _steps(self, theta: np.ndarray, entering: int) -> tuple[list[np.ndarray], float]:
        """Newton's step on the current face, with its `entering`-th worst violation added; the way down the
        L1 penalty where the rest is flat; and the largest change of a logit in the first."""
        proba, X = np.exp(self._log_proba(theta)), self.X.astype(float)
        # Row k is the indicator of class k less the probabilities, free of cancellation.
        spread = np.einsum("nj,kjc->nkc", proba, self.unit[:, None] - self.unit)
        residual = np.einsum("n,nk,nkc->nc", self.weight, self.shares, spread)
        gradient = (2 * self.l2 * theta - residual.T @ self.X).astype(float)
        curvature = self.weight[:, None] * (proba + 1e-9 * self.shares)
        rows = np.sqrt(np.einsum("nk,nkc->cn", curvature, spread**2))[..., None]
        # Differences below the rounding of the caller's numbers are no direction.
        noise = np.linalg.norm(rows * (self.rounding * abs(self.raw) + 2e-13 * abs(X)), axis=1)
        noise += 2e-13 * np.sqrt(self.l2) + 1e-150
        violation = np.where((theta == 0) & (self.l1 > 0), (abs(gradient) - self.l1) / noise, 0)
        face, sign = (
            (theta != 0) | (self.l1 == 0),
            np.sign(np.where(theta == 0, -gradient, theta)).astype(float),
        )
        if entering and violation.flat[chosen := np.argsort(-violation, None)[entering - 1]] > 0:
            face.flat[chosen] = True
        root = np.einsum("nkc,np->nkcp", np.sqrt(curvature)[..., None] * spread, X).reshape(-1, theta.size)
        root = np.r_[root, np.diag(np.tile(np.sqrt(2 * self.l2), len(theta)))][:, face.ravel()] / noise[face]
        _, sizes, axes = np.linalg.svd(np.linalg.qr(root, "r"))
        real, steps = sizes > 1, np.zeros((2, *theta.shape))
        steps[0][face] = (
            -(axes[real] @ ((gradient + self.l1 * sign) / noise)[face] / sizes[real] ** 2) @ axes[real]
        )
        steps[1][face] = -(axes[~real] @ (self.l1 * sign / noise)[face]) @ axes[~real]
        # The flat way need go no further than the penalized coefficients are large; beyond is only rounding.
        steps[1] *= 2 * float(abs(theta * noise * (self.l1 > 0)).max()) / max(abs(steps[1]).max(), 1e-300)
        steps /= noise
        return list(steps[: 1 + self.l1.any()]), abs(X @ steps[0].T).max()

    def _search(self, theta: np.ndarray, value: float, step: np.ndarray) -> tuple[float, np.ndarray]:
        """Halve the step until it gains. Under L1 it first ends where a coefficient reaches zero."""
        crossing = (self.l1 > 0) & (theta * step < 0)
        arrival = np.where(crossing, -theta / np.where(crossing, step, 1), np.inf)
        rate = min(arrival.min(), 1)
        for _ in range(40):
            point = np.where(rate == arrival, 0, theta + rate * step)
            if (lower := self.value(point)) < value:
                return lower, point
            if lower <= value * (1 + 1e-15):
                break
            rate /= 3
        return value, theta
