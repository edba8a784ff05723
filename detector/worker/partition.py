"""The sites of one partition of the records topic, and how far it has been read."""

from collections.abc import Iterable, Mapping

from kafka import TopicPartition
from kafka.consumer.fetcher import ConsumerRecord

from detector.worker import metrics
from detector.worker.checkpoints import PARTITION, Bookmark, Checkpoints, Entry
from detector.worker.context import Context
from detector.worker.lane import Lane
from detector.worker.routing import site_of
from detector.worker.staging import Staging
from wire import topics
from wire.errors import InputError
from wire.events import Control
from wire.kafka import partition_for


class Partition:
    def __init__(self, number: int, checkpoints: Checkpoints, saved: Mapping[str, Entry], context: Context) -> None:
        self.number = number
        self.source = TopicPartition(topics.RECORDS, number)
        resume = saved[PARTITION].bookmark
        self.position = resume.record  # the next offset that the main reader brings
        self.control_position = resume.control
        self.staging = Staging(checkpoints, resume, context.outbox)
        self.lanes = {name: Lane(name, entry, context, self.staging) for name, entry in saved.items() if name}
        self.behind: set[Lane] = set()  # those whose inbox overflowed
        self.caught_up = False
        self._checkpoints = checkpoints
        self._context = context
        context.sites += len(self.lanes)

    @property
    def unscored_from(self) -> int:
        return self._earliest(lane.unscored_from for lane in self.lanes.values())

    @property
    def keeps_a_site_waiting(self) -> bool:
        """Whether a live site with nothing to do may have messages further on than the reader has come."""
        return not self.caught_up and any(lane.bookmark.heard and not lane.has_work for lane in self.lanes.values())

    def receive(self, messages: list[ConsumerRecord]) -> None:
        context = self._context
        secret = context.settings.connection.signing_secret
        for message in messages:
            try:
                site = site_of(message, secret)
                lane = self.lanes.get(site) or self._admit(site, message)
            except InputError as error:
                context.outbox.reject(message, str(error))
                continue
            wanted = lane and message.offset >= lane.bookmark.record and lane.inbox.missing_from is None
            if lane and wanted and not lane.add(message):
                self.behind.add(lane)
        self.position = messages[-1].offset + 1
        metrics.MESSAGES.inc(len(messages))

    def receive_control(self, control: Control, message: ConsumerRecord) -> None:
        """The operator may prepare a site before its first record, whatever the cap."""
        (self.lanes.get(control.site) or self._open(control.site)).add_control(control, message)

    def save(self, *, hurry: bool) -> None:
        """Raises if the last checkpoint failed, which is also how an owner learns that it has been replaced."""
        if self.staging.due(hurry=hurry):
            lanes = self.lanes.values()
            controls = (lane.controls[0][1].offset for lane in lanes if lane.controls)
            record = self._earliest(lane.unsaved_from for lane in lanes)
            self.staging.write(Bookmark(record, min(controls, default=self.control_position)))

    def drop_vacant(self) -> None:
        for lane in [lane for lane in self.lanes.values() if lane.vacant]:
            self._drop(lane)

    def close(self) -> None:
        for lane in list(self.lanes.values()):
            self._drop(lane)
        self._checkpoints.close()

    def _earliest(self, offsets: Iterable[int | None]) -> int:
        return min((offset for offset in offsets if offset is not None), default=self.position)

    def _admit(self, site: str, message: ConsumerRecord) -> Lane | None:
        """A lane for a new site, unless it is another partition's: clients differ in how they hash keys."""
        if partition_for(site, self._context.partitions) != self.number:
            self._context.outbox.forward(site, message)
            return None
        if self._context.sites >= (cap := self._context.settings.max_sites):
            raise InputError(f"too many sites: this worker already holds {cap:,} (--max-sites)")
        return self._open(site)

    def _open(self, site: str) -> Lane:
        self._context.sites += 1
        lane = self.lanes[site] = Lane(site, None, self._context, self.staging)
        return lane

    def _drop(self, lane: Lane) -> None:
        self._context.sites -= 1
        self.lanes.pop(lane.name).close()
