"""The four algorithms. Each is a module that fits weights to scaled rows, and scores with NumPy alone."""

from detector.models import autoencoder, em, kmeans, rbm
from detector.models.interface import Algorithm

ALGORITHMS: dict[str, Algorithm] = {"autoencoder": autoencoder, "rbm": rbm, "kmeans": kmeans, "em": em}
