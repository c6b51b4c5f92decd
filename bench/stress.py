"""The stress run: hard seeded problems, each judged by an independent reference.

python -m bench.stress                  # 2,000 small problems, on defaults
python -m bench.stress float32 sparse   # other ways through the solvers
"""

import argparse
import collections
import functools
import itertools
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

import jaxlogreg as jl
from bench.hard_problems import Case, Kind, make_case
from bench.harness import format_seconds, print_table
from bench.reference import Reference, is_separated

FAULTS = ("outside tol", "separation missed", "separation false", "crashed")
OUTCOMES = ("converged", "separated", "unconverged", *FAULTS)
PENALTIES = ("none", "l2", "l1", "none", "l2+free", "l1+free")

Fits = Iterator[tuple[Case, jl.Fit]]


def single(case: Case, as_matrix: Callable = np.asarray, **keywords: object) -> Fits:
    """A batch of one, which reports separation as a status."""
    yield case, jl.sweep(as_matrix(case.X), case.y, **case.keywords, **keywords)


def in_float32(case: Case) -> Fits:
    yield from single(case._replace(X=case.X.astype(np.float32).astype(float)), jnp.asarray)


@functools.partial(jax.jit, static_argnames="classes")
def _traced_fit(X: jax.Array, y: jax.Array, weight: jax.Array, classes: int) -> jl.Fit:
    return jl.fit(X, y, sample_weight=weight, classes=range(classes))


def under_jit(case: Case) -> Fits:
    """In float32, with no penalty."""
    case, keywords = case._replace(X=case.X.astype(np.float32).astype(float)), case.keywords
    yield case, _traced_fit(case.X, case.y, keywords["sample_weight"], len(keywords["classes"]))


def along_path(case: Case) -> Fits:
    """Every fifth member of a path over four decades, most of which start from interpolation."""
    name = "l1" if case.keywords["l1"] else "l2"
    strengths = case.keywords[name] * np.logspace(2, -2, 24)
    path = jl.sweep(case.X, case.y, **{**case.keywords, name: strengths})
    for member in range(1, len(strengths), 5):
        yield case._replace(keywords={**case.keywords, name: strengths[member]}), path[member]


class Suite(NamedTuple):
    kinds: list[Kind]
    count: int
    solve: Callable[[Case], Fits] = single
    tol: float = 1e-8


def _kinds(classes: tuple[int, ...], penalties: tuple[str, ...] = PENALTIES, **rest: object) -> list[Kind]:
    return [Kind(classes=count, penalty=penalty, **rest) for count in classes for penalty in penalties]


_MEDIUM, _PLAIN = {"rows": (193, 256), "columns": (8, 11)}, ("none", "l2", "l1")
SUITES = {
    "small": Suite(
        [
            *_kinds((2, 3)),
            *_kinds((2, 4), **_MEDIUM),
            *_kinds((2, 3), ("none",), fit_intercept=False),
            *_kinds((2, 3), ("none",), offset=True),
        ],
        2000,
    ),
    # A JAX call compiles for its exact shape.
    "float32": Suite(
        _kinds((2, 3), _PLAIN, digits=2, rows=(200, 200), columns=(7, 7)), 300, in_float32, 1e-5
    ),
    "jit": Suite(_kinds((2, 3), ("none",), digits=2, rows=(100, 100), columns=(6, 6)), 600, under_jit, 1e-5),
    "lbfgs": Suite(_kinds((2, 3), ("none", "l2"), **_MEDIUM), 300, lambda case: single(case, solver="lbfgs")),
    "paths": Suite(_kinds((2, 3), ("l2", "l1"), **_MEDIUM), 100, along_path),
    "tall": Suite(_kinds((2,), _PLAIN, rows=(12_300, 12_400), columns=(32, 39)), 60),
    "tall-paths": Suite(_kinds((2,), ("l2", "l1"), rows=(12_300, 12_400), columns=(32, 39)), 16, along_path),
    "classes": Suite(_kinds((8,), ("l2",), rows=(1300, 1500), columns=(40, 47)), 12),
    "sparse": Suite(
        _kinds((2,), _PLAIN, rows=(1930, 2000), columns=(72, 79), density=0.1),
        45,
        lambda case: single(case, sparse.csr_array),
    ),
    "wide": Suite(_kinds((2,), ("l2", "l1", "l2+free", "l1+free"), rows=(40, 64), columns=(400, 410)), 40),
}


def judge(case: Case, fit: jl.Fit, tol: float) -> str:
    separated = is_separated(case)
    if separated or fit.status == jl.Status.SEPARATED:
        agreed = separated and fit.status == jl.Status.SEPARATED
        return "separated" if agreed else "separation missed" if separated else "separation false"
    if not fit.converged:
        return "unconverged"
    # The objective is convex, so a point that is not the minimum can be improved from where it stands.
    reference = Reference(case, fit.coef.dtype)
    theta = reference.theta_of(np.asarray(fit.coef), np.asarray(fit.intercept))
    return "converged" if reference.value(theta) <= reference.minimum(theta) * (1 + tol) else "outside tol"


def outcomes(suite: Suite, seeds: range) -> Iterator[tuple[int, str, float]]:
    """Each fit's seed and outcome, and the seconds that its call took. A seed's remainder picks its kind."""
    for seed in seeds:
        case, start = make_case(suite.kinds[seed % len(suite.kinds)], seed), time.perf_counter()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                warnings.simplefilter("ignore", jl.ConvergenceWarning)
                fits = list(suite.solve(case))
        except Exception as error:
            print(f"seed {seed}: {error!r}", file=sys.stderr)
            yield seed, "crashed", 0
            continue
        seconds = time.perf_counter() - start
        yield from ((seed, judge(case, fit, suite.tol), seconds) for case, fit in fits)


def _row(name: str, first: int, count: int | None) -> dict[str, str]:
    results = list(outcomes(SUITES[name], range(first, first + (count or SUITES[name].count))))
    counts = collections.Counter(outcome for _, outcome, _ in results)
    troubled = (f"{seed} {outcome}" for seed, outcome, _ in results if outcome not in OUTCOMES[:2])
    return {
        "suite": name,
        **{outcome: str(counts[outcome]) for outcome in OUTCOMES},
        "slowest": format_seconds(max(seconds for _, _, seconds in results)),
        "seeds": ", ".join(itertools.islice(troubled, 20)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suites", nargs="*", default=["small"], help=f"any of {', '.join(SUITES)}")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, help="the number of problems in each suite")
    arguments = parser.parse_args()
    rows = (_row(name, arguments.first, arguments.count) for name in arguments.suites)
    print_table(rows, ["suite", *OUTCOMES, "slowest", "seeds"])


if __name__ == "__main__":
    main()
