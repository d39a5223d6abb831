"""Prepared data of the link and rank tasks: rows of codes in three splits, and the ids that the codes stand for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from geoselect.tables import mapped
from pipelines.base import storage
from pipelines.base.storage import Location
from pipelines.data.coding import distinct_rows
from pipelines.tasks.contract import SavedModel
from pipelines.tasks.model_files import read_model
from pipelines.tasks.retrieval.sides import Side

if TYPE_CHECKING:
    from geoselect import Content

SPLITS = ("train", "valid", "test")
TIMED = ("time", "moment", "last")
_TABLES = ("details", "uncoded_aside")
_SCALARS = ("neutral_rating", "drawn_by", "newcomers_apart", "repeats")
"""The optional fields of `Coded` that are stored as they are."""

Schema = Mapping[str, str]
"""Each column's name, and the name of the vocabulary that its codes point into."""


@dataclass(frozen=True)
class Coded:
    schema: Schema
    ids: Mapping[str, pa.Array]
    splits: Mapping[str, np.ndarray]
    """Rows in sorted order, [rows, columns], which are distinct but for `repeats`. Many lie in a file: see `mapped`."""
    drawn: Sequence[str] = ()
    """The splits that were drawn from the user's training data, not given in files of their own."""
    aside: np.ndarray | None = None
    """Rows of the user's training data that are in no split, such as low ratings."""
    details: pa.Table | None = None
    """Further columns, with a row for each of `joined(SPLITS)`: `weight`, `time`, and the `turn` among equal times."""
    refitted: tuple[str, ...] = ()
    """The held-out splits that are trained on too."""
    sides: Mapping[str, Side] = field(default_factory=dict)
    """The side tables, by vocabulary."""
    uncoded_aside: pa.Table | None = None
    """As `aside`, but as ids: the rows with an id that is in no split, and so has no code."""
    neutral_rating: float | None = None
    """A rating at or below it is a dislike."""
    drawn_by: str | None = None
    """How the `drawn` splits were: at `random`, at random with `mirrors` together, or as one of `TIMED`."""
    newcomers_apart: bool | None = None
    """Whether the figures leave out the users that are not trained on."""
    repeats: bool | None = None
    """Whether users come back to items. A pair then has a row for each of its times, and is a fair answer."""

    @property
    def sizes(self) -> list[int]:
        return [len(self.ids[vocabulary]) for vocabulary in self.schema.values()]

    def joined(self, splits: Sequence[str]) -> np.ndarray:
        return mapped.joined([self.splits[split] for split in splits])

    def filtering(self, split: str) -> np.ndarray:
        """The earlier splits' rows; of a graph, only those that answer one of the split's queries."""
        from geoselect.link.graph import answering

        earlier, (first, *_, last) = SPLITS[: SPLITS.index(split)], self.schema.values()
        if first != last:
            return self.joined(earlier)
        return np.concatenate([answering(self.splits[s], self.splits[split], *self.sizes[:2]) for s in earlier])

    @cached_property
    def trained(self) -> np.ndarray:
        """The rows that are trained on."""
        return self.joined(("train", *self.refitted)) if self.refitted else self.splits["train"]

    def trained_detail(self, name: str) -> np.ndarray | None:
        return self.detail(name, ("train", *self.refitted))

    def detail(self, name: str, splits: Sequence[str]) -> np.ndarray | None:
        """A column of `details` for the rows of some splits, if there is one."""
        if self.details is None or name not in self.details.column_names:
            return None
        lengths = [len(self.splits[split]) for split in SPLITS]
        return self.details[name].to_numpy()[np.repeat(np.isin(SPLITS, splits), lengths)]

    @property
    def validating(self) -> np.ndarray:
        return self.splits["valid"][:0] if self.refitted else self.measured("valid")

    def is_newcomers(self, split: str) -> np.ndarray:
        """For each of a split's pairs, whether its user is not trained on."""
        return self.seen("users")[self.splits[split][:, 0]] == 0

    def measured(self, split: str) -> np.ndarray:
        """The held-out rows that a split's figures count. Where all are newcomers', they all do."""
        if not self.newcomers_apart or (is_newcomers := self.is_newcomers(split)).all():
            return self.splits[split]
        return self.splits[split][~is_newcomers]

    def known(self) -> np.ndarray:
        """What predictions leave out: all but the rows that the user kept back in a test file, and no refit took in."""
        rows = np.concatenate([self.splits["train"][:0], *self.known_parts()])
        return rows if self.aside is None else distinct_rows(rows, self.sizes)

    def known_parts(self) -> list[np.ndarray]:
        splits = SPLITS if "test" in (*self.drawn, *self.refitted) else SPLITS[:2]
        return [self.splits[split] for split in splits if not self.repeats] + (
            [] if self.aside is None else [self.aside]
        )

    def seen(self, vocabulary: str) -> np.ndarray:
        """How often each id occurs in the rows that are trained on."""
        columns = [place for place, name in enumerate(self.schema.values()) if name == vocabulary]
        return mapped.occurrences(self.trained, columns, len(self.ids[vocabulary]))

    def content(self, vocabulary: str) -> Content | None:
        return self.sides[vocabulary].content(self.ids[vocabulary]) if vocabulary in self.sides else None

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
        drawn = model.tables["drawn"]["split"].to_pylist()
        refitted = tuple(model.tables["refitted"]["split"].to_pylist()) if "refitted" in model.tables else ()
        tables = {name: model.tables.get(name) for name in _TABLES}
        scalars = model.tables["scalars"].to_pylist()[0] if "scalars" in model.tables else {}
        sides = {name: Side(model.tables[key]) for name in ids if (key := f"{name}_features") in model.tables}
        if "types" in model.tables:  # As 0.1.0 stored them.
            sides["entities"] = Side.of_types(model.tables["types"])
        return cls(schema, ids, splits, drawn, aside, refitted=refitted, sides=sides, **tables, **scalars)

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
        details = {name: table for name in _TABLES if (table := getattr(self, name)) is not None}
        details |= {f"{name}_features": side.table for name, side in self.sides.items()}
        if scalars := {name: [value] for name in _SCALARS if (value := getattr(self, name)) is not None}:
            details["scalars"] = pa.table(scalars)
        refitted = {"refitted": pa.table({"split": self.refitted})} if self.refitted else {}
        return ids | aside | details | refitted | {"drawn": pa.table({"split": pa.array(self.drawn, pa.string())})}

    def _table(self, rows: np.ndarray) -> pa.Table:
        return pa.table({name: mapped.joined([rows[:, place]], np.int32) for place, name in enumerate(self.schema)})


def _read_shards(folder: Location, schema: Schema) -> np.ndarray:
    paths = [storage.child(folder, name).path for name in storage.names(folder)]
    ends = np.cumsum([0, *(pq.read_metadata(path, filesystem=folder.filesystem).num_rows for path in paths)])
    rows = mapped.empty((ends[-1], len(schema)), np.int64)
    for path, (start, stop) in zip(paths, pairwise(ends), strict=True):
        _fill(rows[start:stop], storage.read_table(Location(folder.filesystem, path)), schema)
    return rows


def _rows(table: pa.Table, schema: Schema) -> np.ndarray:
    _fill(rows := mapped.empty((len(table), len(schema)), np.int64), table, schema)
    return rows


def _fill(rows: np.ndarray, table: pa.Table, schema: Schema) -> None:
    for piece in mapped.pieces(len(rows), rows[:1].nbytes):
        for place, name in enumerate(schema):
            rows[piece, place] = table[name][piece].to_numpy()
