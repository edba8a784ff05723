"""Bound the rate at which a site sends live flow records, so that a flood is not passed on up the site's link."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from producers.run import MAX_BATCH_BYTES
from producers.uplink import metrics
from producers.uplink.allowance import Allowance, Reserve
from producers.uplink.folding import fold
from wire.batch import Batch
from wire.records import FLOW, Flows, Rows, join_records
from wire.times import SECOND

LEAST_SECONDS = 0.15  # of rate for one folded batch: less would leave too few summaries to tell hosts apart
MAX_HELD_RECORDS = 250_000  # of all sources together


@dataclass
class _Source:
    reserve: Reserve
    heard: int  # by the throttle's clock
    watermark: int = 0
    held: list[Flows] = field(default_factory=list)
    count: int = 0  # of the records held
    latest: Batch | None = None  # of those held
    merged: int = 0  # batches that left no number of their own: to a worker, a gap would be a loss

    def fold(self, latest: Batch, limit: int) -> None:
        folded = fold(join_records(self.held), limit, sliced=latest.chunk.sliced, local=latest.origin.local)
        metrics.FOLDED_FLOWS.inc(self.count - len(folded))
        self.held, self.count = [folded], len(folded)

    def renumbered(self, batch: Batch) -> Batch:
        return replace(batch, sequence=batch.sequence - self.merged) if self.merged else batch


class Throttle:
    """For all the runs of one site. Batches that find no allowance are held, and go out as one when there is some."""

    def __init__(self, rate: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._rate = rate
        self._clock = clock
        self._allowance = Allowance(rate)
        self._sources: dict[str, _Source] = {}  # by run
        self._held = 0

    def admit(self, batch: Batch) -> Iterator[Batch]:
        run, records, now = batch.origin.run, batch.chunk.records, int(self._clock() * SECOND)
        if (source := self._sources.get(run)) is None:
            source = self._sources[run] = _Source(self._allowance.join(), now)
        if isinstance(records, Rows) or batch.baseline or batch.end:
            yield from self._release(source)
            if batch.end:
                self._allowance.leave(self._sources.pop(run).reserve)
            yield source.renumbered(batch)
            return
        self._advance(source, batch, now)
        source.merged += source.latest is not None
        source.held.append(records)
        source.latest = batch
        source.count += len(records)
        self._held += len(records)
        if self._allowance.available(source.reserve) >= min(source.count, self._least()):
            yield from self._release(source)
        elif self._held > MAX_HELD_RECORDS:
            self._make_room()

    def flush(self) -> Iterator[Batch]:
        for source in self._sources.values():
            yield from self._release(source)

    def _advance(self, source: _Source, batch: Batch, now: int) -> None:
        watermark = batch.chunk.watermark or source.watermark
        # Slices bring their own time, however they were held up on their way here. An exporter's is not trusted.
        elapsed = max(0, watermark - (source.watermark or watermark)) if batch.chunk.sliced else now - source.heard
        self._allowance.advance(source.reserve, elapsed)
        source.heard, source.watermark = now, watermark

    def _least(self) -> int:
        """No more than a reserve holds, or one flooded source could keep another waiting for ever."""
        return max(1, int(min(self._rate * LEAST_SECONDS, self._allowance.reserve_size)))

    def _release(self, source: _Source) -> Iterator[Batch]:
        if (batch := source.latest) is None:
            return
        tokens = int(self._allowance.available(source.reserve))
        limit = min(max(tokens, self._least()), MAX_BATCH_BYTES // FLOW.itemsize)
        # A fold spends its whole limit, so that the rest of a slice is held for one fold, which counts a peer once.
        self._allowance.spend(source.reserve, min(source.count, limit))
        self._held -= source.count
        if source.held[0] is not batch.chunk.records or len(source.held) > 1 or source.count > limit:
            source.fold(batch, limit)
            batch = replace(batch, chunk=replace(batch.chunk, records=source.held[0], watermark=source.watermark))
        source.held, source.count, source.latest = [], 0, None
        yield source.renumbered(batch)

    def _make_room(self) -> None:
        """Sending early would break the bound, so the largest backlog is folded where it waits."""
        source = max(self._sources.values(), key=lambda source: source.count)
        if source.latest:
            self._held -= source.count
            source.fold(source.latest, source.count // 4)
            self._held += source.count
