"""Taking partitions over and letting them go, as the group decides. Nothing here blocks the loop."""

import logging
import time
from concurrent.futures import Future
from functools import partial

from kafka.errors import AuthorizationError, KafkaError

from detector.worker import metrics
from detector.worker.checkpoints import Checkpoints, Entry
from detector.worker.context import Context
from detector.worker.membership import Membership, in_background
from detector.worker.partition import Partition
from wire import topics
from wire.errors import InputError, ServiceError

RETRY_SECONDS = 2  # long enough to hear that a partition has gone to another worker, and so not to take it back

_Claim = tuple[Checkpoints, dict[str, Entry]]
log = logging.getLogger(__name__)


class Ownership:
    def __init__(self, context: Context, membership: Membership) -> None:
        self.partitions: dict[int, Partition] = {}
        self._context = context
        self._membership = membership
        self._claims: dict[int, Future[_Claim]] = {}
        self._retry_at = 0.0

    @property
    def complete(self) -> bool:
        return self._membership.settled and self.partitions.keys() == self._membership.assigned

    def update(self) -> list[Partition]:
        """Returns the partitions that have just become ready to read."""
        assigned = self._membership.assigned
        if max(assigned, default=0) >= self._context.partitions:
            raise InputError(f"{topics.RECORDS} was given more partitions, which would part sites from their state")
        for number in self.partitions.keys() - assigned:
            self.partitions.pop(number).close()
            log.info("gave up a partition", extra={"partition": number})
        if self._membership.settled and time.monotonic() >= self._retry_at:
            for number in assigned - self.partitions.keys() - self._claims.keys():
                self._claims[number] = in_background(partial(self._claim, number))
        finished = [number for number, claim in self._claims.items() if claim.done()]
        return [partition for number in finished if (partition := self._open(number, number in assigned))]

    def save(self, *, hurry: bool) -> None:
        for number, partition in list(self.partitions.items()):
            try:
                partition.save(hurry=hurry)
            except (KafkaError, TimeoutError) as error:
                self.partitions.pop(number).close()
                self._failed(number, error)

    def close(self) -> None:
        for partition in self.partitions.values():
            partition.close()
        for claim in self._claims.values():
            claim.add_done_callback(_abandon)

    def _claim(self, number: int) -> _Claim:
        with metrics.TAKEOVER.time():
            checkpoints = Checkpoints(self._context.settings.connection, number, self._context.topic_ids)
            try:
                return checkpoints, checkpoints.claim()
            except Exception:
                checkpoints.close()
                raise

    def _open(self, number: int, wanted: bool) -> Partition | None:
        try:
            checkpoints, saved = self._claims.pop(number).result()
        except (KafkaError, ServiceError) as error:
            self._failed(number, error)
            return None
        if not wanted:
            checkpoints.close()
            return None
        partition = self.partitions[number] = Partition(number, checkpoints, saved, self._context)
        log.info("took over a partition", extra={"partition": number, "sites": len(partition.lanes)})
        return partition

    def _failed(self, number: int, error: Exception) -> None:
        if isinstance(error, AuthorizationError):
            raise error
        self._retry_at = time.monotonic() + RETRY_SECONDS
        metrics.RESTARTS.inc()
        log.warning("let go of a partition's unsaved work", extra={"partition": number, "cause": repr(error)})


def _abandon(claim: Future[_Claim]) -> None:
    if not claim.exception():
        claim.result()[0].close()
