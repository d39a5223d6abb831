"""Prepared data of the link and rank tasks: rows of codes in three splits, and the ids that the codes stand for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from pipelines.base import storage
from pipelines.base.storage import Location
from pipelines.data.coding import distinct_rows
from pipelines.tasks.contract import SavedModel
from pipelines.tasks.model_files import read_model, write_model

SPLITS = ("train", "valid", "test")
_SHARD_ROWS = 1 << 21

Schema = Mapping[str, str]
"""Each column's name, and the name of the vocabulary that its codes point into."""


@dataclass(frozen=True)
class Coded:
    schema: Schema
    ids: Mapping[str, pa.Array]
    splits: Mapping[str, np.ndarray]
    """Distinct rows in sorted order, [rows, columns]."""
    drawn: Sequence[str] = ()
    """The splits that were drawn from the user's training data, not given in files of their own."""
    aside: np.ndarray | None = None
    """Rows of the user's training data that are in no split, such as low ratings."""
    details: pa.Table | None = None
    """Further columns, such as times, with a row for each of `joined(SPLITS)`."""
    refits: int = 0
    """How many of the held-out splits are trained on too."""
    types: pa.Table | None = None
    """Rows of an `entity`'s id and a `type`."""

    @property
    def sizes(self) -> list[int]:
        return [len(self.ids[vocabulary]) for vocabulary in self.schema.values()]

    def joined(self, splits: Sequence[str]) -> np.ndarray:
        return np.concatenate([self.splits[split] for split in splits])

    @cached_property
    def trained(self) -> np.ndarray:
        """The rows that are trained on: the first of `joined(SPLITS)`."""
        return self.joined(SPLITS[: self.refits + 1]) if self.refits else self.splits["train"]

    @property
    def validating(self) -> np.ndarray:
        return self.splits["valid"][: 0 if self.refits else None]

    def known(self) -> np.ndarray:
        """What predictions leave out: all but the rows that the user kept back in a test file, and no refit took in."""
        rows = np.concatenate(self.known_parts())
        return rows if self.aside is None else distinct_rows(rows, self.sizes)

    def known_parts(self) -> list[np.ndarray]:
        splits = SPLITS if "test" in self.drawn or self.refits == 2 else SPLITS[:2]
        return [self.splits[split] for split in splits] + ([] if self.aside is None else [self.aside])

    def seen(self, vocabulary: str) -> np.ndarray:
        """How often each id occurs in the rows that are trained on."""
        columns = [place for place, name in enumerate(self.schema.values()) if name == vocabulary]
        return np.sum([np.bincount(self.trained[:, at], minlength=len(self.ids[vocabulary])) for at in columns], 0)

    def by_ids(self, rows: np.ndarray) -> tuple[pa.Table, np.ndarray]:
        """Rows of codes as the user's ids, sorted by those; and where each came from."""
        columns = {name: self.ids[own].take(rows[:, place]) for place, (name, own) in enumerate(self.schema.items())}
        order = pc.sort_indices(pa.table(columns), [(name, "ascending") for name in columns]).to_numpy()
        return pa.table(columns).take(order), order

    def tables(self) -> dict[str, pa.Table]:
        """What a saved model keeps of the data."""
        return self._labels() | {split: self._table(rows) for split, rows in self.splits.items()}

    @classmethod
    def of_model(cls, model: SavedModel, schema: Schema) -> Coded:
        ids = {name: model.tables[name]["id"].combine_chunks() for name in schema.values()}
        splits = {split: _rows(model.tables[split], schema) for split in SPLITS}
        aside = _rows(model.tables["aside"], schema) if "aside" in model.tables else None
        drawn, refits = model.tables["drawn"]["split"].to_pylist(), len(model.tables.get("refitted", ()))
        return cls(schema, ids, splits, drawn, aside, model.tables.get("details"), refits, model.tables.get("types"))

    def write(self, out: Location, *, on_ray: bool) -> None:
        write_model(out, SavedModel({}, self._labels()))
        blocks = [
            self._table(block).append_column("split", pa.repeat(split, len(block)))
            for split, rows in self.splits.items()
            for block in (rows[start : start + _SHARD_ROWS] for start in range(0, len(rows), _SHARD_ROWS))
        ]
        shards = storage.child(out, "shards")
        options = {"filesystem": shards.filesystem, "partition_cols": ["split"]}
        if on_ray:
            import ray.data

            ray.data.from_arrow(blocks).write_parquet(shards.path, **options)
        else:
            pq.write_to_dataset(pa.concat_tables(blocks), shards.path, **options)

    @classmethod
    def read(cls, prepared: Location, schema: Schema) -> Coded:
        folder = storage.child(prepared, "shards")
        shards = ds.dataset(folder.path, filesystem=folder.filesystem, partitioning="hive")
        tables = {split: shards.to_table(list(schema), ds.field("split") == split) for split in SPLITS}
        found = cls.of_model(SavedModel({}, {**read_model(prepared).tables, **tables}), schema)
        del tables
        # Ray writes shards in any order; sorting gives every worker and every run the same one.
        return replace(found, splits={split: distinct_rows(rows, found.sizes) for split, rows in found.splits.items()})

    def _labels(self) -> dict[str, pa.Table]:
        ids = {name: pa.table({"id": ids}) for name, ids in self.ids.items()}
        aside = {} if self.aside is None else {"aside": self._table(self.aside)}
        details = {name: own for name in ("details", "types") if (own := getattr(self, name)) is not None}
        refitted = {"refitted": pa.table({"split": SPLITS[1 : self.refits + 1]})} if self.refits else {}
        return ids | aside | details | refitted | {"drawn": pa.table({"split": pa.array(self.drawn, pa.string())})}

    def _table(self, rows: np.ndarray) -> pa.Table:
        return pa.table({name: rows[:, place].astype(np.int32) for place, name in enumerate(self.schema)})


def counted(number: int, singular: str, plural: str | None = None) -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"


def _rows(table: pa.Table, schema: Schema) -> np.ndarray:
    rows = np.empty((len(table), len(schema)), np.int64)
    for place, name in enumerate(schema):
        rows[:, place] = table[name].to_numpy()
    return rows
