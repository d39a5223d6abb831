"""A list of ids that a model should know, which settles what the file alone leaves open."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from pipelines.base.errors import UserError
from pipelines.base.storage import Held, Location
from pipelines.data.reading.columns import by_name
from pipelines.data.reading.folders import list_files
from pipelines.data.reading.settings import Column, ReadSettings
from pipelines.data.reading.table import open_table
from pipelines.data.reading.text import BLOCK_CHARACTERS, TextFile


def read_ids(
    location: Location, column: Column, settings: ReadSettings, known: pa.Array, unlike: Column | None = None
) -> tuple[pa.Array, Sequence[str]]:
    """The distinct ids in the file's order, perhaps none, and warnings.

    One id a line looks like a table where ids hold commas, and like a header where the first is `code`. So whole
    lines are taken if more of them are `known`, unless the settings say how the file is written. A list
    that is headed as the column `unlike` is refused.
    """
    is_open = settings.separator is None and settings.header is None and not (column.pick or settings.skip_lines)
    lines = _lines(location, settings, known) if is_open else None
    if lines is not None and not len(lines):
        return lines, []
    whole = 0 if lines is None else _count_known(lines, known)
    try:
        source = open_table(location, [column], settings)
        blocks = [
            block[column.name].combine_chunks()
            for part in source.parts
            for block in map(source.complete, part.blocks())
        ]
    except UserError:
        if lines is None or 2 * whole <= len(lines):
            raise
        return _without_header(lines, column, known), []
    ids = pa.chunked_array(blocks, pa.string()).unique()
    names = source.parts[0].names
    if lines is not None and not _count_known(lines[:1], known) and len(lines[0].as_py()) > 1:
        _refuse_heading(location, lines[:1].to_pylist(), column, unlike)
    if len(names) == 1 and not names[0].isdecimal():
        _refuse_heading(location, names, column, unlike)
    if lines is not None and (whole > (found := _count_known(ids, known)) or (whole == found > 0 and len(names) > 1)):
        return _without_header(lines, column, known), []
    return ids, source.warnings


def read_ids_by_key(
    location: Location, key: Column, column: Column, settings: ReadSettings, known: pa.Array
) -> tuple[pa.Table, Sequence[str]] | None:
    """Rows of a key and an id, and warnings; or None, if this is a plain list of ids.

    Without a header that names the key, it is such a table if most of its second column is `known`.
    """
    try:
        source = open_table(location, [key, replace(column, known=known)], settings, lists=True)
    except UserError:
        return None
    if by_name(source.parts[0].names, [key], plurals=True):
        blocks = [block for part in source.parts for block in part.blocks()]
        nothing = pa.table(dict.fromkeys((key.name, column.name), pa.array([], pa.string())))
        return pa.concat_tables(blocks) if blocks else nothing, source.warnings
    try:
        table, lines = source.read(), _lines(location, settings, known)
    except UserError:
        return None
    if 2 * _count_known(table[column.name], known) <= len(table) or (
        lines and 2 * _count_known(lines, known) > len(lines)
    ):
        return None
    return table, [
        *source.warnings,
        f"{location.path} names no columns, and is read as rows of a {key.name} and an id.",
    ]


def _refuse_heading(location: Location, names: Sequence[str], column: Column, unlike: Column | None) -> None:
    if unlike and by_name(names, [unlike], plurals=True) and not by_name(names, [column], plurals=True):
        raise UserError(
            f"{location.path} is headed {names[0][:40]!r}, so it lists {unlike.name}s and not {column.name}s; "
            f"give a column named {column.name}."
        )


def _lines(location: Location, settings: ReadSettings, known: pa.Array) -> pa.Array | None:
    """The distinct trimmed lines, without quotes that are no part of an id, if this is one text file."""
    if isinstance(location, Held):
        return None
    first, *others = list_files(location)
    try:
        with closing(TextFile(first, settings.encoding)) as file:
            text = "".join(iter(lambda: file.take(BLOCK_CHARACTERS), ""))
    except (UserError, OSError):
        return None
    lines = pc.utf8_trim_whitespace(pa.array(text.split("\n"), pa.string()))
    unquoted = pc.replace_substring(pc.utf8_slice_codeunits(lines, 1, -1), '""', '"')
    quoted = pc.match_substring_regex(lines, r'^"([^"]|"")*"$')
    lines = pc.if_else(pc.and_not(quoted, pc.is_in(lines, known)), unquoted, lines)
    return None if others else lines.filter(pc.not_equal(lines, "")).unique()


def _count_known(ids: pa.Array, known: pa.Array) -> int:
    return pc.sum(pc.is_in(ids, known), min_count=0).as_py()


def _without_header(lines: pa.Array, column: Column, known: pa.Array) -> pa.Array:
    is_header = not _count_known(lines[:1], known) and by_name(lines[:1].to_pylist(), [column], plurals=True)
    return lines[1:] if is_header else lines
