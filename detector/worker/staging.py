"""Snapshots on their way to the checkpoints topic, one transaction at a time and off the loop's thread."""

import time
from concurrent.futures import Future
from functools import partial

from detector.worker.checkpoints import PARTITION, Bookmark, Checkpoints, Entry
from detector.worker.membership import in_background
from detector.worker.outbox import Outbox

ROUTINE_SECONDS = 5  # between transactions, unless something must be saved at once
WRITE_SECONDS = 120  # after which a transaction counts as failed: kafka-python would wait for ever


class Staging:
    def __init__(self, checkpoints: Checkpoints, saved: Bookmark, outbox: Outbox) -> None:
        self._checkpoints = checkpoints
        self._outbox = outbox
        self._saved = saved
        self._entries: dict[str, Entry] = {}  # a site's newer snapshot replaces its older one
        self._at_once = False
        self._writing: Future[None] | None = None
        self._started = time.monotonic()

    @property
    def idle(self) -> bool:
        return not self._entries and self._writing is None

    def add(self, name: str, entry: Entry, *, at_once: bool) -> None:
        self._entries[name] = entry
        self._at_once |= at_once

    def due(self, *, hurry: bool) -> bool:
        """Whether to call `write` now. Raises what the last write raised."""
        if self._writing is not None:
            if not self._writing.done() and time.monotonic() - self._started < WRITE_SECONDS:
                return False
            self._writing.result(timeout=0)
            self._writing = None
        return hurry or self._at_once or time.monotonic() - self._started >= ROUTINE_SECONDS

    def write(self, resume: Bookmark) -> None:
        """`resume` is where a new owner has to start reading, given the snapshots so far."""
        self._started = time.monotonic()
        if self._entries or resume != self._saved:
            entries = self._entries | {PARTITION: Entry(resume)}
            self._writing = in_background(partial(self._checkpoints.write, entries, self._outbox.unacknowledged()))
            self._entries, self._saved, self._at_once = {}, resume, False
