"""The library's own error and warning."""


class SeparationError(ValueError):
    """The classes can be told apart perfectly on some rows, so no finite optimum exists."""


class ConvergenceWarning(UserWarning):
    """A fit stopped before it was within `tol` of its minimum."""
