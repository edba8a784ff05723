"""Logs with a header line and a separator: Zeek's tab-separated files and nfdump's CSV."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from producers.logs.format import Format
from producers.logs.lines import Unreadable
from wire.columns import Columns

_SEPARATORS = "\t,;|"
_ZEEK_HEADER = "#fields"
_NOT_A_RECORD = re.compile(r'[\s,;|"]*(#|$|Summary|No match)', re.IGNORECASE)


class Delimited:
    """Headers may come again, and with other fields, where logs were joined or have rotated."""

    def __init__(self, log_format: Format) -> None:
        self.format = log_format
        self._separator = ""
        self._names: list[str] = []
        self._summary_lines = 0  # nfdump ends with "Summary", a header and a line of totals

    @classmethod
    def detect(cls, line: bytes, formats: Sequence[type[Format]]) -> Self | None:
        names = _header(line)[1]
        return next((cls(kind()) for kind in formats if kind.matches(names)), None)

    def parse(self, block: bytes, unreadable: Unreadable) -> Iterator[Columns]:
        start = 0
        for header, after in self._headers(block):
            yield from self._rows(block, start, header, unreadable)
            (self._separator, self._names), start = _header(block[header:after]), after
        yield from self._rows(block, start, len(block), unreadable)

    def _headers(self, block: bytes) -> Iterator[tuple[int, int]]:
        """Where each header line starts and ends. After the first, only lines that start like it are tried."""
        at = 0
        while at < len(block):
            if self._names:
                mark = b"#" if self._names[0] == _ZEEK_HEADER else self._names[0].encode() + self._separator.encode()
                if (found := block.find(mark, at)) < 0:
                    return
                at = max(at, block.rfind(b"\n", at, found) + 1)
            end = _LINE.match(block, at).end()  # type: ignore[union-attr]
            if self.format.matches(_header(block[at:end])[1]):
                yield at, end
            at = end

    def _rows(self, block: bytes, start: int, end: int, unreadable: Unreadable) -> Iterator[Columns]:
        if not self._names or start == end:
            return  # what stands above the first header is a title
        names = self._names[self._names[0] == _ZEEK_HEADER :]
        places = {
            field: str(names.index(name)) for field, name in self.format.spellings(names).items() if name in names
        }
        odd: list[str] = []

        def set_aside(row: Any) -> str:
            odd.append(row.text)
            return "skip"

        table = pyarrow.csv.read_csv(
            pa.py_buffer(block)[start:end],
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=end - start + 1, column_names=list(map(str, range(len(names))))
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator, quote_char=self._separator != "\t" and '"', invalid_row_handler=set_aside
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(["0", *places.values()], pa.string()),
                null_values=["", "-"],
                strings_can_be_null=True,
                include_columns=list({"0", *places.values()}),
            ),
        )
        self._count(odd, len(names), unreadable)
        if len(table):
            columns = Columns({field: table[place].combine_chunks() for field, place in places.items()}, len(table))
            _leave_out_comments(columns, table)
            yield columns

    def _count(self, odd: list[str], wanted: int, unreadable: Unreadable) -> None:
        for line in (line for text in odd for line in text.splitlines()):
            self._summary_lines = 3 if line.startswith("Summary") else self._summary_lines - 1
            if self._summary_lines <= 0 and not _NOT_A_RECORD.match(line):
                unreadable(1, f"there are {line.count(self._separator) + 1} fields, and {wanted} in the header")


_LINE = re.compile(rb"[^\r\n]*[\r\n]*")


def _header(line: bytes) -> tuple[str, list[str]]:
    text = line[: 1 << 16].decode(errors="replace").replace("\0", "").strip()
    separator = max(_SEPARATORS, key=text.count)
    return separator, [name.strip() for name in next(csv.reader([text], delimiter=separator), [])]


def _leave_out_comments(columns: Columns, table: pa.Table) -> None:
    """Spreadsheets pad blank lines, comments and totals with separators, until they look like records."""
    last = table[max(table.column_names, key=int)]
    if last.null_count:
        blank = pc.and_(last.is_null(), pc.match_substring_regex(table["0"].fill_null(""), r"^\s*(#|$|Summary|flows)"))
        columns.keep(~blank.to_numpy())
