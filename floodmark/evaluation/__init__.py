"""Score detectors against labels. They pick the rows and reach the metrics; only the paper's recipe learns them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from floodmark.evaluation.contenders import Contender
from floodmark.evaluation.datasets import Dataset
from floodmark.evaluation.metrics import measure
from floodmark.evaluation.tasks import compose


@dataclass(frozen=True)
class Result:
    task: str
    contender: str
    seed: int
    metrics: dict[str, float]
    scores: NDArray[np.float32]  # of the episode's rows
    attack: NDArray[np.bool_]  # which of those are attacks
    losses: dict[str, list[float]]


def evaluate(datasets: Sequence[Dataset], contenders: Sequence[Contender], seeds: int) -> Iterator[Result]:
    """Each seed trains anew and draws its own streams, and every contender gets the same ones."""
    for dataset in datasets:
        for seed in range(seeds):
            detectors = {contender.name: contender.prepare(dataset, seed) for contender in contenders}
            for label in dataset.attacks:
                task = compose(dataset, label, seed)
                for name, detect in detectors.items():
                    outcome = detect(task)
                    scores, attack = outcome.scores[task.episode], task.attack[task.episode]
                    yield Result(task.name, name, seed, measure(task, outcome), scores, attack, outcome.losses)
