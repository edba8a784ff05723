"""`--verdicts`: one row for each scored row, in input order, as Parquet or CSV."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from wire.errors import InputError
from wire.files import naming, replacing
from wire.verdicts import VERDICT, Verdicts

_WRITERS = {".parquet": parquet.ParquetWriter, ".pq": parquet.ParquetWriter, ".csv": csv.CSVWriter}
_GROUP_ROWS = 1 << 16


class VerdictFile:
    """A context manager. The file appears when it is left without an error."""

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path)
        if self._path.suffix.lower() not in _WRITERS:
            raise InputError(f"{path}: the name of a verdicts file ends in .parquet or .csv")
        self._waiting: list[pa.Table] = []
        self._waiting_rows = 0

    def __enter__(self) -> Self:
        columns = Verdicts("", "", False, 0, np.zeros(0, VERDICT)).to_table().schema
        with naming(self._path), ExitStack() as stack:
            file = stack.enter_context(replacing(self._path))
            self._writer = stack.enter_context(_WRITERS[self._path.suffix.lower()](file, columns))
            stack.callback(self._flush)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        with naming(self._path):
            self._stack.__exit__(*failure)

    def write(self, verdicts: Iterable[Verdicts]) -> None:
        for batch in verdicts:
            self._waiting.append(batch.to_table())
            self._waiting_rows += len(batch.rows)
        if self._waiting_rows >= _GROUP_ROWS:
            with naming(self._path):
                self._flush()

    def _flush(self) -> None:
        if self._waiting:
            self._writer.write_table(pa.concat_tables(self._waiting))
        self._waiting, self._waiting_rows = [], 0
