"""Users' ids into dense codes that depend on the ids alone, not on how files were cut into blocks."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.base.errors import UserError
from pipelines.data.reading import Source, is_unpacked

BYTES_PER_ROW = 120
"""Preparation's peak memory for each row, in the process that merges the blocks."""
TELLING_ROWS = 8
"""Fewer rows say nothing on whether they were read rightly."""
_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def read_blocks(sources: Mapping[str, Source], *, on_ray: bool) -> dict[str, pa.Table]:
    """Each table, with every block's ids coded against a dictionary of that block's own."""
    _refuse_too_many(sources)
    tables = {}
    for split, source in sources.items():
        if on_ray and not is_unpacked(source.location):
            coded = source.dataset(_code_block).iter_batches(batch_size=None, batch_format="pyarrow")
            blocks = map(source.complete, coded)
        else:
            blocks = map(_code_block, source.blocks())
        tables[split] = pa.concat_tables(blocks)
        if not len(tables[split]):
            raise source.empty()
    return tables


def code_ids(tables: Mapping[str, pa.Table], names: Sequence[str]) -> tuple[pa.Array, dict[str, np.ndarray]]:
    """One vocabulary for the named columns, and each table's codes as int32 [rows, columns].

    The first table's ids come first, in sorted order, then those that the second adds, and so on: a held-out
    table therefore changes no code of the tables before it.
    """
    chunks = [chunk for table in tables.values() for name in names for chunk in table[name].chunks]
    try:
        merged = pa.chunked_array(chunks).unify_dictionaries()
    except pa.ArrowCapacityError:
        raise UserError(f"The distinct {names[0]} ids hold over 2 GB of text; use shorter ids.") from None
    ids = merged.chunk(0).dictionary
    flat = np.concatenate([chunk.indices.to_numpy() for chunk in merged.chunks])
    del merged
    ends = np.cumsum([len(table) * len(names) for table in tables.values()])
    pieces = np.split(flat, ends[:-1])
    first_table = np.full(len(ids), len(tables))
    for index in reversed(range(len(tables))):
        first_table[pieces[index]] = index
    order = pc.sort_indices(
        pa.table([first_table, ids], ["table", "id"]), [("table", "ascending"), ("id", "ascending")]
    )
    used = order.to_numpy()[: np.count_nonzero(first_table < len(tables))]
    code = np.zeros(len(ids), np.int32)
    code[used] = np.arange(len(used))
    codes = {split: code[piece].reshape(len(names), -1).T for split, piece in zip(tables, pieces, strict=True)}
    return ids.take(used), codes


def understood(sources: Mapping[str, Source]) -> tuple[list[str], list[str]]:
    """Notes on how the tables were read, with the first one's first rows; and the reader's warnings."""
    first, *others = sources.values()
    notes = [first.note, *first.examples, *(source.note for source in others)]
    return notes, [warning for source in sources.values() for warning in source.warnings]


def counts_rows(ids: pa.Array, rows: int) -> bool:
    """Whether the distinct `ids` of so many rows are a whole number for each, with few gaps, as a saved index is."""
    if not len(ids) == rows >= TELLING_ROWS or not pc.all(pc.match_substring_regex(ids, r"^\d{1,18}$")).as_py():
        return False
    least, most = (end.as_py() for end in pc.min_max(ids.cast(pa.int64())).values())
    return most - least < 2 * rows


def row_keys(rows: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """One int64 for each row of codes, ordered as the rows are."""
    if np.prod(sizes, dtype=float) >= 2**63:
        raise UserError(f"{' x '.join(f'{size:,}' for size in sizes)} possible rows are over the limit of 2^63.")
    return np.ravel_multi_index(tuple(rows.T), tuple(sizes))


def distinct_rows(rows: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """The distinct rows in sorted order."""
    keys = row_keys(rows, sizes)
    keys.sort()
    keys = keys[starts_of_runs(keys)]
    distinct = np.empty((len(keys), len(sizes)), rows.dtype)
    for axis in reversed(range(len(sizes))):
        distinct[:, axis] = keys % sizes[axis]
        keys //= sizes[axis]
    return distinct


def starts_of_runs(keys: np.ndarray) -> np.ndarray:
    """Whether each of the sorted keys differs from the one before."""
    starts = np.ones(len(keys), bool)
    starts[1:] = keys[1:] != keys[:-1]
    return starts


def rows_among(rows: np.ndarray, others: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """Whether each row is one of `others`, which are sorted."""
    keys, known = row_keys(rows, sizes), row_keys(others, sizes)
    return np.searchsorted(known, keys, "left") < np.searchsorted(known, keys, "right")


def look_up(ids: pa.Array | pa.ChunkedArray, vocabulary: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Each id's code, or -1."""
    return pc.index_in(ids, vocabulary).fill_null(-1).to_numpy().astype(np.int64)


def machine_memory() -> int:
    """In a container, the container's limit."""
    limits = (file.read_text().strip() for file in _CONTAINER_LIMITS if os.access(file, os.R_OK))
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdecimal())])


def _code_block(block: pa.Table) -> pa.Table:
    columns = [column.dictionary_encode() if pa.types.is_string(column.type) else column for column in block.columns]
    return pa.table(columns, block.column_names)


def _refuse_too_many(sources: Mapping[str, Source]) -> None:
    rows = sum(source.estimated_rows for source in sources.values())
    memory = machine_memory()
    if rows * BYTES_PER_ROW > memory:
        raise UserError(
            f"{next(iter(sources.values())).location.path} has about {rows:,} rows, which need "
            f"{rows * BYTES_PER_ROW / 1e9:,.1f} GB to prepare, and this machine has {memory / 1e9:,.1f} GB; "
            "use a larger machine or a part of the data."
        )
