"""A saved link model's predictions and neighbours, under the user's ids."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import torch

import geoselect
from geoselect.link.graph import known_answers, loopless, query_keys, touching
from geoselect.link.newcomers import LinkFoldIn
from geoselect.link.scorer import Embedded
from geoselect.ranking import Known, best, best_of, hide
from geoselect.retrieval.interfaces import BATCH
from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.coding import row_keys
from pipelines.data.vocabulary import Vocabulary
from pipelines.tasks import answering
from pipelines.tasks.alike import Alike
from pipelines.tasks.bounds import LISTED
from pipelines.tasks.contract import Asking, Discovering, Questions, Request
from pipelines.tasks.link.data import SCHEMA
from pipelines.tasks.link.facts import LinkFacts
from pipelines.tasks.link.queries import UNKNOWN, known_queries, read_entities, read_given, read_queries

if TYPE_CHECKING:
    from geoselect.retrieval.link.jury import JuryFoldIn

_Found = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""For each answer: its query's place, its rank, its triple, its score, and from a jury its probability."""
_MOST_INDEXED = 1 << 22
"""Triples. An index of them takes 150 bytes each to build."""
_NONE = np.empty((0, 3), np.int64)


class Predicting(LinkFacts):
    _absent = _NONE[:, 0]
    """The new entities that are in no given triple."""

    @cached_property
    def _facts(self) -> np.ndarray:
        return np.concatenate([self._data.known(), self._given])

    @cached_property
    def _known(self) -> Known:
        return known_answers(self._facts, self._model.relations)

    def _known_about(self, entities: np.ndarray) -> Known:
        """A large graph is searched for each batch, unless it has been indexed to serve."""
        if "_known" in vars(self) or len(self._data.trained) <= _MOST_INDEXED:
            return self._known
        parts = (touching(each, entities, self._model.entities) for each in (*self._data.known_parts(), self._given))
        return known_answers(np.concatenate(list(parts)), self._model.relations)

    @cached_property
    def _known_relations(self) -> Known:
        heads, relations, tails = self._facts.T
        return Known(heads * self._model.entities + tails, relations)

    @cached_property
    def _loopless(self) -> np.ndarray:
        return loopless(self._data.trained, self._model.relations) & loopless(self._given, self._model.relations)

    @cached_property
    def _fold_in(self) -> LinkFoldIn | JuryFoldIn:
        if not isinstance(self._model, geoselect.Jury):
            return LinkFoldIn(self._model, self._data.trained)
        from geoselect.retrieval.link.jury import JuryFoldIn

        return JuryFoldIn(self._model)

    def warm(self) -> None:
        super().warm()
        _ = self._known, self._loopless, self._model.scores([0], [0])

    def listed(self, ids: Location, request: Request) -> tuple[Sequence[str] | pa.Table, Sequence[str]]:
        return read_entities(ids, request, self._ids)

    def discovering(self) -> Discovering:
        return self

    def alike(self) -> Alike:
        return self._alike

    @cached_property
    def _alike(self) -> Alike:
        """A jury's is that of its best expert that has one."""
        model = self._model
        models = (model.best, *model.experts) if isinstance(model, geoselect.Jury) else (model,)
        return Alike(self._ids["entities"], *self._likeness(models), LISTED, meeting=self._meeting)

    def informed(self, given: Location, request: Request) -> tuple[Asking, Sequence[str]]:
        entities, triples, owners, notes = read_given(given, request, self._ids, self._settings)
        if (owners >= 0).any():
            return _EachInformed(self, entities, triples, owners), notes
        return self._knowing(triples, entities), notes

    def _knowing(self, triples: np.ndarray, entities: Vocabulary) -> Predicting:
        """A copy that knows the `triples` too, whose codes are those of `entities`."""
        if not len(triples) and len(entities) == self._model.entities:
            return self
        with answering.refusals():
            model = self._fold_in.model_for(triples, len(entities))
        twin = self._with_ids({"entities": entities})
        for name in ("_facts", "_known", "_known_relations", "_loopless", "_jury"):
            vars(twin).pop(name, None)
        twin._model, twin._given, twin._trained = model, triples, self
        twin._absent = np.setdiff1d(np.arange(self._model.entities, len(entities)), triples[:, ::2])
        return twin

    def questions(self, request: Request) -> Questions:
        return self._questions(request, *read_queries(request, self._ids, self._settings))

    def _questions(self, request: Request, asked: pa.Table, codes: np.ndarray, warnings: list[str]) -> Questions:
        rows, skipped = known_queries(asked, codes, request)
        notes = [*warnings, *skipped, *self._bounds(request).notes_on(rows["query"]), *self._notes(request)]
        return Questions(rows, BATCH if self._asks_shortlists(request) else self._batch_size(request), notes)

    def _batch_size(self, request: Request) -> int:
        scored = next(iter(self._model.pieces())).stop + len(self._ids["entities"]) - self._model.entities
        return answering.batch_size(max(scored, self._model.relations), request)

    def _asks_shortlists(self, request: Request) -> bool:
        """Whether an indexed jury's shortlists can hold the answers, which spares it a score for every entity."""
        is_plain = (
            not (request.keep_known or request.of_type or len(request.deny) or request.where) and request.allow is None
        )
        return is_plain and self.explains and self._jury.is_indexed and request.top <= self._settings.shortlist

    def predict(self, rows: pa.Table, request: Request) -> pa.Table:
        asked = np.stack([rows[name].to_numpy() for name in SCHEMA], 1)
        parts: list[tuple[np.ndarray, ...]] = [
            (_NONE[:, 0], _NONE[:, 0], _NONE, np.empty(0, np.float32), np.empty(0, np.float32))
        ]
        ends, size = asked[:, 1] >= 0, self._batch_size(request)
        if self._asks_shortlists(request) and len(own := np.flatnonzero(ends & (asked < 0).any(1))):
            places, *columns = self._listed_ends(asked[own], request)
            parts.append((own[places], *columns))
            ends[own[places]] = False
        for answer, wanted in ((self._ends, ends), (self._relations, asked[:, 1] < 0)):
            for own in np.split(np.flatnonzero(wanted), range(size, wanted.sum(), size)) if wanted.any() else ():
                places, *columns = answer(asked[own], rows if len(own) == len(rows) else rows.take(own), request)
                parts.append((own[places], *columns))
        found = [np.concatenate(column) for column in zip(*parts, strict=True)]
        places, ranks, triples, scores, chances = (column[np.argsort(found[0], kind="stable")] for column in found)
        chances = self._settled(triples, chances) if self.explains and len(triples) else chances
        answers = self._rows(triples, scores, chances, request, asked[places, 0] < 0)
        return pa.table({"query": rows["query"].take(places), "rank": ranks, **answers})

    def _settled(self, triples: np.ndarray, chances: np.ndarray) -> np.ndarray:
        """What the user's files say is certain: 1 for a known triple, and 0 for a false one."""
        owners, tails = self._known_about(triples[:, 0]).pairs(query_keys(triples, self._model.relations))
        known = owners[(tails == triples[owners, 2]) & ~np.isnan(chances[owners])]
        if len(known):
            sizes, false = [len(self._ids[name]) for name in SCHEMA.values()], self._data.aside
            chances[known] = false is None or ~np.isin(row_keys(triples[known], sizes), row_keys(false, sizes))
        return chances

    def _directed(self, asked: np.ndarray) -> np.ndarray:
        """Rows of the given entity, and the relation or its reciprocal."""
        head, relation, tail = asked.T
        return np.stack([np.where(head < 0, tail, head), relation + (head < 0) * self._model.relations], axis=1)

    def _listed_ends(self, asked: np.ndarray, request: Request) -> _Found:
        """A query whose shortlist has too few new answers gets no rows here."""
        queries = self._directed(asked)
        listed, known = self._jury.shortlists(*queries.T), self._known_about(queries[:, 0])
        assert listed is not None
        hidden = known.holds(query_keys(queries, self._model.relations), listed.codes)
        hidden |= (listed.codes == queries[:, :1]) & self._loopless[asked[:, 1:2]]
        places, values = best(torch.from_numpy(np.where(hidden, -np.inf, listed.scores)), request.top)
        found = np.take_along_axis(listed.codes, places, 1)
        chances = self._jury.answer_probabilities(queries, listed, found.clip(0), known)
        row, place = np.nonzero((places >= 0) & (places[:, -1:] >= 0))
        triples = np.where(asked[row] < 0, found[row, place, None], asked[row])
        return row, place + 1, triples, values[row, place], chances[row, place]

    def _ends(self, asked: np.ndarray, rows: pa.Table, request: Request) -> _Found:
        """A whole triple gets one row: its score, and its rank, as a tail of its head and relation."""
        head, relation, tail = asked.T
        queries, whole = self._directed(asked), np.flatnonzero((head >= 0) & (tail >= 0))
        known = None if request.keep_known else self._known_about(queries[:, 0])
        allowed = None if request.of_type is None else self._typed(request.of_type)
        tops: list[tuple[np.ndarray, np.ndarray]] = []
        own, ahead = None, np.zeros(len(whole), np.int64)
        for piece in self._model.pieces():
            scores = self._model.scores_among(queries[:, 0], queries[:, 1], piece)
            matrix, first = scores.numpy(), piece.start
            # A jury has one piece, and its probabilities do not depend on what the request hides.
            unhidden = scores.clone() if self.explains else None
            if own is None:
                own = self._own_scores(matrix, whole, asked[whole])
            if known is not None:
                known.hide(scores, query_keys(queries, self._model.relations), first)
                barred = np.flatnonzero(self._loopless[relation])
                hide(scores, barred, queries[barred, 0], first)
            matrix[:, self._absent[(self._absent >= first) & (self._absent < piece.stop)] - first] = -np.inf
            if allowed is not None:
                matrix[:, ~allowed[piece]] = -np.inf
            self._bounds(request).hide(matrix, rows["query"], first)
            tops = [best_of([*tops, best(scores, request.top, first)], request.top)]
            hide(scores, whole, tail[whole], first)
            ahead += (matrix[whole] > own[:, None]).sum(1)

        ((found, values),) = tops
        ranks = np.tile(np.arange(1, found.shape[1] + 1), (len(asked), 1))
        found[whole] = -1
        found[whole, 0], values[whole, 0] = tail[whole], own
        ranks[whole, 0] = 1 + ahead
        row, place = np.nonzero(found >= 0)
        chances = np.zeros_like(values)
        if unhidden is not None:
            chances = self._jury.answer_probabilities(
                queries, unhidden, found.clip(0), self._known_about(queries[:, 0])
            )
            chances[whole, 0] = self._jury.probabilities(asked[whole])
        triples = np.where(asked[row] < 0, found[row, place, None], asked[row])
        return row, ranks[row, place], triples, values[row, place], chances[row, place]

    def _own_scores(self, first_piece: np.ndarray, rows: np.ndarray, triples: np.ndarray) -> np.ndarray:
        if isinstance(self._model, Embedded) and len(rows) and first_piece.shape[1] < self._model.entities:
            return self._model.answer_scores(*triples.T).numpy()
        return first_piece[rows, triples[:, 2]]

    def _relations(self, asked: np.ndarray, rows: pa.Table, request: Request) -> _Found:
        count, (head, _, tail) = self._model.relations, asked.T
        if self.explains and self._jury.dataset.cold[asked[:, ::2]].any():
            raise UserError("A cold entity's relations cannot be ranked; name the relation, and ask for an entity.")
        triples = asked[:, None].repeat(count, 1)
        triples[..., 1] = np.arange(count)
        scores = torch.from_numpy(self._jury.fact_scores(triples.reshape(-1, 3)).reshape(-1, count))
        known = np.zeros(scores.shape, bool)
        known[self._known_relations.pairs(head * self._model.entities + tail)] = True
        chances = (
            self._jury.relation_probabilities(triples, scores.numpy(), known)
            if self.explains
            else np.zeros(known.shape)
        )
        if not request.keep_known:
            scores.numpy()[known] = -np.inf
            scores.numpy()[np.outer(head == tail, self._loopless)] = -np.inf
        found, values = best(scores, request.top)
        row, place = np.nonzero(found >= 0)
        return row, place + 1, triples[row, found[row, place]], values[row, place], chances[row, found[row, place]]


