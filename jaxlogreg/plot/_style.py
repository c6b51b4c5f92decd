"""What all the pictures share: colours, axes, legends, and users' text kept as text."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from jaxlogreg._results.display import printable
from jaxlogreg._results.fit import Fit
from jaxlogreg._results.tables import feature_names

# Okabe and Ito's colours, which stay apart under every common kind of colour blindness.
BLUE, RED, GREY = "#0072B2", "#D55E00", "#999999"
PALETTE = (BLUE, RED, "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000", "#F0E442")
MARKERS = "o^sDvPX<>*"
DIVERGING = LinearSegmentedColormap.from_list("jaxlogreg", [BLUE, "#FFFFFF", RED])
# Text properties under which dollar signs, backslashes and underscores mean nothing.
VERBATIM: dict[str, Any] = {"parse_math": False, "usetex": False}


def axes(ax: Axes | None, height: float = 4.5) -> Axes:
    return plt.subplots(figsize=(7, height), layout="constrained")[1] if ax is None else ax


def colours(count: int) -> list:
    return list(
        PALETTE[:count] if count <= len(PALETTE) else plt.get_cmap("viridis")(np.linspace(0, 1, count))
    )


def plain(label: Any) -> str:
    return printable(str(label), 36)


def legend(ax: Axes, entries: Sequence[tuple[Any, str]], **placement: Any) -> None:
    """A legend of `(artist, label)` pairs."""
    handles, labels = zip(*entries, strict=True)
    # Labels are set afterwards, since matplotlib hides one that starts with an underscore.
    box = ax.legend(handles, ["label"] * len(handles), fontsize="small", **placement)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=label, **VERBATIM)


def colour_bar(ax: Axes, image: Any, label: str, ticks: Any = None) -> None:
    ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.035, 1)), ticks=ticks).set_label(
        label, **VERBATIM
    )


def coefficient_label(fit: Fit) -> str:
    classes = fit.classes.tolist()
    return f"coefficient (log-odds of {plain(classes[1])})" if len(classes) == 2 else "coefficient"


def require_single(function: str, fit: Any) -> None:
    if not isinstance(fit, Fit):
        raise TypeError(f"{function} draws a Fit, such as cv.best, and was given a {type(fit).__name__}.")
    if fit.shape:
        raise ValueError(
            f"{function} draws one fit, and this is a batch of shape {fit.shape}. Index it first."
        )


def read_names(fit: Fit, names: Any) -> list:
    d = fit.penalty_weight.shape[-1]
    if names is None:
        return feature_names(fit._schema, d)
    if isinstance(names, str | Mapping) or len(names) != d:
        raise ValueError(f"names must list the {d:,} features in order, one name for each.")
    return list(names)
