"""What the two scikit-learn models share."""

import warnings
from typing import Any

from numpy.typing import NDArray


def fit_quietly(estimator: Any, rows: NDArray[Any]) -> None:
    """On one thread, so that a seed gives one result. Few distinct rows or an early stop are no cause to warn."""
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), threadpool_limits(1):
        estimator.fit(rows)
