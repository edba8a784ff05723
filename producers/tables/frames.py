"""Feature rows from a table that is already in memory."""

from typing import Any

import pyarrow as pa

from producers.tables.cells import holds_numbers, to_matrix, to_numbers
from producers.tables.layout import Layout
from wire.errors import InputError
from wire.records import Rows


def from_frame(frame: Any) -> Rows:
    """pandas, Polars, Arrow or a dict of columns. The same columns are left out as from a file, and no row."""
    try:
        table = pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"cannot read the data frame: {error}") from None
    columns = [column.combine_chunks() for column in table.columns]
    layout = Layout(table.column_names, [holds_numbers(column) for column in columns])
    return Rows(layout.columns, to_matrix([to_numbers(columns[at], layout.names[at])[0] for at in layout.features]))
