"""A saved link model's predictions, figures and tables, under the user's ids."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import torch

from geoselect import LinkEvaluation, evaluate_links
from geoselect.link.evaluation import summarise
from geoselect.link.graph import known_answers, query_keys
from geoselect.ranking import Known, best
from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.coding import rows_among
from pipelines.tasks import answering
from pipelines.tasks.coded import SPLITS, counted
from pipelines.tasks.contract import Evaluation, Export, Marked, Questions, Request
from pipelines.tasks.link.data import SCHEMA, read_false_triples
from pipelines.tasks.link.export import export_links
from pipelines.tasks.link.facts import LinkFacts
from pipelines.tasks.link.marks import link_marks
from pipelines.tasks.link.queries import read_queries

_Found = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""For each answer: its query's place, its rank, its triple and its score."""


class LinkAnswers(LinkFacts):
    @cached_property
    def _known(self) -> Known:
        return known_answers(self._data.known(), self._model.relations)

    @cached_property
    def _known_relations(self) -> Known:
        heads, relations, tails = self._data.known().T
        return Known(heads * self._model.entities + tails, relations)

    @cached_property
    def _loopless(self) -> np.ndarray:
        train = self._data.trained
        return np.bincount(train[train[:, 0] == train[:, 2], 1], minlength=self._model.relations) == 0

    def questions(self, request: Request) -> Questions:
        rows, warnings = read_queries(request, self._data, self._settings)
        notes = [*warnings, *answering.barred(request, self.candidates)[1], *self._notes(request)]
        return Questions(rows, answering.batch_size(max(self._data.sizes), request), notes)

    def predict(self, rows: pa.Table, request: Request) -> pa.Table:
        asked, parts = np.stack([rows[name].to_numpy() for name in SCHEMA], 1), []
        for answer, own in ((self._ends, asked[:, 1] >= 0), (self._relations, asked[:, 1] < 0)):
            if own.any():
                places, *rest = answer(asked[own], request)
                parts.append((np.flatnonzero(own)[places], *rest))
        found = [np.concatenate(column) for column in zip(*parts, strict=True)]
        places, ranks, triples, scores = (column[np.argsort(found[0], kind="stable")] for column in found)
        columns = self._rows(triples, scores, request, asked[places, 0] < 0)
        return pa.table({"query": rows["query"].take(places), "rank": ranks, **columns})

    def _ends(self, asked: np.ndarray, request: Request) -> _Found:
        """A whole triple gets one row: its score, and its rank, as a tail of its head and relation."""
        head, relation, tail = asked.T
        for_head, whole = head < 0, np.flatnonzero((head >= 0) & (tail >= 0))
        queries = np.stack([np.where(for_head, tail, head), relation + for_head * self._model.relations], axis=1)
        scores = self._model.scores(queries[:, 0], queries[:, 1])
        matrix = scores.numpy()
        own = matrix[whole, tail[whole]]
        if not request.keep_known:
            self._known.hide(scores, query_keys(queries, self._model.relations))
            loopless = np.flatnonzero(self._loopless[relation])
            matrix[loopless, queries[loopless, 0]] = -np.inf
        self._hide_barred(matrix, request)

        found, values = best(scores, request.top)
        ranks = np.tile(np.arange(1, found.shape[1] + 1), (len(asked), 1))
        found[whole] = -1
        found[whole, 0], values[whole, 0] = tail[whole], own
        ranks[whole, 0] = 1 + (matrix[whole] > own[:, None]).sum(1)
        row, place = np.nonzero(found >= 0)
        return row, ranks[row, place], np.where(asked[row] < 0, found[row, place, None], asked[row]), values[row, place]

    def _relations(self, asked: np.ndarray, request: Request) -> _Found:
        count, (head, _, tail) = self._model.relations, asked.T
        triples = asked[:, None].repeat(count, 1)
        triples[..., 1] = np.arange(count)
        scores = torch.from_numpy(self._jury.fact_scores(triples.reshape(-1, 3)).reshape(-1, count))
        if not request.keep_known:
            self._known_relations.hide(scores, head * self._model.entities + tail)
            scores.numpy()[np.outer(head == tail, self._loopless)] = -np.inf
        found, values = best(scores, request.top)
        row, place = np.nonzero(found >= 0)
        return row, place + 1, triples[row, found[row, place]], values[row, place]

    def evaluate(self, split: str) -> Evaluation:
        """A jury's judge learned on the valid split, so its ranks there are the cross-fitted ones."""
        if (earlier := self._before(split)) is not self:
            return earlier.evaluate(split)
        (triples, known), alone = self._held_out(split), None
        if not self.explains:
            result = evaluate_links(self._model, triples, known)
        elif split == "valid":
            result, (alone, *_) = self._jury.validation()
        else:
            result, alone = (evaluate_links(each, triples, known) for each in (self._jury, self._jury.experts[0]))
        beside: dict[str, answering.Breakdown] = {}
        if alone is not None:
            title = self._jury.experts[0].settings._title
            beside["best_single_model"] = [{"group": title, "count": 2 * len(triples), **alone.metrics}]
        marks = partial(link_marks, result, self._data)
        return Marked(split, result.metrics, beside | self._breakdowns(result), self._notes(Request()), marks=marks)

    def _breakdowns(self, result: LinkEvaluation) -> dict[str, answering.Breakdown]:
        triples, ranks = result.triples, np.concatenate([result.tail_ranks, result.head_ranks])
        answers = np.concatenate([triples[:, 2], triples[:, 0]])

        def figures(members: np.ndarray) -> Mapping[str, float]:
            return summarise(ranks[members])

        relations = self._data.ids["relations"].to_pylist()
        return {
            "direction": answering.breakdown(np.repeat([0, 1], len(triples)), ("tail", "head"), figures),
            "relation": answering.breakdown(np.tile(triples[:, 1], 2), relations, figures),
            "entity_frequency": answering.by_frequency(self._data.seen("entities")[answers], figures),
        }

    def classify(self, split: str, negatives: Location) -> Evaluation:
        from geoselect.jury.probability import classify

        if not self.explains:
            raise answering.needs_a_jury("--negatives")
        if (earlier := self._before(split)) is not self:
            return earlier.classify(split, negatives)
        (true, _), (false, notes) = self._held_out(split), read_false_triples(negatives, self._data, self._settings)
        chances = [self._jury.probabilities(each) for each in (true, false)]
        if np.isnan(chances[0]).any():
            raise UserError(
                "This jury had too little validation data for a probability; train with a larger valid split."
            )
        if held := int(np.any([rows_among(false, self._data.splits[s], self._data.sizes) for s in SPLITS], 0).sum()):
            notes.append(
                f"{storage.show(negatives)}: {counted(held, 'triple is', 'triples are')} true in the run's data."
            )
        if split == "valid":
            notes.append("The probability was fitted on the valid split, which flatters accuracy, f1 and calibration.")
        return Evaluation(split, classify(*chances), notes=notes)

    def export(self) -> Export:
        if self.explains:
            from pipelines.tasks.link.jury_export import export_jury

            return export_jury(self._jury, self._data)
        return export_links(self._model, self._data)
