"""A second reader, for sites whose inbox overflowed.

A site that is loud, or waits for a model, would otherwise hold up its whole partition. The main reader runs on past
its messages, and this one comes back for them as the site finds room.
"""

from collections.abc import Mapping
from contextlib import suppress

from kafka import TopicPartition
from kafka.consumer.fetcher import ConsumerRecord

from detector.worker.lane import Lane
from detector.worker.partition import Partition
from detector.worker.reader import Reader
from detector.worker.routing import site_of
from wire.connection import Connection
from wire.errors import InputError


class Backlog:
    def __init__(self, connection: Connection) -> None:
        self._secret = connection.signing_secret
        self._reader = Reader(connection, fetch_max_wait_ms=10)
        self._passes: dict[Partition, dict[str, Lane]] = {}  # for each partition being read, the sites still served

    @property
    def reading(self) -> bool:
        return bool(self._passes)

    def read(self, partitions: Mapping[int, Partition]) -> None:
        """Never blocks."""
        self._plan(partitions)
        if not self._passes:
            return
        fetched = self._reader.poll(0)
        for partition, lanes in self._passes.items():
            for message in fetched.get(partition.source, ()):
                if lanes and message.offset < partition.position:
                    self._offer(message, lanes)
            reached = self._reader.position(partition.source)
            for lane in lanes.values():
                caught_up = reached >= partition.position
                lane.inbox.missing_from = None if caught_up else max(reached, lane.inbox.missing_from or 0)

    def close(self) -> None:
        self._reader.close()

    def _plan(self, partitions: Mapping[int, Partition]) -> None:
        passes: dict[Partition, dict[str, Lane]] = {}
        starts: dict[TopicPartition, int] = {}
        for partition in partitions.values():
            partition.behind = {lane for lane in partition.behind if lane.inbox.missing_from is not None}
            if lanes := {
                name: lane for name, lane in self._passes.get(partition, {}).items() if lane in partition.behind
            }:
                passes[partition] = lanes
            elif any(lane.hungry for lane in partition.behind):
                passes[partition] = {lane.name: lane for lane in partition.behind if lane.hungry}
                starts[partition.source] = min(lane.inbox.missing_from or 0 for lane in passes[partition].values())
        if passes and (starts or passes.keys() != self._passes.keys()):
            self._reader.follow([partition.source for partition in passes], starts)
        self._passes = passes

    def _offer(self, message: ConsumerRecord, lanes: dict[str, Lane]) -> None:
        with suppress(InputError):  # the main reader has rejected it already
            lane = lanes.get(site_of(message, self._secret))
            if lane and message.offset >= (lane.inbox.missing_from or 0) and not lane.add(message):
                del lanes[lane.name]
