"""K-Means (Lloyd). A row's error is its mean squared distance from a centre."""

import numpy as np

from detector.models.clustering import fit_quietly
from detector.models.interface import Fit, Recipe, Weights, mean_square
from wire.records import Matrix

_CLUSTERS, _ROWS_PER_CLUSTER = 96, 16
_MAX_ROWS = 12_000


def fit(rows: Matrix, held_out: Matrix, recipe: Recipe, seed: int) -> Fit:
    from sklearn.cluster import KMeans

    if recipe == "paper":
        kmeans = KMeans(2, n_init=20, algorithm="lloyd", random_state=seed)
    else:
        rows = rows[:_MAX_ROWS]
        kmeans = KMeans(min(_CLUSTERS, 1 + len(rows) // _ROWS_PER_CLUSTER), n_init=1, max_iter=20, random_state=seed)
    fit_quietly(kmeans, rows)
    centres = kmeans.cluster_centers_
    return Fit({"slopes": -2 * centres.T / rows.shape[1], "offsets": mean_square(centres)})


def errors(weights: Weights, rows: Matrix) -> Matrix:
    distances: Matrix = rows @ weights["slopes"]  # |x - c|² = |x|² - 2 x·c + |c|²
    distances += weights["offsets"]
    distances += mean_square(rows)[..., None]
    return np.abs(distances, out=distances)  # rounding can take a zero below zero
