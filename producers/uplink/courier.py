"""The threads that empty an outbox into Kafka, and the rules for when to stop trying."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from producers.uplink import metrics
from producers.uplink.link import Link, TooLarge
from producers.uplink.outbox import MEMORY_SECONDS, Outbox
from producers.uplink.spool import Message
from wire.connection import Connection
from wire.errors import FloodmarkError, ServiceError
from wire.probe import Refused

FIRST_PATIENCE_SECONDS = 40  # for a broker that has never answered, whose address may be mistyped
PATIENCE_SECONDS = 600
STOP_SECONDS = 5
MAX_RETRY_SECONDS = 2
_TICK = 0.2
log = logging.getLogger(__name__)


class Courier:
    """A live courier outlasts any outage. A replay's raises ServiceError when its patience is over."""

    def __init__(self, connection: Connection, outbox: Outbox, interrupted: threading.Event) -> None:
        self._connection = connection
        self._outbox = outbox
        self._interrupted = interrupted
        self._link: Link | None = None
        self._reached = False
        self._progress = time.monotonic()  # when the outbox last shrank or was empty
        self._trouble: str | None = None
        self._fatal: Exception | None = None
        self._closed = threading.Event()
        for task in (self._deliver, self._spill):
            threading.Thread(target=self._guard, args=[task], name="uplink", daemon=True).start()

    def put(self, message: Message) -> None:
        with _spool_errors():
            self._check()
            while not self._outbox.offer(message, _TICK):
                self._check()

    def finish(self) -> None:
        """Wait for the broker. A live producer waits only briefly, since its spool is kept."""
        deadline = time.monotonic() + STOP_SECONDS if self._outbox.live else float("inf")
        with _spool_errors():
            while not self._outbox.wait_until_empty(_TICK) and time.monotonic() < deadline:
                self._check()

    def close(self) -> None:
        """The threads are not waited for: one may be held up by a dead network, and it has nothing left to save."""
        self._closed.set()
        self._disconnect()
        outbox = self._outbox
        with _spool_errors():
            if outbox.live:
                outbox.spill()
                if waiting := len(outbox):
                    log.warning("%d batches wait in %s for the next start", waiting, outbox.spool.path)
                if outbox.dropped:
                    log.error("%d batches were dropped in this run", outbox.dropped)
            outbox.close()

    def _check(self) -> None:
        if self._fatal:
            raise self._fatal
        patience = self._connection.patience_seconds or (PATIENCE_SECONDS if self._reached else FIRST_PATIENCE_SECONDS)
        if self._interrupted.is_set():
            patience = STOP_SECONDS
        if not self._outbox.live and time.monotonic() - self._progress > patience:
            cause = self._trouble or f"Kafka at {self._connection.brokers} does not answer"
            raise ServiceError(f"{cause}; gave up after {patience:g} s, so the replay is incomplete")

    def _guard(self, task: Callable[[], None]) -> None:
        try:
            task()
        except Exception as error:
            self._fatal = error

    def _spill(self) -> None:
        while not self._closed.wait(_TICK):
            self._outbox.spill(MEMORY_SECONDS - _TICK)

    def _deliver(self) -> None:
        pause = _TICK
        try:
            while not self._closed.is_set():
                try:
                    with self._outbox.window(1) as window:
                        self._send(window)
                    self._progress, pause = time.monotonic(), _TICK
                except FloodmarkError as error:
                    if self._closed.is_set():
                        return
                    self._note_failure(error)
                    self._closed.wait(pause)
                    pause = min(2 * pause, MAX_RETRY_SECONDS)
        finally:
            self._disconnect()

    def _send(self, window: Sequence[Message]) -> None:
        if not window:
            return
        self._link = link = self._link or Link(self._connection)
        link.send(window)
        metrics.CONNECTED.set(1)
        metrics.SENT_BATCHES.inc(len(window))
        metrics.SENT_RECORDS.inc(sum(message.records for message in window))
        metrics.SENT_BYTES.inc(sum(len(message.body) for message in window))
        if self._trouble:
            log.warning("Kafka at %s answers; catching up", self._connection.brokers)
        self._reached, self._trouble = True, None
        self._outbox.remove(window)

    def _note_failure(self, error: FloodmarkError) -> None:
        # A refusal after a good start may be a broker that is still loading its users, or a password being changed.
        if isinstance(error, Refused) and not self._reached:
            raise error
        if isinstance(error, TooLarge) and not self._outbox.live:
            raise error
        self._disconnect()
        metrics.CONNECTED.set(0)
        metrics.FAILURES.inc()
        if str(error) != self._trouble:
            log.warning("%s; spooling, and trying again", error)
        self._trouble = str(error)

    def _disconnect(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()


@contextmanager
def _spool_errors() -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise ServiceError(f"the spool failed: {error}") from None
