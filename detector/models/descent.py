"""Mini-batches and Adam, for the two networks. Importing this module imports torch."""

from collections.abc import Iterator

import numpy as np
import torch

from detector.models.interface import Weights
from wire.records import Matrix


def shuffled_batches(rows: Matrix, size: int, random: np.random.Generator) -> Iterator[torch.Tensor]:
    """One epoch."""
    yield from torch.split(torch.from_numpy(rows[random.permutation(len(rows))]), size)


class Adam:
    """Kingma and Ba 2015. torch.optim would first spend seconds importing a compiler.

    `arrays` and `tensors` are views of one flat array, so that a step takes a few calls however many layers there are.
    """

    def __init__(self, initial: Weights, betas: tuple[float, float]) -> None:
        torch.set_num_threads(1)  # more are slower at these sizes, and their sums come in no fixed order
        self._flat = np.concatenate(list(initial.values()), axis=None, dtype="f4")
        parts = np.split(self._flat, np.cumsum([array.size for array in initial.values()])[:-1])
        self.arrays = {name: part.reshape(initial[name].shape) for name, part in zip(initial, parts, strict=True)}
        self.tensors = {name: torch.from_numpy(array).requires_grad_() for name, array in self.arrays.items()}
        self._betas = betas
        self._mean, self._square = np.zeros_like(self._flat), np.zeros_like(self._flat)
        self._steps = 0

    def step(self, loss: torch.Tensor, rate: float) -> None:
        parts = torch.autograd.grad(loss, list(self.tensors.values()))
        # The tiny term keeps the averages of dead units from decaying into slow subnormal numbers.
        gradient = np.concatenate([part.numpy() for part in parts], axis=None) + 1e-15
        first, second = self._betas
        self._steps += 1
        self._mean += (1 - first) * (gradient - self._mean)
        self._square += (1 - second) * (gradient * gradient - self._square)
        spread = np.sqrt(self._square / (1 - second**self._steps)) + 1e-8
        self._flat -= rate / (1 - first**self._steps) * self._mean / spread
