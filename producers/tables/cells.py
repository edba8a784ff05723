"""Cells of text into numbers, for columns that Arrow's quick conversion refuses."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wire.errors import InputError
from wire.records import Matrix

SAMPLE_ROWS = 200  # from the top of a table; they decide which columns are numeric
MISSING = ["", "-", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None"]
_NUMBER = r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?|nan)"
_MINUS = "\N{MINUS SIGN}"
_GROUPING = ".,' \N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_DRESSED = rf"[-+({_MINUS}$€£ ]*[.,]?\d[\d{_GROUPING}]*(e[-+]?\d+)?[-%)$€£ ]*[a-z/]{{0,5}}"  # 1,234 or 12 kB or (5)
_NUMERIC = re.compile(f"{_NUMBER}|{_DRESSED}|true|false", re.IGNORECASE)
_ADDRESS = re.compile(r"\d+(\.\d+){3}")


def is_number(cell: str) -> bool:
    """However it is written, so that an odd spelling is reported and does not turn its column into text."""
    return bool(_NUMERIC.fullmatch(cell.strip())) and not _ADDRESS.fullmatch(cell.strip())


def mostly_numbers(cells: Iterable[str | None]) -> bool:
    filled = [cell for cell in set(cells) if cell and cell.strip() not in MISSING]
    return 2 * sum(map(is_number, filled)) >= len(filled)


def decimal_mark(cells: Iterable[str]) -> str:
    """A comma, if some cell has one that cannot be a thousands separator."""
    plain = re.compile(r"[-+]?(?![1-9]\d{0,2},\d{3}$)\d*,\d+([eE][-+]?\d+)?")
    return "," if any("," in cell and plain.fullmatch(cell.strip()) for cell in cells) else "."


def to_numbers(column: pa.Array, name: str, decimal: str = ".") -> tuple[pa.Array, pa.Array]:
    """The column as float32, and the words that stood in place of numbers. An ambiguous number is refused."""
    if not _is_text(column.type):
        return column.cast(pa.float32(), safe=False), pa.array([], pa.string())
    written = pc.utf8_trim_whitespace(column.cast(pa.string()))
    text = pc.utf8_lower(written)
    if decimal == ",":  # beside decimal commas, 1.234 may well mean 1234
        text = pc.replace_substring(
            pc.replace_substring_regex(text, r"^([-+]?[1-9]\d?\d?)\.(\d{3})$", r"\1'\2"), ",", "."
        )
    text = pc.if_else(pc.equal(text, "true"), "1", pc.if_else(pc.equal(text, "false"), "0", text))
    good = pc.match_substring_regex(text, f"^{_NUMBER}$")
    words = written.filter(pc.invert(pc.or_(good, pc.is_in(written, pa.array(MISSING)))))
    if len(dressed := words.filter(pc.match_substring_regex(words, f"^{_DRESSED}$", ignore_case=True))):
        raise InputError(
            f"the column {name!r} holds {dressed[0].as_py()[:40]!r}; save numbers plainly, as in 1234{decimal}5, "
            "with no thousands separators or units"
        )
    return pc.if_else(good, text, None).cast(pa.float32()), words


def to_matrix(columns: list[pa.Array]) -> Matrix:
    """From float32 columns. Nulls become NaN."""
    batch = pa.record_batch(columns, [str(place) for place in range(len(columns))])
    return np.ascontiguousarray(batch.to_tensor(null_to_nan=True, row_major=False).to_numpy())


def holds_numbers(column: pa.Array) -> bool:
    """Text can too: pandas saves a column as text once it holds one "Infinity"."""
    if _is_text(column.type):
        return mostly_numbers(column[:SAMPLE_ROWS].to_pylist())
    kinds = pa.types
    return any(
        test(column.type)
        for test in (kinds.is_integer, kinds.is_floating, kinds.is_decimal, kinds.is_boolean, kinds.is_null)
    )


def _is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return bool(kind in (pa.string(), pa.large_string(), pa.string_view()))
