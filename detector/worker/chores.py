"""The round of all sites for what time brings: held verdicts, silence and routine checkpoints."""

import time
from collections import deque
from collections.abc import Iterable

from detector.worker.lane import Lane
from detector.worker.partition import Partition

ROUND_SECONDS = 1
SLICE_SECONDS = 0.02  # of CPU in each turn of the loop, so that checkpoints never hold alerts up for long


class Chores:
    def __init__(self) -> None:
        self._hurry = False  # this round saves every site
        self._round: deque[tuple[Partition, Lane]] = deque()
        self._started = time.monotonic()
        self._listened = 0.0

    @property
    def unfinished(self) -> bool:
        return bool(self._round)

    @property
    def due(self) -> bool:
        return not self._round and time.monotonic() - self._started >= ROUND_SECONDS

    def begin(self, partitions: Iterable[Partition], *, connected: bool, hurry: bool = False) -> None:
        now = time.monotonic()
        # Time in which this worker could not have heard a site, cut off or frozen, is not that site's silence.
        self._listened = min(now - self._started, 2 * ROUND_SECONDS) if connected else 0
        self._started, self._hurry = now, hurry
        self._round = deque((partition, lane) for partition in partitions for lane in partition.lanes.values())

    def advance(self) -> None:
        deadline = time.thread_time() + SLICE_SECONDS
        while self._round and time.thread_time() < deadline:
            partition, lane = self._round.popleft()
            if lane.name in partition.lanes:  # the partition may have gone since the round began
                lane.tend(self._listened if partition.caught_up else 0, hurry=self._hurry)
