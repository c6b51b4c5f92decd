"""`path` and `cv`: coefficients and scores against the strength of the penalty."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from jaxlogreg._results.cross_validation import CrossValidation
from jaxlogreg._results.fit import Fit
from jaxlogreg._results.tables import member_labels
from jaxlogreg.plot._style import (
    GREY,
    PALETTE,
    VERBATIM,
    axes,
    coefficient_label,
    colours,
    legend,
    plain,
    read_names,
)

_NAMED_LINES = 7
_BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "frameon": False}


def path(fit: Fit, *, names: Any = None, ax: Axes | None = None) -> Axes:
    """Each coefficient of a sweep against the strength. Seven are named: the first to leave zero,
    and among equals the largest.

    `names` gives one name to each feature, in place of the fit's own. Fits that did not converge leave gaps.
    """
    if not isinstance(fit, Fit):
        raise TypeError(f"path draws a sweep, such as cv.path, and was given a {type(fit).__name__}.")
    name, axis = _path_axis("path", fit)
    if np.size(fit.status) > fit.shape[axis]:
        raise ValueError(f"path draws one sweep, and this batch has shape {fit.shape}. Index the other axes.")
    strength = np.ravel(getattr(fit, name))
    order, features = np.argsort(strength), read_names(fit, names)
    coef = np.where(np.ravel(fit.converged)[:, None], np.reshape(fit.coef, (len(order), -1)), np.nan)[order]
    sizes, ax = np.nan_to_num(abs(coef)), axes(ax)
    ranked = np.lexsort((-sizes.max(0), -np.count_nonzero(sizes, 0)))[: sizes.any(0).sum()]
    _strength_axis(ax, name, strength)
    entries: list = []
    for place, colour in zip(ranked[:_NAMED_LINES], PALETTE, strict=False):
        feature, label = divmod(place, coef.shape[1] // len(features))
        text = plain(features[feature]) + (f": {plain(fit.classes[label])}" if len(fit.classes) > 2 else "")
        entries.append((ax.plot(strength[order], coef[:, place], color=colour)[0], text))
    if len(others := ranked[_NAMED_LINES:]):
        lines = np.stack(np.broadcast_arrays(strength[order], coef[:, others].T), -1)
        grey = LineCollection(list(lines), colors=GREY, lw=0.6, zorder=1, rasterized=len(others) > 500)
        entries.append((ax.add_collection(grey), f"{len(others):,} more"))
        ax.autoscale_view()
    ax.axhline(0, color="black", linewidth=0.5)
    ax.set_ylabel(coefficient_label(fit), **VERBATIM)
    if entries:
        legend(ax, entries, **_BESIDE)
    return ax


def cv(cv: CrossValidation, *, ax: Axes | None = None) -> Axes:
    """The mean held-out score, within one standard error, against the strength, with `best` and `one_se`.

    A second strength, or each of several targets, gets a line of its own.
    """
    if not isinstance(cv, CrossValidation):
        raise TypeError(f"cv draws the result of cross_validate, and was given a {type(cv).__name__}.")
    fits = cv.path
    name, axis = _path_axis("cv", fits)
    members = np.moveaxis(np.arange(np.size(fits.status)).reshape(fits.shape), axis, -1)
    labels = _line_labels(fits, name, members)
    strength, mean, stderr = (np.ravel(array) for array in (getattr(fits, name), cv.mean_score, cv.stderr))
    ax = axes(ax)
    entries: list = []
    _strength_axis(ax, name, strength)
    for line, colour, label in zip(
        members.reshape(len(labels), -1), colours(len(labels)), labels, strict=True
    ):
        line = line[np.argsort(strength[line])]
        low, high = mean[line] - stderr[line], mean[line] + stderr[line]
        band = ax.fill_between(strength[line], low, high, color=colour, alpha=0.15, linewidth=0)
        entries.append(((band, ax.plot(strength[line], mean[line], color=colour)[0]), label))
    entries = entries[:: -(-len(entries) // len(PALETTE))]
    for label, marker, fill in [("best", "o", "black"), ("one_se", "D", "none")]:
        fit, at = getattr(cv, label), cv._places[label].ravel()
        dots = ax.scatter(strength[at], mean[at], marker=marker, c=fill, edgecolors="black", zorder=3)
        entries.append((dots, label if fit.shape else f"{label}: {name} = {float(getattr(fit, name)):.3g}"))
    ax.set_ylabel(f"held-out {plain(cv._scoring_name)}", **VERBATIM)
    legend(ax, entries, **(_BESIDE if len(labels) > 1 else {}))
    return ax


def _path_axis(function: str, fit: Fit) -> tuple[str, int]:
    """The strength that changes along the longest axis on which one does, and that axis."""
    changing = [
        (name, axis)
        for name in ("l1", "l2")
        for axis in range(len(fit.shape))
        if np.diff(getattr(fit, name), axis=axis).any()
    ]
    if not changing:
        raise ValueError(f'{function} needs several values of l1 or l2, as l2="auto" gives.')
    return max(changing, key=lambda choice: fit.shape[choice[1]])


def _line_labels(fits: Fit, name: str, members: np.ndarray) -> list[str]:
    other = "l2" if name == "l1" else "l1"
    values = np.ravel(getattr(fits, other))[members].reshape(-1, members.shape[-1])
    if len(values) == 1:
        return ["mean ± standard error"]
    if len(set(values[:, 0])) == len(values) and not np.ptp(values, axis=1).any():
        return [f"{other} = {value:.3g}" for value in values[:, 0]]
    return [f"member {label}" for label in member_labels(members.shape[:-1])]


def _strength_axis(ax: Axes, name: str, strength: np.ndarray) -> None:
    if strength.all():
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(strength[strength > 0].min())))
    ax.set_xlabel(f"{name} (penalty strength)")
