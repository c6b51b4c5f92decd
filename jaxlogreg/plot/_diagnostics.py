"""`history`, `calibration` and `gradient_check`: whether a fit can be trusted."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxlogreg._boundary.checks import as_count
from jaxlogreg._boundary.columns import require_aligned
from jaxlogreg._boundary.labels import read_labels
from jaxlogreg._boundary.probabilities import read_probability
from jaxlogreg._model.likelihood import likelihood_for
from jaxlogreg._results.fit import Fit
from jaxlogreg.plot._style import (
    BLUE,
    GREY,
    MARKERS,
    RED,
    axes,
    colours,
    legend,
    plain,
    require_single,
)

_DASHES = ("-", "--", "-.", ":")
_Z_95 = 1.959964


def history(*fits: Fit, labels: Sequence[str] | None = None, ax: Axes | None = None) -> Axes:
    """How far above the lowest objective that any of them reached each fit was, against its passes over X.

    The fits should share one objective, and need `history=True`. `labels` names them in the legend.
    """
    if not fits:
        raise ValueError("history needs at least one fit.")
    labels = [f"fit {place + 1}" for place in range(len(fits))] if labels is None else labels
    if isinstance(labels, str) or len(labels) != len(fits):
        raise ValueError(f"labels must list one name for each of the {len(fits)} fits.")
    courses = [_course(fit) for fit in fits]
    lowest = min(objective.min(initial=np.inf) for _, objective in courses)
    # A gap of zero is drawn at the size of rounding, so that each line reaches its last step.
    floor = max(np.finfo(objective.dtype).eps for _, objective in courses) * (abs(lowest) or 1)
    ax, entries = axes(ax), []
    for place, ((passes, objective), colour) in enumerate(zip(courses, colours(len(fits)), strict=True)):
        style = {"linestyle": _DASHES[place % len(_DASHES)], "marker": "." if len(passes) <= 50 else ""}
        (line,) = ax.semilogy(passes, np.maximum(objective - lowest, floor), color=colour, **style)
        entries.append((line, plain(labels[place])))
    lengths = [passes.max(initial=1) for passes, _ in courses]
    if max(lengths) > 20 * min(lengths):
        ax.set_xscale("symlog", linthresh=1, linscale=0.4)
        ax.set_xlim(left=0)
    ax.set(xlabel="passes over X", ylabel="objective above the lowest reached")
    legend(ax, entries)
    return ax


def _course(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    require_single("history", fit)
    if fit.history is None:
        raise ValueError("This fit has no history. Make it with history=True.")
    passes, objective = np.asarray(fit.history.passes), np.asarray(fit.history.objective)
    return passes[np.isfinite(objective)], objective[np.isfinite(objective)]


def calibration(
    y: Any, probability: Any, *, bins: int = 10, classes: Any = None, ax: Axes | None = None
) -> Axes:
    """How often a class occurs against its predicted probability, with 95% Wilson intervals.

    Parameters
    ----------
    y : array of shape (n,)
    probability : array of shape (n,) or (n, K)
        Of the second class, or of each, as from `predict_proba`. Use held-out ones, such as `cv.proba`.
        Rows of NaN, which were never held out, do not count.
    bins : int
        Each holds about the same number of rows.
    classes : sequence, optional
        The fit's classes, if it was given an order or `y` lacks one of them.
    """
    require_aligned(y=y, probability=probability)
    (proba, counts), bins = read_probability(probability), as_count("bins", bins)
    codes, labels = read_labels(y, len(proba), classes)
    if codes.ndim != 1 or max(proba.shape[1], 2) != len(labels):
        raise ValueError(
            f"y has shape {codes.shape} and {len(labels)} classes, and probability has shape {proba.shape}. "
            "Pass one label a row, and one column a class; classes= lists any that y lacks."
        )
    proba, shares, ax = proba[counts], likelihood_for(len(labels)).shares(codes[counts]), axes(ax)
    entries: list = [(ax.plot([0, 1], [0, 1], color=GREY, linestyle="--")[0], "perfect calibration")]
    shown = [-1] if len(labels) == 2 else range(len(labels))
    for place, colour, marker in zip(shown, colours(len(shown)), MARKERS * len(shown), strict=False):
        predicted, observed, errors = _binned(proba[:, place], shares[:, place], bins)
        bars = ax.errorbar(predicted, observed, errors, color=colour, marker=marker, ms=5, elinewidth=0.8)
        entries.append((bars, f"{plain(labels.values[place])}, with 95% intervals"))
    ax.set(xlabel="predicted probability", ylabel="observed share", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    legend(ax, entries)
    return ax


def _binned(proba: np.ndarray, share: np.ndarray, bins: int) -> tuple[np.ndarray, ...]:
    edges = np.quantile(proba, np.arange(1, bins) / bins)
    _, place, count = np.unique(np.searchsorted(edges, proba), return_inverse=True, return_counts=True)
    predicted, observed = np.bincount(place, proba) / count, np.bincount(place, share) / count
    prior = _Z_95**2 / count
    centre = (observed + prior / 2) / (1 + prior)
    half = np.sqrt(prior * observed * (1 - observed) + prior**2 / 4) / (1 + prior)
    return predicted, observed, np.maximum([observed - (centre - half), centre + half - observed], 0)


def gradient_check(report: Any, *, taylor: bool = False, ax: Axes | None = None) -> Axes:
    """Each comparison of `check_gradients`: its relative error beside its tolerance.

    With `taylor=True`, what the derivatives leave unexplained against the length of a step instead. It falls
    as the square of the step for a right gradient, and as the cube for a right Hessian.
    """
    if not hasattr(report, "remainders"):
        raise TypeError(f"gradient_check draws the result of check_gradients, not a {type(report).__name__}.")
    ax = axes(ax)
    legend(ax, _remainders(ax, report) if taylor else _errors(ax, report))
    ax.set_title("The derivatives agree" if report.ok else "The derivatives disagree")
    return ax


def _errors(ax: Axes, report: Any) -> list:
    names, rows = list(report.errors), np.arange(len(report.errors))
    errors, limits = (
        np.array([values[name] for name in names]) for values in (report.errors, report.tolerances)
    )
    # A logarithmic axis has no place for an exact match or for NaN, so they go to its ends.
    shown = np.nan_to_num(errors, nan=np.inf).clip(1e-17, 1e3)
    entries: list = [(ax.scatter(limits, rows, marker="|", s=200, color="black"), "tolerance")]
    within = errors <= limits
    for chosen, colour, marker, label in [(within, BLUE, "o", "passes"), (~within, RED, "X", "fails")]:
        if chosen.any():
            entries.append((ax.scatter(shown[chosen], rows[chosen], color=colour, marker=marker), label))
    ax.set(xscale="log", xlabel="relative error against reverse mode", ylim=(len(names) - 0.5, -0.5))
    ax.set_yticks(rows, names)
    ax.grid(axis="y", linewidth=0.4)
    ax.set_axisbelow(True)
    return entries


def _remainders(ax: Axes, report: Any) -> list:
    steps, entries = np.asarray(report.steps), []
    for name, power, colour, marker in [("gradient", 2, BLUE, "o"), ("hessian", 3, RED, "^")]:
        if name in report.remainders:
            remainder = np.where(report.remainders[name] > 0, report.remainders[name], np.nan)
            (line,) = ax.loglog(steps, remainder, color=colour, marker=marker)
            (guide,) = ax.loglog(steps, remainder[0] * (steps / steps[0]) ** power, color=colour, ls=":")
            entries += [
                (line, f"{name}: slope {report.orders[name]:.2f}"),
                (guide, f"slope {power}, if right"),
            ]
    ax.set(xlabel="length of the step", ylabel="remainder of the Taylor series")
    return entries
