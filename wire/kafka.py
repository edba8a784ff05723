"""Kafka clients with safe settings, and the creation of topics.

kafka-python's own defaults commit offsets unasked, skip to the newest record, show aborted records and create
misspelt topics, so every client is made here.
"""

from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.errors import KafkaError, TopicAlreadyExistsError
from kafka.partitioner import murmur2

from wire import topics
from wire.connection import Connection
from wire.errors import ServiceError
from wire.probe import probe

DEFAULT_PARTITIONS = 12
MAX_MESSAGE_BYTES = 1 << 20  # Kafka's default, so that no cluster needs tuning
CONNECT_SECONDS = 15

_LOG_OVERHEAD = 12  # bytes that Kafka's default allows on top
_DAY_MS = 86_400_000
_TOPIC_SETTINGS: dict[str, dict[str, object]] = {
    # The broker's clock, because a site's may be years out. And the broker undoes a client's compression, so that
    # its size limit holds for what a worker has to inflate.
    topics.RECORDS: {
        "retention.ms": 7 * _DAY_MS,
        "message.timestamp.type": "LogAppendTime",
        "compression.type": "uncompressed",
    },
    topics.ALERTS: {"retention.ms": 30 * _DAY_MS},
    topics.VERDICTS: {"retention.ms": _DAY_MS},
    topics.STATUS: {"retention.ms": _DAY_MS},
    topics.CONTROL: {"retention.ms": 30 * _DAY_MS},
    topics.REJECTS: {"retention.ms": 7 * _DAY_MS, "retention.bytes": 1 << 30, "segment.bytes": 128 << 20},
    # Only closed segments are compacted, so small ones keep a takeover short.
    topics.CHECKPOINTS: {"cleanup.policy": "compact,delete", "retention.ms": 180 * _DAY_MS, "segment.bytes": 16 << 20},
}
_UNPARTITIONED = {topics.STATUS, topics.CONTROL, topics.REJECTS}
_COMMON = {"client_id": "floodmark", "bootstrap_timeout_ms": CONNECT_SECONDS * 1000, "reconnect_backoff_max_ms": 2000}
_CLIENT = {**_COMMON, "allow_auto_create_topics": False, "metrics_enabled": False}


@contextmanager
def explained(connection: Connection) -> Iterator[None]:
    """Turn kafka-python's errors into a ServiceError that names the brokers."""
    try:
        yield
    except KafkaError as error:
        raise ServiceError(f"Kafka at {connection.brokers}: {error}") from error


def producer(connection: Connection, **settings: Any) -> KafkaProducer:
    """Idempotent, and acknowledged by all replicas. The caller must bound what is unsent and check every future."""
    safe = {"acks": "all", "enable_idempotence": True, "max_request_size": 2 * MAX_MESSAGE_BYTES}
    probe(connection)
    with explained(connection):
        return KafkaProducer(**_CLIENT | safe | connection.client_options() | settings)


def consumer(connection: Connection, **settings: Any) -> KafkaConsumer:
    """Starts at the oldest record, reads only what was committed, and commits nothing unasked."""
    safe = {"enable_auto_commit": False, "auto_offset_reset": "earliest", "isolation_level": "read_committed"}
    probe(connection)
    with explained(connection):
        return KafkaConsumer(**_CLIENT | safe | connection.client_options() | settings)


@contextmanager
def admin(connection: Connection) -> Iterator[KafkaAdminClient]:
    probe(connection)
    with explained(connection), closing(KafkaAdminClient(**_COMMON | connection.client_options())) as client:
        yield client


def ensure_topics(connection: Connection, partitions: int = DEFAULT_PARTITIONS) -> int:
    """Create the topics that are missing, and return how many partitions the records topic has."""
    with admin(connection) as client:
        existing = set(client.list_topics())
        if topics.RECORDS not in existing:
            _create(client, [topics.RECORDS], partitions)
        partitions = partition_count(client, topics.RECORDS)
        if missing := _TOPIC_SETTINGS.keys() - existing - {topics.RECORDS}:
            _create(client, missing, partitions)
        return partitions


def partition_count(client: KafkaAdminClient, topic: str) -> int:
    client.wait_for_topics([topic], timeout_ms=60_000)  # another process may have only just created it
    return len(client.describe_topics([topic])[0]["partitions"])


@lru_cache(maxsize=1 << 16)
def partition_for(site: str, count: int) -> int:
    """The one partition that owns a site. It is where Java's client and kafka-python send that key."""
    return int(murmur2(site.encode()) & 0x7FFFFFFF) % count


def publish(connection: Connection, topic: str, site: str, value: bytes) -> None:
    """Send one message, and wait until the broker has it."""
    client = producer(connection, max_block_ms=CONNECT_SECONDS * 1000)
    try:
        with explained(connection):
            client.send(topic, value, site.encode()).get(CONNECT_SECONDS)
    finally:
        discard(client)


def discard(client: KafkaProducer, timeout: float = 0) -> None:
    """Close a producer, dropping what is unsent. It waits only `timeout` seconds for its thread to end."""
    client._sender.force_close()  # `close` alone raises if anything is unsent, and leaves this thread running
    with suppress(KafkaError):
        client.close(timeout=timeout)


def _create(client: KafkaAdminClient, names: Collection[str], partitions: int) -> None:
    replicas = min(3, len(client.describe_cluster()["brokers"]))
    for name in names:
        # The size limit is stated, since a cluster's default may be lower than a full batch.
        settings = {"max.message.bytes": MAX_MESSAGE_BYTES + _LOG_OVERHEAD, **_TOPIC_SETTINGS[name]}
        topic = {
            "num_partitions": 1 if name in _UNPARTITIONED else partitions,
            "replication_factor": replicas,
            "configs": {key: str(value) for key, value in settings.items()},
        }
        with suppress(TopicAlreadyExistsError):  # another process was quicker
            client.create_topics({name: topic})
    client.wait_for_topics(names, timeout_ms=60_000)
