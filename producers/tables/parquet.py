"""Parquet, a few thousand rows at a time."""

from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from producers.tables.cells import SAMPLE_ROWS, is_text, mostly_numbers

_BATCH_ROWS = 8192
_NUMERIC = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null)


def recognise(head: bytes) -> bool:
    return head.startswith(b"PAR1")


class ParquetFile:
    decimal = "."
    repeated_headers = 0

    def __init__(self, stream: BinaryIO) -> None:
        # Buffered by column, so that a file with one huge row group is streamed too.
        self._file = pq.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
        schema = self._file.schema_arrow
        self.names: list[str] = schema.names
        self.numeric = [any(test(kind) for test in _NUMERIC) for kind in schema.types]
        if any(map(is_text, schema.types)):  # pandas saves a column as text once it holds one "Infinity"
            for top in self._file.iter_batches(SAMPLE_ROWS, use_threads=False):
                for place, column in enumerate(top.columns):
                    self.numeric[place] |= is_text(column.type) and mostly_numbers(column.to_pylist())
                break

    def parts(self, numbers: list[int], others: list[int]) -> Iterator[pa.RecordBatch]:
        for batch in self._file.iter_batches(_BATCH_ROWS, use_threads=False):
            yield batch.select([*numbers, *others])
