"""What reading hands to splitting: the rows of a task's tables, checked and coded."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pipelines.data.buckets import Blocks, Buckets
from pipelines.data.coding import distinct_rows, look_up
from pipelines.data.executor import DataExecutor
from pipelines.tasks.retrieval.coded import SPLITS, Coded, Schema


@dataclass(frozen=True)
class CodedRows:
    read: Blocks
    ids: dict[str, pa.Array]
    buckets: Buckets
    notes: list[str]
    warnings: list[str]
    aside: np.ndarray | None = None
    """Dislikes or false triples, as distinct rows of codes in sorted order."""
    uncoded_aside: pa.Table | None = None
    """Those with an id that is in no other row and so has no code, as the user spelled them."""
    neutral_rating: float | None = None
    """A rating at or below it was taken for a dislike, where the ratings' scale decided that."""

    def only_aside(self, schema: Schema) -> Coded:
        """An update's additions, if every row of them was set aside."""
        splits = dict.fromkeys(SPLITS, np.empty((0, len(schema)), np.int64))
        return Coded(schema, self.ids, splits, uncoded_aside=self.uncoded_aside, neutral_rating=self.neutral_rating)


def rows_aside(executor: DataExecutor, read: Blocks) -> pa.Table | None:
    table = pa.Table.from_batches(map(executor.get, read.aside)) if read.aside else None
    executor.forget("aside")
    return table


def coded_aside(
    table: pa.Table | None, read: Blocks, ids: Mapping[str, pa.Array]
) -> tuple[np.ndarray | None, pa.Table | None]:
    """`CodedRows.aside` and `CodedRows.uncoded_aside`."""
    if not table:
        return None, None
    rows = np.stack([look_up(table[column], ids[vocabulary]) for column, vocabulary in read.schema.items()], 1)
    is_coded = (rows >= 0).all(axis=1)
    sizes = [max(len(ids[vocabulary]), 1) for vocabulary in read.schema.values()]
    columns = list(read.schema)
    uncoded = table.filter(~is_coded).group_by(columns).aggregate([]).sort_by([(name, "ascending") for name in columns])
    return distinct_rows(rows[is_coded].astype(np.int32), sizes), uncoded.select(columns) if len(uncoded) else None
