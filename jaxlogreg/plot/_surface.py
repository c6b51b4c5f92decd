"""`boundary`: probabilities over the plane, or along the line, on top of the rows."""

import dataclasses
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from jaxlogreg._boundary.checks import as_floats
from jaxlogreg._boundary.columns import require_aligned
from jaxlogreg._boundary.features import read_features_like
from jaxlogreg._boundary.labels import label_array
from jaxlogreg._design.matrix import is_sparse, on_host
from jaxlogreg._results.tables import feature_names
from jaxlogreg.plot._style import (
    DIVERGING,
    MARKERS,
    VERBATIM,
    axes,
    colour_bar,
    colours,
    legend,
    plain,
    require_single,
)

# Points along each axis. A posterior averages thousands of draws at each, so it gets fewer.
_FINE, _COARSE = 400, 60
_BAND: dict[str, Any] = {"color": "black", "alpha": 0.18, "linewidth": 0}
_BELOW: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.14), "ncols": 4, "frameon": False}


def boundary(
    fit_or_posterior: Any, X: Any, y: Any, threshold: float = 0.5, *, ax: Axes | None = None
) -> Axes:
    """The rows of a model with two features, over its probabilities and the line at `threshold`.

    More than two classes get a region each. A posterior adds the band in which the 95% interval of the
    probability holds `threshold`. With one feature, the probability is drawn as a curve. Any offset is 0.
    """
    model = fit_or_posterior
    if not _is_posterior(model):
        require_single("boundary", model)
    d, classes = len((model.mean if _is_posterior(model) else model).coef), model.classes.tolist()
    if d not in (1, 2):
        raise ValueError(
            f"boundary draws one or two features, and this model has {d}. Fit on two, or use coef."
        )
    threshold = _read_threshold(threshold, len(classes))
    require_aligned(X=X, y=y)
    X = on_host(read_features_like(X, model._schema.columns, d))
    X = np.asarray(X.toarray() if is_sparse(X) else X, float)
    codes = model._schema.labels.encode(label_array(y, len(X)))
    if codes.ndim != 1 or not len(X):
        raise ValueError(f"y has shape {codes.shape}; boundary needs some rows, and one label for each.")
    ax, names = axes(ax, 5), feature_names(model._schema, d)
    # The grids are arrays of features that are already encoded.
    model = dataclasses.replace(model, _schema=dataclasses.replace(model._schema, columns=None))
    if d == 1:
        entries = _curves(ax, model, X[:, 0], threshold)
        heights = codes if len(classes) == 2 else -0.04 * (1 + codes)
        entries = _points(ax, X[:, 0], heights, codes, classes) + entries
    else:
        entries = _surface(ax, model, X, threshold)
        entries = _points(ax, X[:, 0], X[:, 1], codes, classes) + entries
    probability = _probability_label(classes)
    ax.set_xlabel(plain(names[0]), **VERBATIM)
    ax.set_ylabel(plain(names[1]) if d == 2 else probability, **VERBATIM)
    legend(ax, entries, **_BELOW)
    return ax


def _is_posterior(model: Any) -> bool:
    return hasattr(model, "predict_interval")


def _read_threshold(threshold: Any, classes: int) -> float:
    array = as_floats("threshold", threshold)
    if array.shape or not 0 < array < 1:
        raise ValueError(f"threshold is {threshold!r}; it must be one number between 0 and 1.")
    if classes > 2 and array != 0.5:
        raise ValueError(f"threshold needs two classes, and this model has {classes}. Leave it out.")
    return float(array)


def _probability_label(classes: list) -> str:
    return f"probability of {plain(classes[1])}" if len(classes) == 2 else "probability"


def _span(values: np.ndarray, count: int) -> np.ndarray:
    margin = 0.06 * np.ptp(values) or 1
    return np.linspace(values.min() - margin, values.max() + margin, count)


def _surface(ax: Axes, model: Any, X: np.ndarray, threshold: float) -> list:
    count = _COARSE if _is_posterior(model) else _FINE
    across, up = np.meshgrid(_span(X[:, 0], count), _span(X[:, 1], count))
    grid = np.column_stack([across.ravel(), up.ravel()])
    proba = np.asarray(model.predict_proba(grid, offset=0)).T.reshape(-1, count, count)
    if len(proba) > 2:
        _regions(ax, across, up, proba)
        return []
    pale = ListedColormap(DIVERGING(np.linspace(0.28, 0.72, 256)))
    image = ax.contourf(across, up, proba[1], np.linspace(0, 1, 21), cmap=pale)
    colour_bar(ax, image, _probability_label(model.classes.tolist()), np.linspace(0, 1, 6))
    ax.contour(across, up, proba[1], [threshold], colors="black")
    entries: list = [(Line2D([], [], color="black"), f"threshold {threshold:.3g}")]
    if _is_posterior(model):
        low, high = (end[:, 1].reshape(count, count) for end in model.predict_interval(grid, offset=0))
        inside = np.minimum(threshold - low, high - threshold)
        ax.contourf(across, up, inside, [0, 1], colors=_BAND["color"], alpha=_BAND["alpha"])
        entries.append((Patch(**_BAND), "95% band"))
    return entries


def _regions(ax: Axes, across: np.ndarray, up: np.ndarray, proba: np.ndarray) -> None:
    logs = np.log(proba.clip(np.finfo(proba.dtype).tiny))
    for place, colour in enumerate(colours(len(proba))):
        lead = logs[place] - np.delete(logs, place, 0).max(0)
        if lead.max() > 0:
            ax.contourf(across, up, lead, [0, np.inf], colors=[colour], alpha=0.2)
            ax.contour(across, up, lead, [0], colors="black", linewidths=0.8)


def _curves(ax: Axes, model: Any, x: np.ndarray, threshold: float) -> list:
    grid = _span(x, _FINE)[:, None]
    proba = np.asarray(model.predict_proba(grid, offset=0))
    entries: list = []
    count = proba.shape[1]
    for place, colour in [(1, "black")] if count == 2 else enumerate(colours(count)):
        ax.plot(grid, proba[:, place], color=colour)
    if count == 2:
        entries.append((ax.axhline(threshold, color="black", ls="--", lw=0.8), f"threshold {threshold:.3g}"))
    if _is_posterior(model):
        low, high = model.predict_interval(grid, offset=0)
        for place in [1] if count == 2 else range(count):
            ax.fill_between(grid[:, 0], low[:, place], high[:, place], **_BAND)
        entries.append((Patch(**_BAND), "95% band"))
    return entries


def _points(ax: Axes, x: np.ndarray, y: np.ndarray, codes: np.ndarray, classes: list) -> list:
    size, many = np.clip(1000 / np.sqrt(len(x)) / 3, 3, 30), len(x) > 2000
    style: dict[str, Any] = {"s": size, "linewidths": 0 if many else 0.4, "rasterized": many, "zorder": 1.5}
    if (codes % 1).any():
        dots = ax.scatter(x, y, c=codes, cmap=DIVERGING, vmin=0, vmax=1, edgecolors="black", **style)
        return [(dots, f"share of {plain(classes[1])}")]
    entries = []
    for place, colour in enumerate(colours(len(classes))):
        look = {"color": colour, "marker": MARKERS[place % len(MARKERS)]}
        rows = codes == place
        ax.scatter(x[rows], y[rows], edgecolors="white", alpha=0.5 if many else 1, **look, **style)
        entries.append((Line2D([], [], linestyle="", **look), plain(classes[place])))
    return entries
