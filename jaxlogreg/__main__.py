"""A short demonstration on a seeded problem: `python -m jaxlogreg`."""

import time

import numpy as np

import jaxlogreg as jl


def make_problem(n: int = 6000, d: int = 20) -> tuple[np.ndarray, np.ndarray]:
    """Correlated columns, and labels drawn from a logistic model on a quarter of them."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d)) + rng.standard_normal((n, 1))
    coef = rng.standard_normal(d) * (np.arange(d) % 4 == 0)
    return X, np.where(rng.random(n) < jl.sigmoid(X @ coef), "yes", "no")


def main() -> None:
    X, y = make_problem()
    train, test = slice(1000), slice(1000, None)
    print(f"Cross-validating L2 strengths on {len(y[train]):,} rows and {X.shape[1]} columns")

    for call in ("First call, with compilation", "Second call"):
        began = time.perf_counter()
        cv = jl.cross_validate(X[train], y[train], l2="auto", folds=5)
        print(f"  {call}: {cv.scores.size + len(cv.path)} fits in {time.perf_counter() - began:.2f} s")

    best = cv.best
    print(f"Best strength: l2 = {best.l2:.3g}, with a cross-validated log loss of {cv.mean_score.min():.4f}")
    print(
        f"On {len(y[test]):,} held-out rows: log loss {best.score(X[test], y[test]):.4f}, "
        f"accuracy {best.score(X[test], y[test], 'accuracy'):.1%}"
    )

    # At the minimum both gradients are zero, so they are compared away from it.
    point, positive = jl.Params(best.coef / 2, best.intercept + 1), y[train] == "yes"
    automatic = jl.gradient(point, X[train], positive, l2=best.l2).ravel()
    closed = jl.analytic.gradient(point, X[train], positive, l2=best.l2).ravel()
    difference = abs(automatic - closed).max()
    print(f"Autodiff gradient against X'(p - y)/n + 2 l2 w: largest difference {difference:.1e}")


if __name__ == "__main__":
    main()
