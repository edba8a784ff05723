"""One sink's own position in its topics.

A sink reads every partition and never joins its group, so an outage of any length cannot cost it its place,
and a restart waits for no rebalance. The group only holds the offsets.
"""

import logging
from collections.abc import Sequence
from typing import Any

from kafka import TopicPartition

from sinks import clock
from sinks.lane import DROPPED, Message
from wire import kafka, topics
from wire.codec import decode_event, decode_verdicts
from wire.connection import Connection
from wire.errors import InputError, ServiceError

log = logging.getLogger(__name__)


class KafkaFeed:
    def __init__(self, connection: Connection, name: str, group: str, topics: Sequence[str], since: int = 0) -> None:
        """A feed that has no position yet starts with the messages written at `since`."""
        self._connection, self._name, self._topics, self._since = connection, name, topics, since
        self._consumer = kafka.consumer(connection, group_id=f"floodmark.sink.{group}", max_poll_records=2000)
        self._assigned = self._moved = False
        self._refresh = clock.Timer(3600)  # Kafka forgets an offset that has not been committed for a week

    def take(self) -> list[Message]:
        with kafka.explained(self._connection):
            if not self._assigned:
                self._assign()
            polled = self._consumer.poll(timeout_ms=250)
        self._moved |= bool(polled)
        decoded = (self._decode(record) for records in polled.values() for record in records)
        return [message for message in decoded if message is not None]

    def commit(self) -> None:
        if self._assigned and (self._moved or self._refresh.due):
            with kafka.explained(self._connection):
                self._consumer.commit(timeout_ms=5000)
            self._moved = False
            self._refresh.restart()

    def close(self) -> None:
        self._consumer.close(autocommit=False)

    def _assign(self) -> None:
        # The workers make the topics, because the number of partitions is theirs to choose.
        if missing := set(self._topics) - self._consumer.topics():
            raise ServiceError(f"waiting for a worker to create {', '.join(sorted(missing))}")
        partitions = [
            TopicPartition(topic, number)
            for topic in self._topics
            for number in self._consumer.partitions_for_topic(topic)
        ]
        self._consumer.assign(partitions)
        if self._since and (new := [each for each in partitions if self._consumer.committed(each) is None]):
            ends = self._consumer.end_offsets(new)
            for partition, found in self._consumer.offsets_for_times(dict.fromkeys(new, self._since // 1000)).items():
                self._consumer.seek(partition, found.offset if found else ends[partition])
        self._assigned = True

    def _decode(self, record: Any) -> Message | None:
        decode = decode_verdicts if record.topic == topics.VERDICTS else decode_event
        try:
            return decode(record.value or b"")
        except InputError as error:
            DROPPED.labels(self._name, "unreadable").inc()
            where = {"topic": record.topic, "partition": record.partition, "offset": record.offset}
            log.warning("skipped an unreadable message: %s", error, extra=where)
            return None
