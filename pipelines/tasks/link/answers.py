"""A saved link model's predictions, figures and tables, under the user's ids."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geoselect import LinkModel, evaluate_links
from geoselect.link.evaluation import summarise
from geoselect.link.graph import known_answers, query_keys
from geoselect.ranking import Known, best
from pipelines.base.errors import UserError
from pipelines.data.coding import look_up
from pipelines.tasks import answering
from pipelines.tasks.coded import counted
from pipelines.tasks.contract import Evaluation, Export, Questions, Request, SavedModel
from pipelines.tasks.link.data import SCHEMA, open_triples
from pipelines.tasks.link.export import export_links
from pipelines.tasks.link.settings import Settings, TripleSettings

BLANK = "?"


class LinkAnswers(answering.Picking):
    def __init__(self, saved: SavedModel, settings: Settings) -> None:
        self._model = LinkModel.from_arrays(saved.arrays, settings)
        super().__init__(saved, settings, SCHEMA, "entities")

    @cached_property
    def _known(self) -> Known:
        return known_answers(self._data.known(), self._model.relations)

    def questions(self, request: Request) -> Questions:
        """Rows of `query` and the three codes, with -1 for the end that is asked for."""
        if request.queries is None:
            raise UserError("A link model needs QUERIES: a file of triples with ? for the head or the tail.")
        reading = request.settings(TripleSettings)
        source = open_triples(request.queries, reading, trained=self._settings)
        asked = source.read()
        codes = {name: look_up(asked[name], self._data.ids[vocabulary]) for name, vocabulary in SCHEMA.items()}
        for name, found in codes.items():
            blank = pc.equal(asked[name], BLANK).to_numpy() & (name != "relation")
            if len(unknown := np.flatnonzero((found < 0) & ~blank)):
                raise UserError(
                    f"{request.queries.path}, query {unknown[0]} (from 0): the {name} "
                    f"{asked[name][int(unknown[0])].as_py()[:60]!r} is not in the graph "
                    f"({counted(len(unknown), 'such query', 'such queries')}); spell it as in the training data, "
                    "with ? for the head or the tail only."
                )
            found[blank] = -1
        if len(both := np.flatnonzero((codes["head"] < 0) & (codes["tail"] < 0))):
            raise UserError(f"{request.queries.path}, query {both[0]} (from 0): both ends are ?; give one of them.")
        _, notes = answering.barred(request, self._data.ids["entities"])
        rows = pa.table({"query": np.arange(len(asked)), **codes})
        return Questions(rows, answering.batch_size(self._model.entities, request), [*source.warnings, *notes])

    def predict(self, rows: pa.Table, request: Request) -> pa.Table:
        """A whole triple gets one row: its score, and its rank, as a tail of its head and relation."""
        head, relation, tail = (rows[name].to_numpy() for name in SCHEMA)
        for_head, whole = head < 0, np.flatnonzero((head >= 0) & (tail >= 0))
        queries = np.stack([np.where(for_head, tail, head), relation + for_head * self._model.relations], axis=1)
        scores = self._model.scores(queries[:, 0], queries[:, 1])
        matrix = scores.numpy()
        own = matrix[whole, tail[whole]]
        if not request.keep_known:
            self._known.hide(scores, query_keys(queries, self._model.relations))
        self._hide_barred(scores.numpy(), request)

        found, values = best(scores, request.top)
        ranks = np.tile(np.arange(1, found.shape[1] + 1), (len(rows), 1))
        found[whole] = -1
        found[whole, 0], values[whole, 0] = tail[whole], own
        ranks[whole, 0] = 1 + (matrix[whole] > own[:, None]).sum(1)

        row, place = np.nonzero(found >= 0)
        answer, entities = found[row, place], self._data.ids["entities"]
        return pa.table(
            {
                "query": rows["query"].take(row),
                "rank": ranks[row, place],
                "head": entities.take(np.where(for_head[row], answer, head[row])),
                "relation": self._data.ids["relations"].take(relation[row]),
                "tail": entities.take(np.where(for_head[row], tail[row], answer)),
                "score": values[row, place],
            }
        )

    def evaluate(self, split: str) -> Evaluation:
        triples, known = self._held_out(split)
        result = evaluate_links(self._model, triples, known)
        ranks = np.concatenate([result.tail_ranks, result.head_ranks])
        answers = np.concatenate([triples[:, 2], triples[:, 0]])

        def figures(members: np.ndarray) -> Mapping[str, float]:
            return summarise(ranks[members])

        relations = self._data.ids["relations"].to_pylist()
        breakdowns = {
            "direction": answering.breakdown(np.repeat([0, 1], len(triples)), ("tail", "head"), figures),
            "relation": answering.breakdown(np.tile(triples[:, 1], 2), relations, figures),
            "entity_frequency": answering.by_frequency(self._data.seen("entities")[answers], figures),
        }
        return Evaluation(split, result.metrics, breakdowns)

    def export(self) -> Export:
        return export_links(self._model, self._data)
