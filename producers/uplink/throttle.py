"""Bound the rate at which a live source sends flow records, so that a flood is not passed on up the site's link."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from producers.join import join_flows
from producers.run import MAX_BATCH_BYTES
from producers.uplink import metrics
from producers.uplink.folding import fold
from wire.batch import Batch
from wire.records import FLOW, Flows, Rows
from wire.times import SECOND

BURST_SECONDS = 20  # of unused rate that is saved up, since an exporter empties its cache in bursts
LEAST_SECONDS = 0.15  # of rate for one folded batch: less would leave too few summaries to tell hosts apart
MAX_HELD_RECORDS = 250_000


class Throttle:
    """A token bucket for one run. Batches that find it empty are held, and go out as one when it has refilled."""

    def __init__(self, rate: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._rate = rate
        self._clock = clock
        self._tokens = float(rate * BURST_SECONDS)
        self._refilled = clock()
        self._watermark = 0
        self._held: list[Flows] = []
        self._latest: Batch | None = None  # of those held
        self._merged = 0  # batches that left no number of their own: to a worker, a gap would be a loss

    def admit(self, batch: Batch) -> Iterator[Batch]:
        records = batch.chunk.records
        if isinstance(records, Rows) or batch.baseline or batch.end:
            yield from self.flush()
            yield self._renumbered(batch)
            return
        self._refill(batch)
        self._merged += self._latest is not None
        self._held.append(records)
        self._latest = batch
        count = sum(map(len, self._held))
        if self._tokens >= min(count, self._rate * LEAST_SECONDS) or count > MAX_HELD_RECORDS:
            yield from self.flush()

    def flush(self) -> Iterator[Batch]:
        if (batch := self._latest) is None:
            return
        held, self._held, self._latest = self._held, [], None
        limit = min(int(max(self._tokens, self._rate * LEAST_SECONDS)), MAX_BATCH_BYTES // FLOW.itemsize)
        if len(held) > 1 or len(held[0]) > limit:
            flows = join_flows(held)
            folded = fold(flows, limit, sliced=batch.chunk.sliced, local=batch.origin.local)
            metrics.FOLDED_FLOWS.inc(len(flows) - len(folded))
            batch = replace(batch, chunk=replace(batch.chunk, records=folded, watermark=self._watermark))
        # A fold spends its whole limit, so that the rest of a slice is held for one fold, which counts a peer once.
        self._tokens = max(0, self._tokens - min(sum(map(len, held)), limit))
        yield self._renumbered(batch)

    def _refill(self, batch: Batch) -> None:
        now, watermark = self._clock(), batch.chunk.watermark or self._watermark
        # Slices bring their own time, however they were held up on their way here. An exporter's is not trusted.
        seconds = max(0, watermark - self._watermark) / SECOND if batch.chunk.sliced else now - self._refilled
        self._tokens = min(self._tokens + seconds * self._rate, self._rate * BURST_SECONDS)
        self._refilled, self._watermark = now, watermark

    def _renumbered(self, batch: Batch) -> Batch:
        return replace(batch, sequence=batch.sequence - self._merged) if self._merged else batch
