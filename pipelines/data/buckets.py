"""From tables of ids to buckets of coded rows, in steps of which none holds more than a part of the rows.

1. `read_blocks` codes each block against its own distinct ids, and sorts those into groups by a hash.
2. `code_ids` merges each group over all blocks. The caller's process sorts the distinct ids, which gives the codes.
3. It then recodes each block, and cuts it by its first column into buckets. These follow each other in sorted order.

The codes depend on the ids alone, and not on how the rows were cut into files, blocks, groups or buckets.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.base.errors import UserError
from pipelines.data.coding import row_keys
from pipelines.data.executor import DataExecutor, Gather
from pipelines.data.reading import Source, is_unpacked

PART_ROWS = 1 << 21
"""About so many rows are in a block or a bucket."""
_PART_BYTES = 64 << 20
_MOST_GROUPS = 1024
_BYTE_HASHES = np.random.default_rng(0).integers(1 << 16, size=256, dtype=np.uint16)

Schema = Mapping[str, str]
"""Each column's name, and the name of the vocabulary that its codes point into."""
Sift = Callable[[str, pa.Table], tuple[pa.Table, pa.Table | None, Any]]
"""From a table's name and a block of it, to the rows to keep, those to set aside, and something small to remember."""


@dataclass(frozen=True)
class Block:
    name: str
    table: str
    rows: int


@dataclass(frozen=True)
class Blocks:
    schema: Schema
    tables: Sequence[str]
    groups: int
    blocks: Sequence[Block]
    """In the files' order."""
    aside: Sequence[str]
    """The names of the pieces that hold the ids of the rows that were set aside."""

    def rows(self, table: str) -> int:
        return sum(block.rows for block in self.blocks if block.table == table)


@dataclass(frozen=True)
class Buckets:
    executor: DataExecutor
    tables: Mapping[str, Gather]
    count: int

    def rows(self, table: str, bucket: int) -> pa.Table:
        """In the files' order: the `row_keys` as `key`, and the columns that hold no ids."""
        return pa.Table.from_batches(self.tables[table](bucket))


def read_blocks(
    executor: DataExecutor,
    sources: Mapping[str, Source],
    schema: Schema,
    sift: Sift = lambda _, block: (block, None, None),
) -> tuple[Blocks, dict[str, list[Any]]]:
    """Also what `sift` remembered of each table."""
    most_rows = PART_ROWS
    parts = {table: max(own.estimated_rows / most_rows, own.size / _PART_BYTES) for table, own in sources.items()}
    groups = min(max(1, math.ceil(sum(parts.values()))), _MOST_GROUPS)

    def read(job: tuple[str, int, Source]) -> tuple[list[Block], list[str], list[Any], Counter[str]]:
        table, number, source = job
        blocks, pieces, remembered = list[Block](), list[str](), list[Any]()
        for block in source.gathered(most_rows, 2 * _PART_BYTES):
            kept, aside, memory = sift(table, block)
            name = f"{table}-{number}-{len(remembered)}"
            remembered.append(memory)
            if len(kept):
                blocks.append(Block(name, table, len(kept)))
                _code_block(executor, name, kept, schema, groups)
            if aside is not None and len(aside):
                pieces.append(f"aside/{name}")
                executor.put(pieces[-1], {column: aside[column].combine_chunks() for column in aside.column_names})
        return blocks, pieces, remembered, source.skipped

    jobs = [
        (table, number, piece)
        for table, source in sources.items()
        for number, piece in enumerate(source.cut(math.ceil(parts[table])))
    ]
    # No other process can read an archive's files.
    here = any(is_unpacked(part.file) for source in sources.values() for part in source.parts)
    results = (DataExecutor() if here else executor).map(read, jobs)
    remembered: dict[str, list[Any]] = {table: [] for table in sources}
    for source in sources.values():
        source.skipped.clear()
    for (table, _, _), (_, _, memories, skipped) in zip(jobs, results, strict=True):
        remembered[table] += memories
        sources[table].skipped.update(skipped)
    for table, source in sources.items():
        if not remembered[table]:
            raise source.empty()
    blocks = [block for result in results for block in result[0]]
    return Blocks(schema, list(sources), groups, blocks, [name for result in results for name in result[1]]), remembered


def code_ids(executor: DataExecutor, read: Blocks) -> tuple[dict[str, pa.Array], dict[str, np.ndarray], Buckets]:
    """Each vocabulary's ids; how often the first table has each id in each column; and the rows.

    The first table's ids come first, in sorted order, then those that the second adds, and so on: a held-out
    table therefore changes no code of the tables before it.
    """
    if not read.blocks:
        return (
            {vocabulary: pa.array([], pa.string()) for vocabulary in read.schema.values()},
            {},
            Buckets(executor, {}, 0),
        )
    by_group = {
        name: executor.shuffled([f"ids/{name}-{block.name}" for block in read.blocks], read.groups)
        for name in _columns(read.schema)
    }
    executor.map(lambda group: _merge_group(executor, read, by_group, group), range(read.groups))
    executor.forget("ids")
    ids, uses, totals = {}, dict[str, np.ndarray](), {}
    for vocabulary, columns in _columns(read.schema).items():
        groups = [executor.get(f"groups/{vocabulary}-{group}") for group in range(read.groups)]
        if sum(pc.sum(pc.binary_length(group["id"]), min_count=0).as_py() for group in groups) >= 2**31 - 1:
            raise _too_long(columns[0])
        lengths, found = list(map(len, groups)), pa.Table.from_batches(groups).combine_chunks()
        del groups
        used = pc.sort_indices(found, [("table", "ascending"), ("id", "ascending")]).to_numpy()
        codes = np.empty(len(found), np.int32)
        codes[used] = np.arange(len(used), dtype=np.int32)
        executor.put(f"codes/{vocabulary}", {"code": codes}, lengths)
        ids[vocabulary], totals[vocabulary] = found["id"].chunk(0).take(used), found["total"].to_numpy()[used]
        uses |= {column: found[column].to_numpy()[used] for column in columns}
    executor.forget("groups")
    sizes = [len(ids[vocabulary]) for vocabulary in read.schema.values()]
    before = np.cumsum(next(iter(totals.values())))
    starts = np.unique(np.searchsorted(before, np.arange(PART_ROWS, before[-1], PART_ROWS), "right"))
    places = {
        name: executor.shuffled([f"places/{name}-{group}" for group in range(read.groups)], len(read.blocks))
        for name in _columns(read.schema)
    }
    executor.map(lambda number: _deal(executor, read, places, number, sizes, starts), range(len(read.blocks)))
    executor.forget("rows", "places", "codes")
    dealt = {table: [f"dealt/{block.name}" for block in read.blocks if block.table == table] for table in read.tables}
    count = len(starts) + 1
    return ids, uses, Buckets(executor, {table: executor.shuffled(own, count) for table, own in dealt.items()}, count)


