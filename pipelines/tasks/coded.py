"""Prepared data of the link and rank tasks: rows of codes in three splits, and the ids that the codes stand for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipelines.base import storage
from pipelines.base.storage import Location
from pipelines.data.coding import distinct_rows
from pipelines.tasks.contract import SavedModel
from pipelines.tasks.model_files import read_model

SPLITS = ("train", "valid", "test")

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

    def filtering(self, split: str) -> np.ndarray:
        """The earlier splits' rows; of a graph, only those with an end of the split's, which alone can be filtered."""
        from geoselect.link.graph import touching

        earlier, (first, *_, last) = SPLITS[: SPLITS.index(split)], self.schema.values()
        if first != last:
            return self.joined(earlier)
        return np.concatenate([touching(self.splits[s], self.splits[split][:, ::2], self.sizes[0]) for s in earlier])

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

    @classmethod
    def read(cls, prepared: Location, schema: Schema) -> Coded:
        """A split's shards, in the order of their names, hold its rows in order."""
        empty = pa.table(dict.fromkeys(schema, pa.array([], pa.int32())))
        labels = SavedModel({}, {**read_model(prepared).tables, **dict.fromkeys(SPLITS, empty)})
        splits = {split: _read_shards(storage.child(prepared, "shards", f"split={split}"), schema) for split in SPLITS}
        return replace(cls.of_model(labels, schema), splits=splits)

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


def _read_shards(folder: Location, schema: Schema) -> np.ndarray:
    paths = [storage.child(folder, name).path for name in storage.names(folder)]
    ends = np.cumsum([0, *(pq.read_metadata(path, filesystem=folder.filesystem).num_rows for path in paths)])
    rows = np.empty((ends[-1], len(schema)), np.int64)
    for path, (start, stop) in zip(paths, pairwise(ends), strict=True):
        rows[start:stop] = _rows(storage.read_table(Location(folder.filesystem, path)), schema)
    return rows


def _rows(table: pa.Table, schema: Schema) -> np.ndarray:
    rows = np.empty((len(table), len(schema)), np.int64)
    for place, name in enumerate(schema):
        rows[:, place] = table[name].to_numpy()
    return rows
