"""Number a reader's chunks, so that workers can tell a repeat from new traffic."""

import uuid
from collections.abc import Iterable, Iterator, Sequence

from wire.addresses import parse_networks
from wire.batch import Batch, Chunk, Origin, check_name
from wire.records import new_flows

MAX_BATCH_BYTES = 900_000  # before compression, so that a batch always fits Kafka's default 1 MiB message


class Run:
    """The batches of one source, from its producer's start to its end marker."""

    def __init__(self, site: str, source: str, *, live: bool, local: Sequence[str] = ()) -> None:
        parse_networks(local)
        self.origin = Origin(
            check_name("site", site), check_name("source", source), uuid.uuid4().hex, live, tuple(local)
        )
        self._sequence = -1

    def stamp(self, chunks: Iterable[Chunk], *, baseline: bool = False) -> Iterator[Batch]:
        for chunk in chunks:
            for piece in _pieces(chunk):
                self._sequence += 1
                yield Batch(self.origin, self._sequence, piece, baseline=baseline)

    def finish(self) -> Batch:
        self._sequence += 1
        return Batch(self.origin, self._sequence, Chunk(new_flows(0)), end=True)


def _pieces(chunk: Chunk) -> Iterator[Chunk]:
    records = chunk.records
    if records.nbytes <= MAX_BATCH_BYTES:
        yield chunk
        return
    step = max(1, MAX_BATCH_BYTES * len(records) // records.nbytes)
    for start in range(0, len(records), step):
        last = start + step >= len(records)
        yield Chunk(records[start : start + step], chunk.sliced, chunk.watermark if last else 0)
