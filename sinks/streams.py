"""Count each verdict once. After a crash a worker sends a stream again from its checkpoint, cut in other places."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wire.times import SECOND
from wire.verdicts import Verdicts

MINUTE = 60 * SECOND
DAY = 24 * 60 * MINUTE


class StreamKey(NamedTuple):
    site: str
    name: str
    live: bool


def by_stream(batches: Iterable[Verdicts]) -> dict[StreamKey, list[Verdicts]]:
    streams: dict[StreamKey, list[Verdicts]] = {}
    for batch in batches:
        streams.setdefault(StreamKey(batch.site, batch.stream, batch.live), []).append(batch)
    return streams


def unseen(batches: Iterable[Verdicts], position: int) -> Iterator[Verdicts]:
    """One stream's verdicts from `position` on, each once, joined into as few runs as the gaps allow."""
    run: list[Verdicts] = []
    for batch in batches:
        if batch.first + len(batch.rows) <= position or not len(batch.rows):
            continue
        if run and batch.first > position:
            yield _join(run)
            run = []
        first = max(position, batch.first)
        run.append(replace(batch, first=first, rows=batch.rows[first - batch.first :]))
        position = batch.first + len(batch.rows)
    if run:
        yield _join(run)


def _join(run: list[Verdicts]) -> Verdicts:
    return run[0] if len(run) == 1 else replace(run[0], rows=np.concatenate([batch.rows for batch in run]))
