"""The caller's description of data that comes in pieces."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any


@dataclasses.dataclass(frozen=True)
class Chunks:
    """Data too large for memory, to pass as X, with no y, to `fit`, `sweep` or `cross_validate`.

    Parameters
    ----------
    make_iterator : function () -> iterable of (X, y) or (X, y, sample_weight)
        It is called once for each pass, and must yield the same rows in the same order each time. A piece
        of X is an array, a SciPy sparse matrix or a data frame, with any number of rows.

    Examples
    --------
    >>> import numpy as np, jaxlogreg as jl
    >>> def pieces():
    ...     for seed in range(3):
    ...         rng = np.random.default_rng(seed)
    ...         X = rng.normal(size=(100, 2))
    ...         yield X, X[:, 0] + rng.logistic(size=100) > 0
    >>> jl.fit(jl.Chunks(pieces), l2=1e-3).coef.shape
    (2,)
    """

    make_iterator: Callable[[], Iterable[tuple[Any, ...]]]

    def __post_init__(self) -> None:
        if not callable(self.make_iterator):
            raise ValueError(
                f"make_iterator is a {type(self.make_iterator).__name__}, but a fit reads its data several "
                "times, so it needs a function that starts afresh: Chunks(pieces), not Chunks(pieces())."
            )
