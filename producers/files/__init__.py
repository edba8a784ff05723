"""Files, folders and standard input as one recording."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from producers import packets
from producers.tally import Tally
from wire.batch import Chunk


def read(paths: Sequence[Path], tally: Tally, *, exports: bool = False, follow: bool = False) -> Iterator[Chunk]:
    for path in paths:
        with path.open("rb") as stream:
            yield from packets.read(stream, str(path), tally)
