"""A Gaussian mixture with full covariances, fitted by expectation-maximisation.

A row's error under a component is its negative log density, per column, counted from the densest point of all.
"""

import numpy as np

from detector.models.clustering import fit_quietly
from detector.models.interface import Fit, Recipe, Weights, mean_square
from wire.records import Matrix

_COMPONENTS, _ROWS_PER_COMPONENT = 6, 100
_MAX_ROWS = 8_000
_NOISE = 1e-3  # added to each variance, so that a column which never varied does not decide alone


def fit(rows: Matrix, held_out: Matrix, recipe: Recipe, seed: int) -> Fit:
    from sklearn.mixture import GaussianMixture

    if recipe == "paper":
        mixture = GaussianMixture(2, covariance_type="full", max_iter=300, random_state=seed)
    else:
        rows = rows[:_MAX_ROWS]
        components = min(_COMPONENTS, 1 + len(rows) // _ROWS_PER_COMPONENT)
        mixture = GaussianMixture(components, reg_covar=_NOISE, max_iter=5, random_state=seed)
    fit_quietly(mixture, rows.astype(np.float64))
    whiteners = mixture.precisions_cholesky_
    peaks = np.log(mixture.weights_) + np.log(np.diagonal(whiteners, axis1=1, axis2=2)).sum(1)
    return Fit(
        {
            "whiteners": np.hstack(whiteners),
            "centres": np.einsum("ki,kij->kj", mixture.means_, whiteners).ravel(),
            "offsets": 2 * (peaks.max() - peaks) / rows.shape[1],
        }
    )


def errors(weights: Weights, rows: Matrix) -> Matrix:
    whitened = rows @ weights["whiteners"]
    whitened -= weights["centres"]
    distances = mean_square(whitened.reshape(*rows.shape[:-1], len(weights["offsets"]), rows.shape[-1]))
    distances += weights["offsets"]
    return distances
