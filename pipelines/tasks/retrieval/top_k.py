"""Answers that are the best-scored ids of one vocabulary: what the link and rank tasks share."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geoselect.likeness import Likeness
from pipelines.base.errors import UserError
from pipelines.base.progress import counted
from pipelines.base.storage import Location
from pipelines.data.reading.features import read_features
from pipelines.data.vocabulary import Vocabulary
from pipelines.tasks.alike import first_likeness
from pipelines.tasks.answering import named, needs_a_jury, refusals, require_names, side_reading
from pipelines.tasks.bounds import Bounds, Meeting
from pipelines.tasks.contract import Answers, Request, SavedModel
from pipelines.tasks.retrieval.coded import Coded, Schema
from pipelines.tasks.retrieval.describing import reading_of
from pipelines.tasks.retrieval.refitting import measuring_stage, stacked, stages


class TopKAnswers(Answers):
    explains: bool
    _model: Any

    def __init__(self, saved: SavedModel, settings: Any, schema: Schema, vocabulary: str) -> None:
        self._data, self._settings, self._earlier = Coded.of_model(saved, schema), settings, stages(saved.arrays)[:-1]
        self._ids, self._picked = {name: Vocabulary(ids) for name, ids in self._data.ids.items()}, vocabulary
        self._latest: tuple[Request, Bounds] | None = None
        self._named: tuple[pa.Table, dict[str, pa.Array], dict[str, pa.Array]] | None = None

    def asking(self, request: Request) -> Self:
        if request.explain and not self.explains:
            raise needs_a_jury("--explain")
        if request.of_type is not None and self._picked != "entities":
            raise UserError("--type is for link runs; leave it out, or list the answers in --allow.")
        if request.ask != "weights":
            raise UserError("--ask is for tensor runs; leave it out.")
        return self

    def warm(self) -> None:
        for vocabulary in self._ids.values():
            vocabulary.index()

    def described(self, features: Location, request: Request) -> tuple[Self, Sequence[str]]:
        name, data = self._picked, self._data
        if data.content(name) is None or not hasattr(self._model, "with_content"):
            raise UserError("--features needs a run that reads a side table; train one with --set features=FILE.")
        reading = reading_of(self._settings).model_copy(update={"encoding": side_reading(request).encoding})
        found = read_features(features, reading, data.ids[name], {}, data.sides[name].features)
        ids = self._ids[name].extended(found.table["id"])
        twin = self._with_ids({name: ids})
        for cached in [key for key in vars(twin) if isinstance(getattr(type(self), key, None), cached_property)]:
            delattr(twin, cached)
        sides = {**data.sides, name: data.sides[name].with_rows(found.table)}
        twin._data = replace(data, ids={**data.ids, name: ids.ids}, sides=sides)
        with refusals():
            twin._take(twin._with_content(twin._data.content(name)))
        new = counted(len(ids) - len(data.ids[name]), "new id")
        return twin, [f"{found.note}. It has {new}.", *found.warnings]

    def _with_content(self, content: Any) -> Any:
        return self._model.with_content(content)

    @abstractmethod
    def _take(self, model: Any) -> None:
        """Answer by this model of the data."""

    def _likeness(self, models: Sequence[Any]) -> tuple[np.ndarray, Likeness]:
        """Which ids have neighbours, and how near. A cold id's are by content, and a trained one's by the models."""
        trained, by_model = self._data.seen(self._picked) > 0, first_likeness(models, self._picked)
        if (content := self._data.content(self._picked)) is None:
            return trained, by_model
        from geoselect.retrieval.nearness import Nearness

        nearness = Nearness(content, trained)

        def scores(codes: np.ndarray) -> Any:
            found, cold = by_model(codes), ~trained[codes]
            found.numpy()[:, ~trained] = -np.inf
            if cold.any():
                found.numpy()[cold] = np.where(content.described, nearness.likeness(codes[cold]), -np.inf)
            return found

        return trained | content.described, scores

    def _with_ids(self, ids: Mapping[str, Vocabulary]) -> Self:
        """A shallow copy with longer vocabularies."""
        twin = copy.copy(self)
        twin._ids, twin._latest, twin._named = {**self._ids, **ids}, None, None
        return twin

    def _names(self, table: pa.Table) -> tuple[dict[str, pa.Array], dict[str, pa.Array]]:
        """By vocabulary: each id's name or null, and its name or itself. Looked up once, not for each batch."""
        if self._named is None or self._named[0] is not table:
            names = {key: named(vocabulary.ids, table) for key, vocabulary in self._ids.items()}
            for key in names.keys() - {self._picked}:
                names[key] = pc.if_else(self._confusable(self._ids[key].ids), None, names[key])
            require_names(*names.values())
            self._named = table, names, {key: pc.coalesce(names[key], own.ids) for key, own in self._ids.items()}
        return self._named[1:]

    def _confusable(self, ids: pa.Array) -> pa.Array:
        """Which users or relations might get the name of an item or an entity, since both kinds are numbered."""
        picked = self._ids[self._picked].ids
        is_number, is_shared = pc.utf8_is_decimal(ids), pc.is_in(ids, picked)
        if self._picked == "items":
            # A table of films also lists those that nobody has rated.
            return pc.or_(is_shared, pc.and_(is_number, pc.any(pc.utf8_is_decimal(picked))))
        # A word that is both a relation and an entity, as in RDF, stands for one thing.
        return pc.and_(is_number, pc.any(pc.and_(is_number, is_shared)))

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

    @property
    def _meeting(self) -> Meeting | None:
        return side.meeting if (side := self._data.sides.get(self._picked)) else None

    def _bounds(self, request: Request) -> Bounds:
        """Looking the request's lists up for every batch would take longer than scoring it."""
        if self._latest is None or self._latest[0] is not request:
            self._latest = request, Bounds(request, self._ids[self._picked], self._meeting)
        return self._latest[1]

    def _before(self, split: str) -> Self:
        """The answers of the stage that gives the split's figures."""
        refit = self._settings.refit
        if (stage := measuring_stage(refit, split)) >= len(self._earlier):
            return self
        kind: Any = type(self)
        return kind(stacked(self._earlier[: stage + 1], self._data, refit), self._settings)

    def _held_out(self, split: str) -> tuple[np.ndarray, np.ndarray]:
        """The split's rows, and those that filter their ranks."""
        if not len(self._data.splits[split]):
            raise UserError(f"This run's {split} split is empty; train on more data, or give a {split} file.")
        return self._data.measured(split), self._data.filtering(split)
