"""Answers that are the best-scored ids of one vocabulary: what the link and rank tasks share."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.base.errors import UserError
from pipelines.data.vocabulary import Vocabulary
from pipelines.tasks.answering import named, require_names
from pipelines.tasks.bounds import Bounds
from pipelines.tasks.coded import SPLITS, Coded, Schema
from pipelines.tasks.contract import Request, SavedModel
from pipelines.tasks.refitting import stacked, stages


class Picking:
    def __init__(self, saved: SavedModel, settings: Any, schema: Schema, vocabulary: str) -> None:
        self._data, self._settings, self._earlier = Coded.of_model(saved, schema), settings, stages(saved.arrays)[:-1]
        self._ids, self._picked = {name: Vocabulary(ids) for name, ids in self._data.ids.items()}, vocabulary
        self._latest: tuple[Request, Bounds] | None = None
        self._named: tuple[pa.Table, dict[str, pa.Array], dict[str, pa.Array]] | None = None

    def warm(self) -> None:
        for vocabulary in self._ids.values():
            vocabulary.index()

    def _with_ids(self, ids: Mapping[str, Vocabulary]) -> Self:
        """A shallow copy with longer vocabularies."""
        twin = copy.copy(self)
        twin._ids, twin._latest, twin._named = {**self._ids, **ids}, None, None
        return twin

    def _names(self, table: pa.Table) -> tuple[dict[str, pa.Array], dict[str, pa.Array]]:
        """By vocabulary: each id's name or null, and its name or itself. Looked up once, not for each batch."""
        if self._named is None or self._named[0] is not table:
            names = {key: named(own.ids, table) for key, own in self._ids.items()}
            require_names(*names.values())
            self._named = table, names, {key: pc.coalesce(names[key], own.ids) for key, own in self._ids.items()}
        return self._named[1:]

    def _words(self, request: Request) -> Mapping[str, pa.Array]:
        """What a reason calls each id."""
        if request.names is None:
            return {key: own.ids for key, own in self._ids.items()}
        return self._names(request.names)[1]

    def _labelled(self, column: str, codes: np.ndarray, request: Request) -> dict[str, pa.Array]:
        """Codes as the user's ids, followed by `<column>_name` if the request has names."""
        vocabulary = self._data.schema[column]
        columns = {column: self._ids[vocabulary].ids.take(codes)}
        if request.names is not None:
            columns[f"{column}_name"] = self._names(request.names)[0][vocabulary].take(codes)
        return columns

    def _bounds(self, request: Request) -> Bounds:
        """Looking the request's lists up for every batch would take longer than scoring it."""
        if self._latest is None or self._latest[0] is not request:
            self._latest = request, Bounds(request, self._ids[self._picked])
        return self._latest[1]

    def _before(self, split: str) -> Self:
        """These answers; or, if a refit took in the split, those of the weights that had not seen it."""
        if self._data.refits < SPLITS.index(split):
            return self
        kind: Any = type(self)
        return kind(stacked(self._earlier[: SPLITS.index(split)], self._data), self._settings)

    def _held_out(self, split: str) -> tuple[np.ndarray, np.ndarray]:
        """The split's rows, and those that filter their ranks."""
        if not len(self._data.splits[split]):
            raise UserError(f"This run's {split} split is empty; train on more data, or give a {split} file.")
        return self._data.splits[split], self._data.filtering(split)