def _columns(schema: Schema) -> dict[str, list[str]]:
    return {vocabulary: [name for name, own in schema.items() if own == vocabulary] for vocabulary in schema.values()}


def _distinct(chunks: Sequence[pa.Array], column: str) -> tuple[pa.Array, np.ndarray]:
    """The distinct ids, and where each of the chunks' is among them."""
    try:
        coded = pa.chunked_array(chunks, pa.string()).dictionary_encode().chunks
    except pa.ArrowCapacityError:
        raise _too_long(column) from None
    places = np.concatenate([np.empty(0, np.int32), *(chunk.indices.to_numpy() for chunk in coded)])
    return coded[-1].dictionary if coded else pa.array([], pa.string()), places


def _too_long(column: str) -> UserError:
    return UserError(f"The distinct {column} ids hold over 2 GB of text; use shorter ids.")


def _hashes(ids: pa.Array) -> np.ndarray:
    """The sum of a random number for each byte. Anagrams meet, which only makes a group a little larger."""
    _, offsets, text = ids.buffers()
    edges = np.frombuffer(offsets, np.int32)[ids.offset :][: len(ids) + 1]
    sums = np.zeros(edges[-1] + 1, np.uint16)
    np.cumsum(_BYTE_HASHES[np.frombuffer(text, np.uint8)[: edges[-1]]], out=sums[1:], dtype=np.uint16)
    return np.diff(sums[edges])


def _code_block(executor: DataExecutor, name: str, block: pa.Table, schema: Schema, groups: int) -> None:
    rows = {column: block[column].to_numpy() for column in block.column_names if column not in schema}
    for vocabulary, columns in _columns(schema).items():
        ids, places = _distinct([chunk for column in columns for chunk in block[column].chunks], columns[0])
        group = _hashes(ids) % np.uint16(groups)
        order = np.argsort(group, kind="stable")
        moved = np.empty(len(ids), np.int32)
        moved[order] = np.arange(len(ids), dtype=np.int32)
        rows |= dict(zip(columns, moved[places].reshape(len(columns), -1), strict=True))
        uses = {column: np.bincount(rows[column], minlength=len(ids)).astype(np.int32) for column in columns}
        executor.put(f"ids/{vocabulary}-{name}", {"id": ids.take(order), **uses}, np.bincount(group, minlength=groups))
    executor.put(f"rows/{name}", rows)


def _merge_group(executor: DataExecutor, read: Blocks, by_group: Mapping[str, Gather], group: int) -> None:
    """For each id: the first table that has it, its uses there if that is the first of all, and its `total` of rows."""
    for vocabulary, columns in _columns(read.schema).items():
        pieces = by_group[vocabulary](group)
        ids, places = _distinct([piece["id"] for piece in pieces], columns[0])
        lengths, first = list(map(len, pieces)), np.full(len(ids), len(read.tables), np.int8)
        uses = {name: np.zeros(len(ids), np.int64) for name in (*columns, "total")}
        for block, piece, own in zip(read.blocks, pieces, np.split(places, np.cumsum(lengths)[:-1]), strict=True):
            first[own] = np.minimum(first[own], read.tables.index(block.table))
            uses["total"][own] += piece[columns[0]].to_numpy()
            if block.table == read.tables[0]:
                for column in columns:
                    uses[column][own] += piece[column].to_numpy()
        executor.put(f"places/{vocabulary}-{group}", {"place": places}, lengths)
        executor.put(f"groups/{vocabulary}-{group}", {"id": ids, "table": first, **uses})


def _deal(
    executor: DataExecutor,
    read: Blocks,
    places: Mapping[str, Gather],
    number: int,
    sizes: Sequence[int],
    starts: np.ndarray,
) -> None:
    block, codes = read.blocks[number], {}
    for name, of_block in places.items():
        groups = zip(executor.pieces(f"codes/{name}", 0, read.groups), of_block(number), strict=True)
        codes[name] = np.concatenate([every[0].to_numpy()[own[0].to_numpy()] for every, own in groups])
    table = executor.get(f"rows/{block.name}")
    rows = np.stack([codes[vocabulary][table[column].to_numpy()] for column, vocabulary in read.schema.items()], 1)
    bucket = np.searchsorted(starts, rows[:, 0], "right").astype(np.min_scalar_type(len(starts)))
    order = np.argsort(bucket, kind="stable")
    others = {name: table[name].take(order) for name in table.schema.names if name not in read.schema}
    lengths = np.bincount(bucket, minlength=len(starts) + 1)
    executor.put(f"dealt/{block.name}", {"key": row_keys(rows, sizes)[order], **others}, lengths)
