"""Mini-batches and Adam, for the two networks. Importing this module imports torch."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from detector.models.interface import Weights
from wire.records import Matrix


def shuffled_batches(rows: Matrix, size: int, random: np.random.Generator) -> Iterator[torch.Tensor]:
    """One epoch."""
    yield from torch.split(torch.from_numpy(rows[random.permutation(len(rows))]), size)


class Adam:
    """Kingma and Ba 2015, over one flat tensor. torch.optim would first spend seconds importing a compiler."""

    def __init__(self, initial: Weights, betas: tuple[float, float]) -> None:
        torch.set_num_threads(1)  # more are slower at these sizes, and their sums come in no fixed order
        self._flat = torch.from_numpy(np.concatenate([array.ravel() for array in initial.values()], dtype="f4"))
        parts = torch.split(self._flat, [array.size for array in initial.values()])
        self.tensors = {
            name: part.view(array.shape).requires_grad_()
            for (name, array), part in zip(initial.items(), parts, strict=True)
        }
        self.arrays = {name: tensor.detach().numpy() for name, tensor in self.tensors.items()}  # the same memory
        self._betas = betas
        self._mean, self._square = torch.zeros_like(self._flat), torch.zeros_like(self._flat)
        self._steps = 0

    def step(self, loss: torch.Tensor, rate: float) -> None:
        parts = torch.autograd.grad(loss, list(self.tensors.values()))
        gradient = torch.cat([part.reshape(-1) for part in parts])
        first, second = self._betas
        self._steps += 1
        # The tiny term keeps the averages of dead units from decaying into slow subnormal numbers.
        self._mean.lerp_(gradient.add_(1e-15), 1 - first)
        self._square.lerp_(gradient.square_(), 1 - second)
        spread = self._square.sqrt().div_(math.sqrt(1 - second**self._steps)).add_(1e-8)
        self._flat.addcdiv_(self._mean, spread, value=-rate / (1 - first**self._steps))