@dataclass(frozen=True)
class _EachInformed(Asking):
    """Answers each query from its own given triples and the common ones, which have an owner of -1."""

    trained: Predicting
    entities: Vocabulary
    triples: np.ndarray
    owners: np.ndarray

    def _of(self, query: int) -> np.ndarray:
        return self.triples[(self.owners == query) | (self.owners < 0)]

    def listed(self, ids: Location, request: Request) -> tuple[Sequence[str] | pa.Table, Sequence[str]]:
        return read_entities(ids, request, {**self.trained._ids, "entities": self.entities})

    def questions(self, request: Request) -> Questions:
        wide = self.trained._with_ids({"entities": self.entities})
        asked, codes, warnings = read_queries(request, wide._ids, wide._settings)
        if (last := int(self.owners.max())) >= len(codes):
            raise UserError(
                f"--given has triples for query {last}, and the last query is {len(codes) - 1}; count from 0."
            )
        for query, end in np.argwhere(codes[:, ::2] >= wide._model.entities):
            if codes[query, 2 * end] not in self._of(query)[:, ::2]:
                codes[query, 2 * end] = UNKNOWN
        return replace(wide._questions(request, asked, codes, warnings), batch=1)

    def predict(self, rows: pa.Table, request: Request) -> pa.Table:
        own = self._of(rows["query"][0].as_py()) if len(rows) else _NONE
        return self.trained._knowing(own, self.entities).predict(rows, request)
