"""What a fit and a posterior both tell of the data that they were made from."""

import numpy as np

from jaxlogreg._boundary.schema import Schema
from jaxlogreg._results.display import Tabular


class Fitted(Tabular):
    _schema: Schema

    @property
    def classes(self) -> np.ndarray:
        """The labels, in the order of the columns of `predict_proba`."""
        return self._schema.labels.array

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """One name for each row of `coef`, if X was a data frame."""
        return self._schema.feature_names
