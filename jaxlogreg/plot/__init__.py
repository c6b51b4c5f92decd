"""Pictures of results. Each function draws on `ax`, or on new axes, and returns the axes."""

from jaxlogreg._extras import import_extra

import_extra("matplotlib", "plot")

from jaxlogreg.plot._coefficients import coef  # noqa: E402
from jaxlogreg.plot._diagnostics import calibration, gradient_check, history  # noqa: E402
from jaxlogreg.plot._strengths import cv, path  # noqa: E402
from jaxlogreg.plot._surface import boundary  # noqa: E402

__all__ = ["boundary", "calibration", "coef", "cv", "gradient_check", "history", "path"]
