"""The sinks of a run without Kafka: the same lanes, fed from queues in memory."""

import logging
import os
import threading
from collections.abc import Iterable, Mapping
from typing import Any, Self

from sinks import clock, notify
from sinks.lane import DROPPED, MAX_GATHERED_BYTES, Lane, Message, stop_lanes, weight
from sinks.retention import Retention
from sinks.store import Store
from sinks.store.sink import StoreSink
from wire.errors import ServiceError
from wire.events import Control, Event, Heartbeat, Incident, Silence
from wire.settings import validated
from wire.times import format_time
from wire.verdicts import Verdicts

PATIENCE_SECONDS = 10  # at the end of a run, for a sink that is failing
log = logging.getLogger(__name__)


class QueueFeed:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: list[Message] = []
        self._weight = 0
        self.unsaved = 0

    def put(self, messages: list[Message], wait: bool) -> bool:
        """When the queue is full, either wait for room or refuse."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._weight < MAX_GATHERED_BYTES, None if wait else 0):
                return False
            self._waiting += messages
            self._weight += sum(map(weight, messages))
            self.unsaved += len(messages)
            self._changed.notify_all()
            return True

    def take(self) -> list[Message]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting, 0.1)
            taken, self._waiting, self._weight = self._waiting, [], 0
            self._changed.notify_all()
            return taken

    def commit(self) -> None:
        with self._changed:
            self.unsaved = len(self._waiting)

    def close(self) -> None:
        pass


class LocalSink:
    """A context manager. Leaving it waits until everything is in the store, or raises ServiceError."""

    def __init__(self, location: str, settings: Mapping[str, Any]) -> None:
        """`settings` is the whole settings file, for its [notify] tables and retention."""
        self._notify = notify.configure(settings.get("notify", {}))
        self._retention = _retention(settings)
        self._store = Store(location)
        self._beat, self._retry_controls = clock.Timer(10), clock.Timer(30)

    def __enter__(self) -> Self:
        self._store.__enter__()
        sinks = [StoreSink("store", (), self._store, self._retention), *notify.notifiers(self._notify, self._store)]
        self._sinks = sinks
        self._feeds = [QueueFeed() for _ in sinks]
        self._lanes = [Lane(feed, sink) for feed, sink in zip(self._feeds, sinks, strict=True)]
        self._paged = [(sink.name, feed) for feed, sink in zip(self._feeds, sinks, strict=True) if sink.topics]
        for lane in self._lanes:
            lane.start()
        return self

    def __exit__(self, *_: object) -> None:
        stop_lanes(self._lanes, PATIENCE_SECONDS)
        self._store.database.close()
        for feed, lane in zip(self._feeds, self._lanes, strict=True):
            if feed.unsaved:
                raise ServiceError(f"{feed.unsaved:,} messages did not reach {lane.name}: {lane.failure or 'too slow'}")
        for sink in self._sinks:
            if sink.failure:
                raise ServiceError(f"{sink.name} is still failing: {sink.failure}")

    def write(self, events: Iterable[Event] = (), verdicts: Iterable[Verdicts] = ()) -> None:
        """Returns at once, unless the store is so far behind that its queue is full."""
        messages: list[Message] = [*events, *verdicts]
        if alerts := [message for message in messages if isinstance(message, Incident | Silence)]:
            for name, feed in self._paged:
                if not feed.put(list(alerts), wait=False):
                    DROPPED.labels(name, "queue full").inc(len(alerts))
                    log.warning("%s is too far behind: %d alerts are only in the store", name, len(alerts))
        if self._beat.due:
            self._beat.restart()
            messages.append(Heartbeat(worker="in-process", time=format_time(clock.now())))
        self._feeds[0].put(messages, wait=True)

    def controls(self, site: str, after: int = 0) -> list[Control]:
        """As Store.controls, but none while the store is down: detection goes on, and they are read later."""
        try:
            return self._store.controls(site, after) if self._retry_controls.due else []
        except ServiceError:
            self._retry_controls.restart()
            return []


def _retention(settings: Mapping[str, Any]) -> Retention:
    """The same keys and variables that set the options of `floodmark sink`."""
    table = {key.replace("-", "_"): value for key, value in {**settings, **settings.get("sink", {})}.items()}
    given = {name: os.environ.get(f"FLOODMARK_{name.upper()}") or table.get(name) for name in Retention.model_fields}
    return validated(Retention, "retention", given)
