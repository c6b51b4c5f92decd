"""A host X less a centre, after the intercept's column, a run of rows at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse
from jaxtyping import Float

from jaxlogreg._arrays import Array
from jaxlogreg._design import matrix

_PART_ENTRIES = 1 << 20
# A Gram matrix of more columns takes too long to make and to factorize.
MOST_GRAM_COLUMNS = 4096


class Centred(NamedTuple):
    X: matrix.Matrix
    centre: Float[Array, " d"]
    fit_intercept: bool

    def parts(self) -> Iterator[tuple[slice, matrix.Matrix]]:
        for rows, part in matrix.row_parts(self.X, _PART_ENTRIES):
            both = [np.full((part.shape[0], 1), float(self.fit_intercept)), matrix.shifted(part, self.centre)]
            yield rows, scipy.sparse.hstack(both, "csr") if matrix.is_sparse(part) else np.hstack(both)

    def unit_gram(self, weight: Float[Array, " n"], ridge: Array = 0) -> tuple[Array, Float[Array, " 1+d"]]:
        """The weighted Gram matrix, plus `ridge` on its diagonal, for columns divided by their lengths; and
        those lengths."""
        gram = np.diag(np.zeros(1 + self.X.shape[1]) + ridge)
        for rows, part in self.parts():
            part = part * np.sqrt(weight[rows, None])
            gram += part.T @ part
        unit = np.sqrt(gram.diagonal()) + (gram.diagonal() == 0)
        gram /= unit * unit[:, None]
        return gram, unit
