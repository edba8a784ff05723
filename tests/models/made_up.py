"""Generated feature rows: a few kinds of device, and two kinds of flood."""

import numpy as np
import pyarrow as pa

WIDTH = 12
COLUMNS = tuple(f"feature {letter}" for letter in "abcdefghijkl")
_KINDS = np.random.default_rng(1).uniform(1, 8, (4, WIDTH))
_HABITS = np.random.default_rng(2).normal(0, 0.3, (4, 3, WIDTH))


def benign(count, seed=0):
    random = np.random.default_rng(seed)
    kind = random.integers(len(_KINDS), size=count)
    varied = np.einsum("ri,rij->rj", random.normal(size=(count, 3)), _HABITS[kind])
    rows = np.exp(_KINDS[kind] + varied + random.normal(0, 0.03, (count, WIDTH)))
    rows[:, -1] = 0  # a counter that is never used
    return rows.astype(np.float32)


def loud(count, seed=0):
    """Rows that are unusual one by one."""
    rows = benign(count, seed + 100)
    rows[:, :3] *= 1e4
    return rows


def ordinary(count, seed=0):
    """One usual row over and over, with a little noise."""
    noise = np.random.default_rng(seed).normal(1, 0.002, (count, WIDTH))
    return (benign(1, 7) * noise).astype(np.float32)


def stream(attacks, before=1500, after=2500, seed=1):
    """The rows, and which are attacks. During the flood every second row is one."""
    attack = np.r_[np.zeros(before, bool), np.arange(2 * len(attacks)) % 2 == 0, np.zeros(after, bool)]
    rows = benign(len(attack), seed)
    rows[attack] = attacks
    return rows, attack


def table(rows, **others):
    return pa.table({**dict(zip(COLUMNS, rows.T, strict=True)), **others})
