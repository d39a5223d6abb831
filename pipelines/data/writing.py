"""Streams of tables into Parquet or CSV files."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from pipelines.base import progress, storage
from pipelines.base.storage import Location

ENDINGS = (".parquet", ".csv")
_FORMULA_START = r"^'*(\s*[=+\-@]|[\t\r])"
"""The reader takes one apostrophe off, so a text that has one of its own there gets a second."""
_PLAIN_NUMBER = r"^-\d+(\.\d+)?$"


def write_tables(tables: Iterator[pa.Table], out: Location) -> int:
    """Write one or more tables of one schema as they come, and count their rows. The file appears when it is whole."""
    is_csv = out.path.lower().endswith(".csv")
    tables = _as_text(tables) if is_csv else tables
    first, rows = next(tables), 0
    with storage.writing(out) as stream:
        kind = pyarrow.csv.CSVWriter if is_csv else pq.ParquetWriter
        with kind(stream, first.schema) as writer:
            for table in itertools.chain([first], tables):
                writer.write_table(table)
                rows += len(table)
    return rows


def _as_text(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """With an apostrophe before each text that a spreadsheet would run as a formula."""
    marked = 0
    for table in tables:
        names = _marked(pa.array(table.column_names))[0].to_pylist()
        columns = [_marked(column) for column in table.columns]
        marked += sum(count for _, count in columns)
        yield pa.table([column for column, _ in columns], names)
    if marked:
        progress.say(
            f"Put ' before the text of {marked:,} cells that a spreadsheet would take for formulas; "
            "geoswift reads them back as they were. For other programs, write Parquet."
        )


def _marked(cells: pa.Array | pa.ChunkedArray) -> tuple[pa.Array | pa.ChunkedArray, int]:
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if not (pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)):
        return cells, 0
    risky = pc.and_not(pc.match_substring_regex(cells, _FORMULA_START), pc.match_substring_regex(cells, _PLAIN_NUMBER))
    count = pc.sum(risky, min_count=0).as_py()
    return (pc.if_else(risky, pc.utf8_replace_slice(cells, 0, 0, "'"), cells) if count else cells), count
