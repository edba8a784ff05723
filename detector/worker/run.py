"""Keep a worker running until it is told to stop, through whatever Kafka does."""

import gc
import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing

from kafka.errors import AuthorizationError, KafkaError

from detector.site import warm_up
from detector.worker import metrics
from detector.worker.context import Context, Settings
from detector.worker.loop import Worker
from detector.worker.outbox import Outbox
from wire import kafka, topics
from wire.errors import ServiceError
from wire.probe import Refused

RETRY_SECONDS = 2

log = logging.getLogger(__name__)


def run(settings: Settings, stop: threading.Event, beat: Callable[[bool], None]) -> None:
    """Calls `beat(ready)` on every turn. Kafka must be there at the start; later it may be away for any time."""
    partitions, topic_ids = _prepare_topics(settings)
    warm_up()
    # A poll makes thousands of short-lived objects, and collecting among all that was just imported is slow.
    gc.freeze()
    gc.set_threshold(50_000)
    log.info("started", extra={"brokers": settings.connection.brokers, "partitions": partitions})
    while not stop.is_set():
        try:
            with ExitStack() as cleanup:
                outbox = cleanup.enter_context(closing(Outbox(settings.connection, partitions)))
                worker = Worker(Context(settings, partitions, topic_ids, outbox), cleanup)
                while not stop.is_set():
                    worker.turn()
                    beat(worker.ready)
                worker.finish()
        except (AuthorizationError, Refused) as error:
            raise ServiceError(f"Kafka at {settings.connection.brokers} refuses this worker: {error}") from None
        except (KafkaError, ServiceError) as error:
            metrics.RESTARTS.inc()
            log.warning("Kafka failed; starting again from the checkpoints", extra={"cause": str(error)})
            beat(False)
            stop.wait(RETRY_SECONDS)
    log.info("stopped")


def _prepare_topics(settings: Settings) -> tuple[int, dict[str, str]]:
    """The number of partitions, and the ids of the topics whose offsets go into checkpoints."""
    partitions = kafka.ensure_topics(settings.connection, settings.new_partitions)
    with kafka.admin(settings.connection) as admin:
        for topic, wanted in ((topics.CHECKPOINTS, partitions), (topics.CONTROL, 1)):
            if (count := kafka.partition_count(admin, topic)) != wanted:
                raise ServiceError(f"{topic} has {count} partitions and must have {wanted}; see docs/kafka.md")
        described = admin.describe_topics([topics.RECORDS, topics.CONTROL])
    return partitions, {topic["name"]: str(topic["topic_id"]) for topic in described}
