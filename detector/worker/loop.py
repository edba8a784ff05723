"""The worker's loop: read, give each site with work a turn, do the chores, save."""

import logging
import time
from contextlib import ExitStack, closing

from kafka import TopicPartition
from kafka.consumer.fetcher import ConsumerRecord

from detector.worker import memory, metrics
from detector.worker.backlog import Backlog
from detector.worker.chores import Chores
from detector.worker.context import Context
from detector.worker.membership import Membership
from detector.worker.ownership import Ownership
from detector.worker.reader import Reader
from detector.worker.turns import take_turns
from wire import topics
from wire.batch import check_name
from wire.codec import decode_event
from wire.errors import InputError
from wire.events import Control
from wire.kafka import partition_for

FETCH_MS = 40  # the broker gathers records for this long, since each fetch costs kafka-python a millisecond
MAX_QUEUED_BYTES = 256 << 20
REPORT_SECONDS = 1
RELEASE_SECONDS = 10
STOP_SECONDS = 15

_CONTROLS = TopicPartition(topics.CONTROL, 0)
log = logging.getLogger(__name__)


class Worker:
    def __init__(self, context: Context, cleanup: ExitStack) -> None:
        connection = context.settings.connection
        self._context = context
        reader = Reader(connection, fetch_min_bytes=256 << 10, fetch_max_wait_ms=FETCH_MS)
        self._reader = cleanup.enter_context(closing(reader))
        self._backlog = cleanup.enter_context(closing(Backlog(connection)))
        self._membership = cleanup.enter_context(closing(Membership(connection)))
        self._ownership = cleanup.enter_context(closing(Ownership(context, self._membership)))
        self._partitions = self._ownership.partitions
        self._followed: set[int] = set()
        self._chores = Chores()
        self._report_at = self._release_at = 0.0
        self._handing_over = False

    @property
    def ready(self) -> bool:
        return self._ownership.complete and self._context.outbox.connected

    def turn(self) -> None:
        """Blocks for a tenth of a second at most, unless one step of a detector takes longer."""
        self._membership.check()
        self._context.outbox.check()
        self._follow_assignment()
        if self._context.outbox.full:
            time.sleep(FETCH_MS / 1000)
        else:
            self._read()
            self._score()
            self._do_chores()
        self._ownership.save(hurry=False)
        self._hand_over()

    def finish(self) -> None:
        """Save every site, so that the next owner repeats nothing."""
        self._chores.begin(self._partitions.values(), connected=False, hurry=True)
        while self._chores.unfinished:
            self._chores.advance()
        self._report_progress()
        deadline = time.monotonic() + STOP_SECONDS
        while self._context.outbox.connected and time.monotonic() < deadline:
            self._context.outbox.check()
            self._ownership.save(hurry=True)
            if self._all_saved():
                return
            time.sleep(0.02)
        log.warning("stopped without a last checkpoint; the next owner starts from the one before")

    def _follow_assignment(self) -> None:
        opened = self._ownership.update()
        if not opened and self._followed == self._partitions.keys():
            return
        self._followed = set(self._partitions)
        starts = {partition.source: partition.position for partition in opened}
        if opened:
            starts[_CONTROLS] = min(partition.control_position for partition in self._partitions.values())
        self._reader.follow([_CONTROLS, *(partition.source for partition in self._partitions.values())], starts)

    def _read(self) -> None:
        busy = self._context.busy
        queued = sum(lane.inbox.bytes for lane in busy)
        metrics.QUEUED_BYTES.set(queued)
        pressed = self._chores.unfinished or any(not lane.parked for lane in busy)
        if queued >= MAX_QUEUED_BYTES or not self._partitions:
            time.sleep(0 if pressed else FETCH_MS / 1000)
            return
        fetched = self._reader.poll(0 if pressed else 1 if self._backlog.reading else FETCH_MS + 10)
        for message in fetched.pop(_CONTROLS, ()):
            self._take_control(message)
        for source, messages in fetched.items():
            self._partitions[source.partition].receive(messages)
        self._backlog.read(self._partitions)

    def _take_control(self, message: ConsumerRecord) -> None:
        """Every worker reads every control, and the partition that owns the site acts on it."""
        unread = {number: one for number, one in self._partitions.items() if one.control_position <= message.offset}
        try:
            if not isinstance(control := decode_event(message.value or b""), Control):
                raise InputError("the message is not a control")
            if owner := unread.get(partition_for(check_name("site", control.site), self._context.partitions)):
                owner.receive_control(control, message)
        except InputError as error:
            if 0 in unread:
                self._context.outbox.reject(message, str(error))
        for partition in unread.values():
            partition.control_position = message.offset + 1

    def _score(self) -> None:
        # Reading ahead of a loud site means reading its messages twice, so it is done only for another's sake.
        once = any(partition.keeps_a_site_waiting for partition in self._partitions.values())
        take_turns(self._context.busy, once=once)

    def _do_chores(self) -> None:
        # Apart from the round, which is slow under overload: that is when the lag matters most.
        if time.monotonic() >= self._report_at:
            self._report_at = time.monotonic() + REPORT_SECONDS
            self._report_progress()
            self._context.outbox.heartbeat()
        if time.monotonic() >= self._release_at:
            self._release_at = time.monotonic() + RELEASE_SECONDS
            memory.release_unused()
        if self._chores.due:
            self._chores.begin(self._partitions.values(), connected=self._context.outbox.connected)
        self._chores.advance()

    def _report_progress(self) -> None:
        offsets = {}
        metrics.LAG.clear()
        for number in self._followed & self._partitions.keys():
            partition = self._partitions[number]
            partition.drop_vacant()
            partition.position = max(partition.position, self._reader.position(partition.source))
            offsets[number] = partition.unscored_from
            if (end := self._reader.end(partition.source)) is not None:
                partition.caught_up = partition.position >= end
                metrics.LAG.labels(number).set(max(0, end - offsets[number]))
        self._membership.report(offsets)
        metrics.PARTITIONS.set(len(self._partitions))
        metrics.SITES.set(self._context.sites)

    def _hand_over(self) -> None:
        """Before a rebalance, save everything once."""
        if self._membership.saved.is_set():
            self._handing_over = False
        elif not self._handing_over:
            self._handing_over = True
            self._chores.begin(self._partitions.values(), connected=False, hurry=True)
        elif not self._chores.unfinished and self._all_saved():
            self._membership.saved.set()
            self._handing_over = False

    def _all_saved(self) -> bool:
        return all(partition.staging.idle for partition in self._partitions.values())
