"""One partition's saved state, in the partition of the same number in a compacted topic.

There is an entry for each site and one for the partition, cut into pieces that fit a message. Each write is a
transaction under an id that belongs to the partition, and claiming that id makes the broker refuse its last holder.
Everything here blocks, so the loop calls it in the background.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass, field
from typing import Any

import orjson
from kafka import KafkaConsumer, TopicPartition
from kafka.producer.future import FutureRecordMetadata

from detector.worker import metrics
from wire import kafka, topics
from wire.connection import Connection
from wire.errors import InputError

VERSION = 1
PIECE_BYTES = 900_000
PARTITION = ""  # the name of the partition's own entry; no site has it

log = logging.getLogger(__name__)


@dataclass
class Bookmark:
    """How far an entry has read. The partition's is where to start again, and each site skips to its own."""

    record: int = 0  # the next offset in the records topic
    control: int = 0  # and in the control topic
    forwarded: dict[str, int] = field(default_factory=dict)  # the last offset taken from each other partition
    heard: int = 0  # when the broker took the site's latest live record, in milliseconds; 0 if it never sent one
    silent: bool = False


@dataclass(frozen=True)
class Entry:
    bookmark: Bookmark
    snapshot: bytes = b""


class Checkpoints:
    def __init__(self, connection: Connection, number: int, topic_ids: Mapping[str, str]) -> None:
        self._connection = connection
        self._number = number
        self._topic_ids = topic_ids
        self._pieces: dict[str, int] = {}
        self._producer = kafka.producer(connection, transactional_id=f"{topics.CHECKPOINTS}.{number}")

    def claim(self) -> dict[str, Entry]:
        """Shut out the previous owner, then read what it saved."""
        self._producer.init_transactions()
        pieces: dict[str, dict[int, bytes]] = defaultdict(dict)
        with closing(
            kafka.consumer(self._connection, max_partition_fetch_bytes=8 << 20, fetch_max_wait_ms=10)
        ) as reader:
            for key, value in self._read(reader):
                name, _, index = key.decode().rpartition("\t")
                pieces[name][int(index)] = value or b""
            self._pieces = {name: max(parts) + 1 for name, parts in pieces.items()}
            entries = {
                name: self._decode(b"".join(parts[index] for index in sorted(parts)))
                for name, parts in pieces.items()
                if 0 in parts  # the first piece is the first to expire, once a site has been gone for months
            }
            self._count_expired(reader, entries.setdefault(PARTITION, Entry(Bookmark())).bookmark.record)
        return entries

    def write(self, entries: Mapping[str, Entry], after: Iterable[FutureRecordMetadata]) -> None:
        """All or nothing, and only once the broker has `after`: what the saved records gave rise to."""
        for delivery in after:
            delivery.get()
        self._producer.begin_transaction()
        deliveries = [delivery for name, entry in entries.items() for delivery in self._send(name, entry)]
        for delivery in deliveries:
            delivery.get()
        self._producer.commit_transaction()

    def close(self) -> None:
        kafka.discard(self._producer)

    def _read(self, reader: KafkaConsumer) -> Iterator[tuple[bytes, bytes | None]]:
        part = TopicPartition(topics.CHECKPOINTS, self._number)
        reader.assign([part])
        end = reader.end_offsets([part])[part]
        while end and reader.position(part) < end:
            yield from ((message.key, message.value) for message in reader.poll(20).get(part, ()))

    def _count_expired(self, reader: KafkaConsumer, resume: int) -> None:
        part = TopicPartition(topics.RECORDS, self._number)
        if resume and (lost := reader.beginning_offsets([part])[part] - resume) > 0:
            metrics.EXPIRED.inc(lost)
            log.error("Kafka deleted records before they were scored", extra={"partition": self._number, "count": lost})

    def _send(self, name: str, entry: Entry) -> Iterator[FutureRecordMetadata]:
        header = {"version": VERSION, "topics": self._topic_ids, "bookmark": asdict(entry.bookmark)}
        data = orjson.dumps(header) + b"\n" + entry.snapshot
        metrics.CHECKPOINT_BYTES.inc(len(data))
        count = -(-len(data) // PIECE_BYTES)
        for index in range(max(count, self._pieces.get(name, 0))):
            piece = data[index * PIECE_BYTES : (index + 1) * PIECE_BYTES] or None  # None deletes a leftover piece
            yield self._producer.send(topics.CHECKPOINTS, piece, f"{name}\t{index}".encode(), partition=self._number)
        self._pieces[name] = count

    def _decode(self, data: bytes) -> Entry:
        line, _, snapshot = data.partition(b"\n")
        header: dict[str, Any] = orjson.loads(line)
        if header["version"] != VERSION:
            raise InputError(f"{topics.CHECKPOINTS} has format {header['version']}; this floodmark reads {VERSION}")
        bookmark = Bookmark(**header["bookmark"])
        # Offsets mean nothing in a topic that was deleted and made again, but what the site has learned still holds.
        if header["topics"][topics.RECORDS] != self._topic_ids[topics.RECORDS]:
            bookmark.record, bookmark.forwarded = 0, {}
        if header["topics"][topics.CONTROL] != self._topic_ids[topics.CONTROL]:
            bookmark.control = 0
        return Entry(bookmark, snapshot)
