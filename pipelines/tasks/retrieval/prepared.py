"""The last steps of preparing link and rank data: from buckets of rows to splits in memory, or to Parquet shards.

A split's files in `shards/split=<name>/`, taken in the order of their names, hold its distinct rows in sorted order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from pipelines.base import storage
from pipelines.base.storage import Location
from pipelines.data import buckets
from pipelines.data.buckets import Schema
from pipelines.data.coding import BYTES_PER_ROW, refuse_too_many, rows_of_keys
from pipelines.data.executor import DataExecutor, RayDataExecutor
from pipelines.data.reading import Source
from pipelines.tasks.contract import SavedModel
from pipelines.tasks.model_files import write_model
from pipelines.tasks.retrieval.coded import SPLITS, Coded


@dataclass(frozen=True)
class Settled:
    splits: dict[str, np.ndarray]
    """Without rows, if those went to shards."""
    counts: dict[str, int]
    unseen: dict[str, np.ndarray]
    """For each vocabulary, whether train lacks each id."""
    remembered: list[Any]


@contextmanager
def executor_for(sources: Mapping[str, Source], out: Location | None, drivers_bytes: int) -> Iterator[DataExecutor]:
    """Ray Data, if there is a folder to prepare into. This process then needs `drivers_bytes` for each row."""
    refuse_too_many(sources, BYTES_PER_ROW if out is None else drivers_bytes)
    if out is None:
        yield DataExecutor()
        return
    scratch = storage.child(out, "scratch")
    try:
        yield RayDataExecutor(scratch)
    finally:
        storage.remove(scratch)


def permutation(random: np.random.Generator, count: int) -> np.ndarray:
    """`random.permutation(count)`, in half the memory."""
    order = np.arange(count, dtype=np.int32 if count < 2**31 else np.int64)
    random.shuffle(order)
    return order


def settle(
    executor: DataExecutor,
    count: int,
    split: Callable[[int], tuple[Mapping[str, np.ndarray], Any]],
    schema: Schema,
    sizes: Sequence[int],
    out: Location | None,
) -> Settled:
    """`split` gives each of `count` buckets' sorted keys by split, and something small to remember."""
    lengths = dict(zip(schema.values(), sizes, strict=True))

    def work(bucket: int) -> tuple[dict[str, np.ndarray], dict[str, int], Any]:
        keys, memory = split(bucket)
        rows = {name: rows_of_keys(keys[name], sizes) for name in SPLITS}
        seen = {vocabulary: np.zeros(length, bool) for vocabulary, length in lengths.items()}
        for column, vocabulary in zip(rows["train"].T, schema.values(), strict=True):
            seen[vocabulary][column] = True
        for vocabulary, own in seen.items():
            executor.put(f"seen/{vocabulary}-{bucket}", {"seen": own})
        if out is not None:
            for name in SPLITS:
                _write_shard(out, name, bucket, rows[name], schema)
                rows[name] = rows[name][:0].copy()
        return rows, {name: len(keys[name]) for name in SPLITS}, memory

    rows, counts, remembered = zip(*executor.map(work, range(count)), strict=True)
    unseen = {vocabulary: np.ones(length, bool) for vocabulary, length in lengths.items()}
    for vocabulary, own in unseen.items():
        for bucket in range(count):
            own &= ~executor.array(f"seen/{vocabulary}-{bucket}")
    splits = {name: np.concatenate([own[name] for own in rows]) for name in SPLITS}
    return Settled(splits, {name: sum(own[name] for own in counts) for name in SPLITS}, unseen, list(remembered))


def write_prepared(data: Coded, out: Location) -> None:
    """The ids and other labels, and shards of the rows that `data` holds."""
    write_model(out, SavedModel({}, replace(data, splits={}).tables()))
    for name, rows in data.splits.items():
        for number, start in enumerate(range(0, len(rows), buckets.PART_ROWS)):
            _write_shard(out, name, number, rows[start : start + buckets.PART_ROWS], data.schema)


def _write_shard(out: Location, split: str, number: int, rows: np.ndarray, schema: Schema) -> None:
    if len(rows):
        table = pa.table({name: column.astype(np.int32) for name, column in zip(schema, rows.T, strict=True)})
        storage.write_table(storage.child(out, "shards", f"split={split}", f"{number:06d}.parquet"), table)
