"""Tables of features, as CSV or Parquet. Labels stop here: only `producers.tables.labels` hands them out."""

from collections.abc import Iterator
from typing import BinaryIO

from producers.tables import delimited, parquet
from producers.tables.table import Table
from producers.tally import Tally
from wire.batch import Chunk


def recognise(head: bytes) -> bool:
    return parquet.recognise(head) or delimited.recognise(head)


def read(stream: BinaryIO, name: str, tally: Tally) -> Iterator[Chunk]:
    """A Parquet stream must be seekable. Raises InputError if the table yields no row."""
    for rows, _ in Table(stream, name, tally):
        yield Chunk(rows)
