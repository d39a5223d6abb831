"""A saved link model's view of whole triples: as rows for the user, and as discoveries."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

import geoselect
from pipelines.base.errors import UserError
from pipelines.data.coding import look_up
from pipelines.tasks.answering import refusals
from pipelines.tasks.contract import Questions, Request, SavedModel
from pipelines.tasks.link.data import SCHEMA, graph_of
from pipelines.tasks.link.kinds import of_type, type_codes
from pipelines.tasks.link.settings import Settings
from pipelines.tasks.own import require_loaded
from pipelines.tasks.retrieval.refitting import stages
from pipelines.tasks.retrieval.top_k import TopKAnswers

if TYPE_CHECKING:
    from geoselect.retrieval.link.discovery import Search
    from geoselect.retrieval.link.reasons import Wording


def load_model(saved: SavedModel, settings: Settings) -> geoselect.LinkScorer:
    require_loaded(settings, "LinkModule")
    with refusals():
        if not settings.spec.is_ensemble:
            return geoselect.LinkModel.from_arrays(saved.arrays, settings)
        jury = geoselect.Jury.from_arrays(saved.arrays, settings)
        if "refitted" in saved.tables and not jury.calibration.fitted:
            # A run of 0.1.0 stored none, and only the jury from before the refit can fit it.
            jury.calibration = geoselect.Jury.from_arrays(stages(saved.arrays)[0], settings).calibration
        return jury


def wording(words: Mapping[str, pa.Array]) -> Wording:
    """`words` has one text for each entity and each relation. A line break in one would break a reason's line."""

    def said(vocabulary: str, code: int) -> str:
        return " ".join(words[vocabulary][code].as_py().splitlines())

    return geoselect.Wording(
        len(words["relations"]), lambda code: said("entities", code), lambda code: said("relations", code)
    )


class LinkFacts(TopKAnswers):
    def __init__(self, saved: SavedModel, settings: Settings) -> None:
        super().__init__(saved, settings, SCHEMA, "entities")
        self.explains = settings.spec.is_ensemble
        self._take(load_model(saved, settings))
        self._given = np.empty((0, 3), np.int64)
        self._trained: LinkFacts | None = None
        """Of a copy that knows `_given` triples: the answers without them."""

    def _take(self, model: geoselect.LinkScorer) -> None:
        self._model: geoselect.LinkScorer = model
        self._searching: tuple[Request, Search] | None = None

    def _with_content(self, content: geoselect.Content) -> geoselect.LinkScorer:
        if isinstance(self._model, geoselect.Jury):
            return self._model.with_content(content, type_codes(self._data))
        return super()._with_content(content)

    @cached_property
    def _jury(self) -> geoselect.Jury:
        """A single model's scores compare only within a query. Alone on a jury, it gets one score for each triple."""
        from geoselect.retrieval.link.fitting import jury_of_one

        if isinstance(self._model, geoselect.Jury):
            return self._model
        if self._trained is not None:
            return self._trained._jury.informed(self._given, [self._model])
        if self._data.refitted:
            return self._before("valid")._jury.refitted(graph_of(self._data), [self._model])
        return jury_of_one(graph_of(self._data), self._model)

    def _typed(self, name: str) -> np.ndarray:
        return of_type(self._data, name, self._ids["entities"].ids)

    def _notes(self, request: Request) -> list[str]:
        """Also refuses names or a type that fit nothing, before any work is done."""
        self._words(request)
        if request.of_type is not None:
            self._typed(request.of_type)
        return [self._jury.note] if self.explains and self._jury.note else []

    def _rows(
        self,
        triples: np.ndarray,
        scores: np.ndarray,
        chances: np.ndarray,
        request: Request,
        for_head: np.ndarray | None = None,
    ) -> dict[str, pa.Array]:
        """The columns from `head` on."""
        ends = (self._labelled(name, codes, request) for name, codes in zip(SCHEMA, triples.T, strict=True))
        columns = {name: own for end in ends for name, own in end.items()} | {"score": pa.array(scores, pa.float32())}
        if self.explains:
            columns["probability"] = pa.array(chances, pa.float32(), from_pandas=True)
        if request.explain:
            lines = (
                geoselect.explain(self._jury, triples, wording(self._words(request)), for_head) if len(triples) else []
            )
            columns["why"] = pa.array(lines, pa.string())
        return columns

    def leads(self, request: Request) -> Questions:
        """Rows of a `relation`, the number of a `batch` of its questions, and how many `queries` that holds."""
        from geoselect.retrieval.link.discovery import questions

        ids = self._data.ids["relations"]
        wanted = look_up(pa.array(request.relations, pa.string()), ids)
        if (wanted < 0).any():
            name = request.relations[int(wanted.argmin())]
            close = difflib.get_close_matches(name, ids.to_pylist(), n=1)
            cure = f"did you mean {close[0]!r}?" if close else "spell it as in the training data."
            raise UserError(f"The relation {name[:60]!r} is not in the graph; {cure}")
        notes = self._notes(request)
        found = [
            (relation, batch, len(queries))
            for relation in (np.unique(wanted) if len(wanted) else range(len(ids)))
            for batch, queries in enumerate(questions(self._jury, [relation]))
        ]
        columns = np.array(found, np.int64).reshape(-1, 3).T
        return Questions(pa.table(list(columns), ["relation", "batch", "queries"]), 1, notes)

    def follow(self, rows: pa.Table, request: Request) -> pa.Table:
        from geoselect.retrieval.link.discovery import Search, questions

        if self._searching is None or self._searching[0] is not request:
            tails = None if request.of_type is None else self._typed(request.of_type)
            self._searching = request, Search(self._jury, request.top, self._data.known(), tails)
        asked = [next(islice(questions(self._jury, [row["relation"]]), row["batch"], None)) for row in rows.to_pylist()]
        triples, scores = self._searching[1](np.concatenate(asked))
        return pa.table([*triples.T, scores], [*SCHEMA, "score"])

    def discoveries(self, found: Iterable[pa.Table], request: Request) -> pa.Table:
        from geoselect.retrieval.link.discovery import Discoveries, chosen

        batches = (
            Discoveries(np.stack([each[name].to_numpy() for name in SCHEMA], 1), each["score"].to_numpy())
            for each in found
            if len(each)
        )
        triples, scores = chosen(batches, request.top)
        chances = self._jury.probabilities(triples) if self.explains else scores
        return pa.table({"rank": np.arange(1, len(scores) + 1), **self._rows(triples, scores, chances, request)})
