"""Time data frames, the scikit-learn estimators and prediction, beside arrays and beside scikit-learn."""

import argparse
import functools
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd
import polars as pl
from sklearn import linear_model
from sklearn.model_selection import PredefinedSplit
from threadpoolctl import threadpool_limits

import jaxlogreg as jl
from bench import datasets
from bench.harness import format_seconds, print_table
from bench.problem import Answer, Problem, gap, judge, stratified_folds
from jaxlogreg import sklearn as estimators

COLUMNS = ["task", "through", "time", "beside", "its time", "speed ratio", "note"]
Row = dict[str, str]


def _medians(calls: dict[str, Callable[[], Any]], budget: float) -> dict[str, float]:
    """The calls take turns, so that a slow spell of the machine falls on all alike. The first round is
    left out."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    rounds = spent = 0
    while rounds < 4 or spent < budget:
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
            spent += times[name][-1] if rounds else 0
        rounds += 1
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def _rows(task: str, seconds: dict[str, float], beside: str, note: str = "") -> Iterator[Row]:
    for name in (name for name in seconds if name != beside):
        ours, theirs = seconds[name], seconds[beside]
        cells = [
            task,
            name,
            format_seconds(ours),
            beside,
            format_seconds(theirs),
            f"{theirs / ours:.2f}x",
            note,
        ]
        yield dict(zip(COLUMNS, cells, strict=True))


def _fit_calls(X: np.ndarray, y: np.ndarray, l2: float) -> dict[str, Callable[[], Any]]:
    columns = {f"x{place}": column.copy() for place, column in enumerate(X.T)}
    frames = {
        "pandas, one block": pd.DataFrame(X).add_prefix("x"),
        "pandas, by columns": pd.DataFrame(columns, copy=False),
        "polars": pl.DataFrame(columns),
    }
    calls = {
        name: functools.partial(jl.fit, data, y, l2=l2) for name, data in ({"arrays": X} | frames).items()
    }
    return calls | {"estimator": lambda: estimators.LogisticRegression(C=1 / (2 * l2 * len(y))).fit(X, y)}


def fits() -> Iterator[Row]:
    yield from _rows("tall-fit", _medians(_fit_calls(*datasets.tall(), 1e-5), 6), "arrays")
    X, y = datasets.breast_cancer()
    X = datasets.standardized(X)
    peer = linear_model.LogisticRegression(C=1 / (2e-3 * len(y)), solver="newton-cholesky", tol=1e-3)
    with threadpool_limits(1):
        seconds = _medians(_fit_calls(X, y, 1e-3) | {"scikit-learn": lambda: peer.fit(X, y)}, 1)
    yield from _rows("small-fit", seconds, "scikit-learn")


def encoding() -> Iterator[Row]:
    frame, labels = datasets.adult_frame()
    data = {
        "encoded arrays": datasets.adult(),
        "pandas with text": (frame, labels),
        "polars with text": (pl.DataFrame(frame.to_dict("list")), pl.Series(labels.tolist())),
    }
    calls = {name: functools.partial(jl.fit, *pair, l2=1e-5) for name, pair in data.items()}
    yield from _rows("adult-fit", _medians(calls, 2), "encoded arrays")


def long_grid() -> Iterator[Row]:
    """The strengths of the adult-cv workload."""
    return _cross_validation(1 / (2 * 32_561 * np.geomspace(1, 1e-5, 100)))


def default_grid() -> Iterator[Row]:
    return _cross_validation(np.logspace(-4, 4, 10))


def _cross_validation(Cs: np.ndarray) -> Iterator[Row]:
    """The notes give each side's gap to the best refit, and how far the held-out losses differ."""
    X, y = datasets.adult()
    X, folds = datasets.standardized(X), PredefinedSplit(stratified_folds(y))
    options = {"Cs": Cs, "cv": folds, "l1_ratios": [0.0], "scoring": "neg_log_loss"}
    ours = estimators.LogisticRegressionCV(**options, use_legacy_attributes=False)
    peer = linear_model.LogisticRegressionCV(**options, use_legacy_attributes=False, solver="newton-cholesky")
    first = _once(ours.fit, X, y)
    seconds = _medians({"LogisticRegressionCV": functools.partial(ours.fit, X, y)}, 1)
    seconds["scikit-learn"] = _once(peer.fit, X, y)
    gaps = ", ".join(f"{_refit_gap(model, X, y):.0e}" for model in (ours, peer))
    apart = abs(ours.scores_ / peer.scores_ - 1).max()
    note = f"gaps {gaps}; scores {apart:.0e} apart; first call {format_seconds(first)}"
    yield from _rows(f"adult, 5 folds of {len(Cs)} values", seconds, "scikit-learn", note)


def _once(function: Callable, *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def _refit_gap(model: Any, X: np.ndarray, y: np.ndarray) -> float:
    l2 = 1 / (2 * model.C_ * len(y))
    exact = linear_model.LogisticRegression(C=model.C_, solver="newton-cholesky", tol=1e-10).fit(X, y)
    found, best = (
        judge(Problem(X, y, l2=l2), Answer(m.coef_.T, m.intercept_)).objective for m in (model, exact)
    )
    return gap(found, best)


def prediction() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for d, classes in [(5, 2), (50, 2), (50, 10)]:
        X, y = rng.standard_normal((1_000_000, d)), rng.integers(classes, size=1000)
        makers = {
            "Fit": jl.fit,
            "estimator": estimators.LogisticRegression().fit,
            "scikit-learn": linear_model.LogisticRegression().fit,
        }
        models = {name: make(X[:1000], y) for name, make in makers.items()}
        for rows, method in [(X[:1], "predict_proba"), (X, "predict_proba"), (X, "predict")]:
            calls = {name: functools.partial(getattr(model, method), rows) for name, model in models.items()}
            task = f"{method}, {len(rows):,} x {d}, {classes} classes"
            yield from _rows(task, _medians(calls, 0.2), "scikit-learn")
    events: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(lambda event, _, **__: events.append(event))
    for n in range(1, 201):
        models["Fit"].predict_proba(X[:n])
    count = sum("backend_compile" in event for event in events)
    yield {"task": "predict_proba, 200 row counts", "through": "Fit", "note": f"{count} compilations"}


def frame_prediction() -> Iterator[Row]:
    X, y = datasets.breast_cancer()
    frame = pd.DataFrame(datasets.standardized(X)).add_prefix("x")
    models = {
        "Fit": jl.fit(frame, y, l2=1e-3),
        "scikit-learn": linear_model.LogisticRegression().fit(frame, y),
    }
    calls = {name: functools.partial(model.predict_proba, frame[:1]) for name, model in models.items()}
    yield from _rows("predict_proba, one row of a pandas frame", _medians(calls, 0.2), "scikit-learn")


SECTIONS = {
    section.__name__: section
    for section in (fits, encoding, long_grid, default_grid, prediction, frame_prediction)
}


def _all_rows(names: list[str]) -> Iterator[Row]:
    for name in names:
        try:
            yield from SECTIONS[name]()
        except datasets.MissingData as error:
            yield {"task": name, "note": str(error)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)} (default: all)")
    names = parser.parse_args().sections or list(SECTIONS)
    if unknown := set(names) - set(SECTIONS):
        parser.error(f"no section is named {', '.join(sorted(unknown))}; choose from {', '.join(SECTIONS)}")
    # scikit-learn is renaming C.
    warnings.simplefilter("ignore", FutureWarning)
    print_table(_all_rows(names), COLUMNS)


if __name__ == "__main__":
    main()
