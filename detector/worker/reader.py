"""A consumer outside any group, which reads the partitions it is told to from the offsets it is told to."""

from collections.abc import Collection, Mapping

from kafka import TopicPartition
from kafka.consumer.fetcher import ConsumerRecord
from kafka.errors import CorruptRecordError

from wire import kafka
from wire.connection import Connection

MAX_POLL_MESSAGES = 4096


class Reader:
    def __init__(self, connection: Connection, **settings: int) -> None:
        self._consumer = kafka.consumer(connection, fetch_max_bytes=8 << 20, **settings)

    def follow(self, sources: Collection[TopicPartition], starts: Mapping[TopicPartition, int]) -> None:
        """Read these from now on. Those without a start go on from where they are."""
        self._consumer.assign(sources)
        for source, offset in starts.items():
            self._consumer.seek(source, offset)

    def poll(self, timeout_ms: int) -> dict[TopicPartition, list[ConsumerRecord]]:
        try:
            fetched: dict[TopicPartition, list[ConsumerRecord]] = self._consumer.poll(timeout_ms, MAX_POLL_MESSAGES)
        except CorruptRecordError as error:
            if not isinstance(error.__context__, UnicodeDecodeError):
                raise
            return self._step_over()
        return fetched

    def position(self, source: TopicPartition) -> int:
        """Past everything that was returned, and past offsets that hold no message. 0 while it is not known."""
        return self._consumer.position(source, timeout_ms=0) or 0

    def end(self, source: TopicPartition) -> int | None:
        """As of the latest fetch."""
        end: int | None = self._consumer.highwater(source)
        return end

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=2000)

    def _step_over(self) -> dict[TopicPartition, list[ConsumerRecord]]:
        """Brokers accept a header whose name is not UTF-8, but kafka-python would never get past it.

        What stands in for the message has None for its headers.
        """
        source = self._consumer._fetcher._next_partition_records.topic_partition
        offset = self.position(source)
        self._consumer.seek(source, offset + 1)
        blank = ConsumerRecord._make([None] * len(ConsumerRecord._fields))
        return {source: [blank._replace(topic=source.topic, partition=source.partition, offset=offset)]}
