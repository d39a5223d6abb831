"""From a table's rows to merged cells, in steps of which none holds more than a block or a piece of them.

1. `read_blocks` streams each file, and keeps each block's indices and values.
2. `merge_blocks` gives each block its final indices, and deals its rows into ranges of the first two.
3. Each range's rows, still in the files' order, are merged into one piece.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from pipelines.base.errors import UserError
from pipelines.base.storage import Held, Location
from pipelines.data.executor import DataExecutor, RayDataExecutor
from pipelines.data.reading import Source, is_unpacked
from pipelines.tasks.tensor.cells import Cells
from pipelines.tasks.tensor.corpus import MOST_CELLS
from swift import SparseTensor

PIECE_ROWS = 1 << 21
"""About so many rows are in a block or a piece. A table of no more is read in the caller's process."""
_BYTES_PER_ROW = 16
"""On disk, at least. A compressed file's rows are not known before it is read."""
_PROBES = 256
"""Rows of each piece, from which its range is chosen."""

Rows = tuple[np.ndarray, np.ndarray]
"""Indices (rows x order) and values."""


@dataclass(frozen=True)
class Block:
    name: str
    """Its own among the executor's tables."""
    rows: int
    note: Any


def require_small(location: Location, cells: int) -> None:
    """For what is read in one process."""
    if cells > MOST_CELLS:
        raise UserError(
            f"{location.path} has about {cells:,} nonzeros, over the limit of {MOST_CELLS:,} for one process; "
            "take a part, or give train or search an unpacked table or .tns file."
        )


def _pieces(source: Source) -> int:
    return math.ceil(max(source.estimated_rows, source.size / _BYTES_PER_ROW, 1) / PIECE_ROWS)


def executor_for(source: Source, scratch: Location | None) -> DataExecutor:
    """Ray Data, with its tables in `scratch`, if the table is large and other processes can read it."""
    if scratch and _pieces(source) > 1 and not (isinstance(source.location, Held) or is_unpacked(source.location)):
        return RayDataExecutor(scratch)
    require_small(source.location, source.estimated_rows)
    return DataExecutor()


def read_blocks(
    executor: DataExecutor, source: Source, parse: Callable[[str, pa.Table, Callable[[int], str]], tuple[Rows, Any]]
) -> list[Block]:
    """`parse` takes a block's name, its rows and a function that says where a row stands. It may add a small note."""
    most = PIECE_ROWS

    def read(job: tuple[int, Source]) -> tuple[list[Block], Counter[str]]:
        (number, files), blocks = job, list[Block]()
        for table in files.gathered(most):
            name = f"{number}-{len(blocks)}"
            rows, note = parse(name, table, lambda row: _place(files, sum(block.rows for block in blocks) + row))
            _put(executor, f"read/{name}", rows)
            blocks.append(Block(name, len(table), note))
        return blocks, files.skipped

    results = executor.map(read, list(enumerate(source.cut(_pieces(source)))))
    source.skipped.clear()
    for _, skipped in results:
        source.skipped.update(skipped)
    if not (found := [block for blocks, _ in results for block in blocks]):
        raise source.empty()
    return found


def merge_blocks(
    executor: DataExecutor,
    blocks: Sequence[Block],
    shape: Sequence[int],
    recode: Callable[[str, np.ndarray], np.ndarray],
) -> tuple[Cells, list[str]]:
    """The cells, and notes on them. `recode` takes a block's name and indices, and gives the final ones."""
    names, stride = [block.name for block in blocks], max(1, PIECE_ROWS // _PROBES)

    def keys(indices: np.ndarray) -> np.ndarray:
        return indices[:, 0].astype(np.int64) * shape[1] + indices[:, 1]

    def code(name: str) -> np.ndarray:
        indices, values = _get(executor, f"read/{name}")
        indices = recode(name, indices).astype(np.int32)
        _put(executor, f"coded/{name}", (indices, values))
        return keys(indices[::stride])

    probes = np.sort(np.concatenate(executor.map(code, names)))
    executor.forget("read")
    if not isinstance(executor, RayDataExecutor):
        rows = _joined([_get(executor, f"coded/{name}") for name in names])
        executor.forget("coded")
        return merged_cells(*rows, shape)
    count = math.ceil(sum(block.rows for block in blocks) / PIECE_ROWS)
    edges = np.unique(probes[len(probes) * np.arange(1, count) // count])

    def deal(name: str) -> None:
        indices, values = _get(executor, f"coded/{name}")
        ranges = np.searchsorted(edges, keys(indices), "right").astype(np.min_scalar_type(len(edges)))
        order = np.argsort(ranges, kind="stable")
        _put(executor, f"dealt/{name}", (indices[order], values[order]), np.bincount(ranges, minlength=len(edges) + 1))

    def merge(number: int) -> int:
        indices, values = _joined(list(map(_rows, dealt(number))))
        _put(executor, f"merged/{number}", SparseTensor(indices, values, shape).entries())
        return int(np.count_nonzero(values))

    executor.map(deal, names)
    executor.forget("coded")
    dealt = executor.shuffled([f"dealt/{name}" for name in names], len(edges) + 1)
    listed = sum(executor.map(merge, range(len(edges) + 1)))
    executor.forget("dealt")
    starts = [edge * math.prod(shape[2:]) for edge in [0, *edges.tolist()]]
    cells = Cells(
        tuple(shape), lambda number: SparseTensor(*_get(executor, f"merged/{number}"), shape), executor, starts
    )
    return cells, _notes(cells, listed)


def merged_cells(indices: np.ndarray, values: np.ndarray, shape: Sequence[int]) -> tuple[Cells, list[str]]:
    """As `merge_blocks`, for rows that this process holds."""
    cells = Cells.of(SparseTensor(indices, values, shape))
    return cells, _notes(cells, int(np.count_nonzero(values)))


def _notes(cells: Cells, listed: int) -> list[str]:
    missing = int(cells.stats.missing.sum())
    merged = listed - int(cells.stats.nonzeros.sum()) - missing
    notes = [f"{merged:,} repeated {'cell was' if merged == 1 else 'cells were'} merged by adding"] * bool(merged)
    unknown = f"{missing:,} {'cell has' if missing == 1 else 'cells have'} no value: missing, and not taken for 0"
    return notes + [unknown] * bool(missing)


def _place(source: Source, row: int) -> str:
    """Of a table in which no row is left out."""
    for part in source.parts:
        for _, numbers in part.cells({}):
            if row < len(numbers):
                return f"{part.file.path}, {part.unit} {numbers[row]}"
            row -= len(numbers)
    raise IndexError(row)


def _put(executor: DataExecutor, name: str, rows: Rows, lengths: np.ndarray | None = None) -> None:
    executor.put(name, {**{f"index{mode}": own for mode, own in enumerate(rows[0].T)}, "value": rows[1]}, lengths)


def _get(executor: DataExecutor, name: str) -> Rows:
    return _rows(executor.get(name))


def _rows(piece: pa.RecordBatch) -> Rows:
    *indices, values = (column.to_numpy() for column in piece.columns)
    return np.stack(indices, axis=1), values


def _joined(parts: Sequence[Rows]) -> Rows:
    return np.concatenate([indices for indices, _ in parts]), np.concatenate([values for _, values in parts])
