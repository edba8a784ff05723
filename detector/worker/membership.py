"""Which partitions are this worker's.

The group member reads no records, and sits in one endless poll on a thread of its own. kafka-python loses a join
that completes between two polls, and this way scoring also goes on while the group waits for a dead member.
"""

import threading
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

from kafka import ConsumerRebalanceListener, OffsetAndMetadata, TopicPartition
from kafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor
from kafka.errors import KafkaError

from wire import kafka, topics
from wire.connection import Connection

GROUP = "floodmark.workers"
SESSION_SECONDS = 8  # without a heartbeat, after which a worker's partitions go to others
HANDOVER_SECONDS = 4  # how long a rebalance waits for this worker to save its sites

Result = TypeVar("Result")
_FOREVER_MS = 10**12


def in_background(work: Callable[[], Result]) -> Future[Result]:
    """On a daemon thread, because some of kafka-python's calls have no timeout and must not keep the process alive."""
    future = Future[Result]()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class Membership(ConsumerRebalanceListener):  # type: ignore[misc]
    """The callbacks run on kafka-python's network thread, where its blocking calls raise."""

    def __init__(self, connection: Connection) -> None:
        self.assigned: frozenset[int] = frozenset()
        self.settled = False  # `assigned` is the group's current word
        self.saved = threading.Event()  # cleared to ask the loop for a checkpoint of everything
        self.saved.set()
        self._leaving = False
        self._consumer = kafka.consumer(
            connection,
            group_id=GROUP,
            partition_assignment_strategy=[StickyPartitionAssignor],
            session_timeout_ms=SESSION_SECONDS * 1000,
            heartbeat_interval_ms=500,
            max_poll_interval_ms=30_000,  # also how long the group waits for each member to rejoin
        )
        self._consumer.subscribe([topics.RECORDS], listener=self)
        self._consumer.partitions_for_topic(topics.RECORDS)  # or the first rebalance would assign nothing
        self._polling = in_background(lambda: self._consumer.poll(_FOREVER_MS))

    def check(self) -> None:
        """Raise whatever ended the membership."""
        if self._polling.done():
            raise self._polling.exception() or KafkaError("the group member stopped")

    def report(self, offsets: Mapping[int, int]) -> None:
        """Commit for the sake of lag monitors and autoscalers. Workers resume from checkpoints, not from these."""
        if self.settled:
            self._consumer.commit_async(
                {
                    TopicPartition(topics.RECORDS, number): OffsetAndMetadata(at, "", -1)
                    for number, at in offsets.items()
                }
            )

    def close(self) -> None:
        self._leaving = True
        with suppress(KafkaError):
            self._consumer.close(autocommit=False, timeout_ms=2000)

    def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        """Most will come back, so the loop keeps them. It saves them, so that a new owner has little to repeat."""
        self.settled = False
        if revoked and not self._leaving:
            self.saved.clear()
            self.saved.wait(HANDOVER_SECONDS)
            self.saved.set()

    def on_partitions_lost(self, _: Collection[TopicPartition]) -> None:
        self.settled = False
        self.assigned = frozenset()

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self._consumer.pause(*assigned)
        self.assigned = frozenset(part.partition for part in assigned)
        self.settled = True
