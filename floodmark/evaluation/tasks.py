"""The stream that a detector is graded on: benign rows, an episode that is half attack, and benign rows again."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from floodmark.evaluation.datasets import Dataset
from wire.records import Matrix

LESSON_SHARE = 0.3  # of an attack's rows, set aside for the paper's recipe to train on


@dataclass(frozen=True)
class Task:
    name: str
    stream: Matrix
    attack: NDArray[np.bool_]
    episode: NDArray[np.bool_]
    attack_lesson: Matrix  # in no stream


def compose(dataset: Dataset, name: str, seed: int) -> Task:
    random, benign = np.random.default_rng(seed), dataset.benign
    attacks = random.permutation(dataset.attacks[name])
    lesson, graded = np.split(attacks, [int(LESSON_SHARE * len(attacks))])
    graded = graded[: len(benign) // 2]
    start = (len(benign) - len(graded)) // 2
    episode, attack = np.zeros((2, len(benign) + len(graded)), np.bool_)
    episode[start : start + 2 * len(graded)] = True
    attack[start + random.choice(2 * len(graded), len(graded), replace=False)] = True
    stream = np.empty((len(attack), benign.shape[1]), np.float32)
    stream[attack], stream[~attack] = graded, benign
    return Task(name, stream, attack, episode, lesson)
