"""Heartbeats on behalf of JSON clients, which send none, so that their last records are judged too."""

import time

from detector.traffic.rounds import EXPORT_ROUND
from detector.traffic.stream import MAX_SOURCES
from detector.worker.decoding import Messages
from wire.batch import Batch, Chunk, Origin
from wire.records import Rows, new_flows

PAUSE_SECONDS = 2


class Pauses:
    """Of one site."""

    def __init__(self) -> None:
        self._owed: dict[Origin, tuple[int, Messages]] = {}  # the latest traffic time, and the last message
        self._due = 0.0

    def note(self, batch: Batch, sources: Messages) -> None:
        origin, records = batch.origin, batch.chunk.records
        if origin.run or isinstance(records, Rows) or not len(records):
            return
        earlier = self._owed.pop(origin, (0,))[0]
        if len(self._owed) >= MAX_SOURCES:  # the detector, too, lets the idlest source go, and judges its records
            del self._owed[next(iter(self._owed))]
        self._owed[origin] = max(earlier, int(records["end"].max())), sources[-1:]
        self._due = time.monotonic() + PAUSE_SECONDS

    def heartbeats(self, *, hurry: bool) -> list[tuple[Batch, Messages]]:
        if not self._owed or not (hurry or time.monotonic() >= self._due):
            return []
        owed, self._owed = self._owed, {}
        return [
            (Batch(origin, 0, Chunk(new_flows(0), watermark=latest + EXPORT_ROUND)), sources)
            for origin, (latest, sources) in owed.items()
        ]
