"""`coef`: the largest coefficients by name, or all of them as images."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from jaxlogreg._boundary.checks import as_count
from jaxlogreg._results.fit import Fit
from jaxlogreg.plot._style import (
    BLUE,
    DIVERGING,
    GREY,
    RED,
    VERBATIM,
    axes,
    coefficient_label,
    colour_bar,
    plain,
    read_names,
    require_single,
)

_TILES_ACROSS = 5


def coef(
    fit: Fit,
    names: Any = None,
    shape: tuple[int, int] | None = None,
    *,
    top: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """The features that speak most for each class, or with `shape`, each class's coefficients as an image.

    Parameters
    ----------
    fit : Fit
    names : sequence, optional
        One name for each feature, such as a vocabulary. By default the fit's own.
    shape : (height, width), optional
        Of the image whose pixels are the features.
    top : int
        About how many features to show, shared evenly among the classes. They are ranked on X's own
        scale, so they compare fairly only where the columns' scales do.
    """
    require_single("coef", fit)
    values = np.asarray(fit.coef, float)
    if shape is not None:
        return _templates(fit, values, shape, ax)
    features = read_names(fit, names)
    rows = _telling(values, as_count("top", top))
    ax = axes(ax, max(2.5, 1 + 0.22 * len(rows)))
    if values.ndim == 1:
        ax.barh(range(len(rows)), values[rows], color=np.where(values[rows] > 0, RED, BLUE))
        ax.axvline(0, color="black", linewidth=0.5)
        ax.set_ylim(len(rows) - 0.3, -0.7)
        ax.set_xlabel(coefficient_label(fit), **VERBATIM)
    else:
        _image(ax, fit, values[rows], "auto")
        labels = [plain(label) for label in fit.classes]
        slant: dict = {"rotation": 45, "ha": "right"} if sum(map(len, labels)) > 50 else {}
        ax.set_xticks(range(len(labels)), labels, **slant, **VERBATIM)
        ax.set_xlabel("class")
    ax.set_yticks(range(len(rows)), [plain(features[row]) for row in rows], **VERBATIM)
    ax.set_ylabel("feature" if len(rows) == len(values) else f"{len(rows)} of {len(values):,} features")
    return ax


def _telling(values: np.ndarray, top: int) -> np.ndarray:
    """The features to show, in order."""
    if values.ndim == 2:
        if len(values) <= top:
            return np.arange(len(values))
        leaders = np.argsort(-values.T, axis=1, kind="stable")[:, : math.ceil(top / values.shape[1])]
        return np.array(list(dict.fromkeys(leaders.flat)))
    order = np.argsort(-values, kind="stable")
    if len(order) <= top or not values.any():
        return order[:top]
    positive, negative = int((values > 0).sum()), int((values < 0).sum())
    # Room that one sign leaves unused goes to the other.
    positive = min(positive, max(math.ceil(top / 2), top - negative))
    return np.concatenate([order[:positive], order[len(order) - min(negative, top - positive) :]])


def _image(ax: Axes, fit: Fit, values: np.ndarray, aspect: Any) -> None:
    reach = np.nanmax(abs(values)) or 1
    image = ax.imshow(values, cmap=DIVERGING, vmin=-reach, vmax=reach, aspect=aspect, interpolation="nearest")
    colour_bar(ax, image, coefficient_label(fit))


def _templates(fit: Fit, values: np.ndarray, shape: Any, ax: Axes | None) -> Axes:
    """All the images in one mosaic, so that they share one pair of axes and one colour scale."""
    if np.shape(shape) != (2,) or math.prod(as_count("shape", side) for side in shape) != len(values):
        raise ValueError(
            f"shape is {shape!r}; it must be (height, width), with {len(values):,} pixels in all."
        )
    (height, width), tiles = map(int, shape), values.reshape(len(values), -1).T
    across = min(len(tiles), max(_TILES_ACROSS, math.isqrt(len(tiles))))
    above, beside = math.ceil(height / 4), math.ceil(width / 12)
    mosaic = np.full((math.ceil(len(tiles) / across) * (height + above), across * (width + beside)), np.nan)
    ax = axes(ax, np.clip(6 * len(mosaic) / mosaic.shape[1], 2.5, 6))
    for place, (tile, label) in enumerate(zip(tiles, fit.classes[-len(tiles) :], strict=True)):
        top, left = place // across * (height + above) + above, place % across * (width + beside)
        mosaic[top : top + height, left : left + width] = tile.reshape(height, width)
        ax.text(left + (width - 1) / 2, top - 0.7, plain(label), ha="center", va="bottom", **VERBATIM)
        ax.add_patch(Rectangle((left - 0.5, top - 0.5), width, height, fill=False, color=GREY, clip_on=False))
    _image(ax, fit, mosaic, "equal")
    ax.set_axis_off()
    return ax
