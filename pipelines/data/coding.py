"""Ids as dense codes, and rows of codes as sortable keys."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.base.errors import UserError
from pipelines.data.reading import Source
from swift.memory import machine_memory

BYTES_PER_ROW = 120
"""Preparation's peak memory for each row, where one process does it all."""
TELLING_ROWS = 8
"""Fewer rows say nothing on whether they were read rightly."""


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
    return rows_of_keys(keys, sizes, rows.dtype)


def rows_of_keys(keys: np.ndarray, sizes: Sequence[int], dtype: npt.DTypeLike = np.int32) -> np.ndarray:
    rows, rest = np.empty((len(keys), len(sizes)), dtype), keys.copy()
    for axis in reversed(range(len(sizes))):
        np.divmod(rest, sizes[axis], out=(rest, rows[:, axis]), casting="unsafe")
    return rows


def starts_of_runs(keys: np.ndarray) -> np.ndarray:
    """Whether each of the sorted keys differs from the one before."""
    starts = np.ones(len(keys), bool)
    starts[1:] = keys[1:] != keys[:-1]
    return starts


def rows_among(rows: np.ndarray, others: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """Whether each row is one of `others`, which are sorted."""
    return keys_among(row_keys(rows, sizes), row_keys(others, sizes))


def keys_among(keys: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Whether each key is one of `known`, which are sorted."""
    return np.searchsorted(known, keys, "left") < np.searchsorted(known, keys, "right")


def look_up(ids: pa.Array | pa.ChunkedArray, vocabulary: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Each id's code, or -1."""
    return pc.index_in(ids, vocabulary).fill_null(-1).to_numpy().astype(np.int64)


def mostly_among(ids: pa.Array, vocabulary: pa.Array) -> bool:
    return 2 * int((look_up(ids, vocabulary) >= 0).sum()) > len(ids)


def refuse_too_many(sources: Mapping[str, Source], bytes_per_row: int) -> None:
    rows = sum(source.estimated_rows for source in sources.values())
    memory = machine_memory()
    if rows * bytes_per_row > memory:
        raise UserError(
            f"{next(iter(sources.values())).location.path} has about {rows:,} rows, which need "
            f"{rows * bytes_per_row / 1e9:,.1f} GB to prepare, and this machine has {memory / 1e9:,.1f} GB; "
            "use a larger machine or a part of the data."
        )
