"""Interleave the records of several files by time. A file is open only while the recording is inside its span."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from wire.errors import InputError
from wire.records import FLOW, Flows, join_records
from wire.times import LATEST

MAX_OVERLAPPING = 128


def merge(files: Iterable[tuple[int, Iterator[Flows]]]) -> Iterator[Flows]:
    """The files come in order, each with the time of its first record. Each keeps its own order."""
    waiting = deque(files)
    active: list[_Cursor] = []
    while waiting or active:
        horizon = min((int(cursor.times[-1]) for cursor in active), default=LATEST)
        if waiting and waiting[0][0] <= horizon:
            active.append(_Cursor(waiting.popleft()[1]))
        elif active:
            yield _interleave([cursor.take(horizon) for cursor in active])
        active = [cursor for cursor in active if cursor.fill()]
        if len(active) > MAX_OVERLAPPING:
            raise InputError(
                f"more than {MAX_OVERLAPPING} files cover the same time; join them first, as with mergecap"
            )


class _Cursor:
    def __init__(self, blocks: Iterator[Flows]) -> None:
        self._blocks = (block for block in blocks if len(block))
        self._records: Flows = np.empty(0, FLOW)
        self._latest = 0
        self.times = np.empty(0, np.int64)  # for each record that is left, the latest time up to it

    def fill(self) -> bool:
        if not len(self.times) and (block := next(self._blocks, None)) is not None:
            self._records, self.times = block, np.maximum.accumulate(np.maximum(block["end"], self._latest))
            self._latest = int(self.times[-1])
        return len(self.times) > 0

    def take(self, horizon: int) -> tuple[Flows, np.ndarray]:
        count = np.searchsorted(self.times, horizon, "right")
        taken = self._records[:count], self.times[:count]
        self._records, self.times = self._records[count:], self.times[count:]
        return taken


def _interleave(parts: list[tuple[Flows, np.ndarray]]) -> Flows:
    if len(parts) == 1:
        return parts[0][0]
    order = np.argsort(np.concatenate([times for _, times in parts]), kind="stable")
    return join_records(records for records, _ in parts).take(order)
