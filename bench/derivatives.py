"""Leave-one-out, tuning, derivatives of fits and gradient checks: ``python -m bench.derivatives [name]``."""

import sys
import warnings
from collections.abc import Callable, Iterator

import numpy as np

from bench import datasets
from bench.harness import first_call, format_seconds, isolated, median_seconds, print_table

GRID = np.geomspace(1, 1e-5, 100)
Pair = tuple[Callable, str, Callable]


def _sklearn_cv(X: np.ndarray, y: np.ndarray) -> Callable:
    from sklearn.linear_model import LogisticRegressionCV

    warnings.simplefilter("ignore", FutureWarning)
    # Its fastest solver here; the default one is several times slower at the same accuracy.
    model = LogisticRegressionCV(
        Cs=1 / (2 * len(y) * GRID), cv=5, l1_ratios=(0,), solver="newton-cholesky", scoring="neg_log_loss"
    )
    return lambda: model.fit(X, y)


def _spambase() -> tuple[np.ndarray, np.ndarray]:
    X, y = datasets.spambase()
    return datasets.standardized(X), y


def loo() -> Pair:
    import jaxlogreg as jl

    X, y = _spambase()
    return lambda: jl.cross_validate(X, y, l2=GRID, folds="loo"), "scikit-learn, 5 folds", _sklearn_cv(X, y)


def tune() -> Pair:
    import jaxlogreg as jl

    X, y = _spambase()
    return lambda: jl.tune(X, y), "scikit-learn, 5 folds", _sklearn_cv(X, y)


def gradient(data: str, l2: float, x64: bool = False, in_X: bool = False) -> Pair:
    """Under jit, the fit and its gradient against the fit alone."""
    import jax

    import jaxlogreg as jl

    jax.config.update("jax_enable_x64", x64)
    X, y = _spambase() if data == "spambase" else getattr(datasets, data)()
    X = jax.numpy.asarray(X)

    def size(l2: float, X: jax.Array) -> jax.Array:
        return (jl.fit(X, y, l2=l2, tol=None if x64 else 1e-6).coef ** 2).sum()

    both, alone = jax.jit(jax.value_and_grad(size, int(in_X))), jax.jit(size)

    def differentiate() -> None:
        assert np.isfinite(np.ravel(both(l2, X)[1])[0])

    return differentiate, "the fit alone", lambda: alone(l2, X).block_until_ready()


def check(data: str, l2: float) -> Pair:
    import jaxlogreg as jl

    X, y = getattr(datasets, data)()

    def compare() -> None:
        assert jl.check_gradients(X, y, l2=l2).ok

    return compare, "one fit", lambda: jl.fit(X, y, l2=l2, progress=False)


CASES = {
    "loo-spambase": (loo,),
    "tune-spambase": (tune,),
    "grad-spambase": (gradient, "spambase", 1e-3),
    "grad-tall": (gradient, "tall", 1e-5),
    "grad-tall-X": (gradient, "tall", 1e-5, False, True),
    "grad-tall-float64": (gradient, "tall", 1e-5, True),
    "grad-mnist": (gradient, "mnist", 1e-4),
    "check-mnist": (check, "mnist", 1e-4),
}


def measure(name: str) -> Iterator[dict[str, str]]:
    make, *arguments = CASES[name]
    ours, other_name, other = make(*arguments)
    first, other_first = (first_call(call, cap=60) for call in (ours, other))
    later, other_later = (median_seconds(call, budget=2) for call in (ours, other))
    yield {
        "time": format_seconds(later),
        "first call": format_seconds(first.seconds),
        "added MB": f"{first.added_mb:.0f}",
        "against": other_name,
        "its time": format_seconds(other_later),
        "its first call": format_seconds(other_first.seconds),
        "ratio": f"{later / other_later:.2f}" if later > other_later / 2 else f"1/{other_later / later:.1f}",
    }


def main(prefixes: list[str]) -> None:
    from bench.derivatives import measure  # under its own name, so that a fresh process can import it

    def row(name: str) -> dict[str, str]:
        found, failure = isolated(measure, name)
        return {"case": name, **(found[0] if found else {"time": failure})}

    columns = ["case", "time", "first call", "added MB", "against", "its time", "its first call", "ratio"]
    print_table((row(name) for name in CASES if name.startswith(tuple(prefixes or [""]))), columns)


if __name__ == "__main__":
    main(sys.argv[1:])
