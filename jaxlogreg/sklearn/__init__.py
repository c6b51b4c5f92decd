"""scikit-learn estimators on jaxlogreg's solvers: changing the import is the whole migration."""

from jaxlogreg._extras import import_extra

import_extra("sklearn", "sklearn")

from jaxlogreg.sklearn._cross_validated import LogisticRegressionCV  # noqa: E402
from jaxlogreg.sklearn._single import LogisticRegression  # noqa: E402

__all__ = ["LogisticRegression", "LogisticRegressionCV"]
