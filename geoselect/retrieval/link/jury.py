"""A fitted jury for links."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from geoselect.content import Content
from geoselect.errors import InputError
from geoselect.link.evaluation import LinkEvaluation
from geoselect.link.graph import Graph, checked
from geoselect.link.index import Index, build_index
from geoselect.link.model import LinkModel
from geoselect.link.newcomers import LinkFoldIn
from geoselect.link.scorer import LinkScorer
from geoselect.link.settings import LinkSettings
from geoselect.ranking import Known, Listed
from geoselect.retrieval.interfaces import Columns, Queries
from geoselect.retrieval.jury import BaseJury, check_experts
from geoselect.retrieval.link.classifier import CERTAIN, TripleClassifier
from geoselect.retrieval.link.dataset import LinkDataset
from geoselect.retrieval.link.probability import Calibration
from geoselect.retrieval.link.reasons import Wording
from geoselect.retrieval.link.registry import LINKS, TRIPLES
from geoselect.retrieval.link.rules import Rules, mine_rules
from geoselect.retrieval.pipeline import Pipeline
from geoselect.retrieval.reranker import log_shares
from geoselect.retrieval.stages import Arrays
from geoselect.retrieval.storing import part
from geoselect.spaces import codes


class Jury(BaseJury[LinkDataset], LinkScorer):
    """Experts and rules propose a shortlist, and a judge orders it. `fit_jury` makes one. The first expert leads.

    A score is the log of a candidate's share of its shortlist; 1 for a training triple; and lower than the whole
    shortlist's for the rest. Without a judge, the scores are those of the best expert.
    """

    registry, _settings_type, _expert_type = LINKS, LinkSettings, LinkModel

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.graph = self.dataset.graph
        self.entities, self.relations = self.graph.entities, self.graph.relations
        triples = Pipeline(TRIPLES, self.dataset, self.experts, self.settings.shortlist, indexes=self._pipeline.indexes)
        self._classifier = TripleClassifier(triples, self._rerankers.get("assessor"))
        self.classifies = "assessor" in self._rerankers
        """Whether there was enough validation data for a classifier of triples, and so for probabilities."""
        stored = part(self._findings, "calibration")
        self.is_indexed = bool(self._pipeline.indexes)
        held_out = partial(self._listed if self.is_indexed else self._rows, held_out=True)
        self.calibration = Calibration(self._classifier, held_out, self.settings.seed, stored)
        """A jury that was stored without one fits it on first use, for which it must not have trained on `valid`."""

    @staticmethod
    def _stored_dataset(arrays: Arrays, expert: LinkScorer, settings: LinkSettings) -> LinkDataset:
        tables = arrays["train"], arrays["valid"], arrays["types"]
        contents = (Content.from_arrays(part(arrays, name)) for name in ("content", "relation_content"))
        graph = Graph(expert.entities, expert.relations, *tables, any(arrays.get("mirrors_together", ())), *contents)
        return LinkDataset(graph, Rules(**part(arrays, "rules")), settings.evidence_kinds)

    def _over(self, dataset: LinkDataset, experts: Sequence[LinkScorer], indexes: Sequence[Index] = ()) -> Self:
        jury = super()._over(dataset, experts, indexes)
        if not jury.calibration.fitted:
            jury.calibration = self.calibration
        return jury

    def refitted(
        self, graph: Graph, experts: Sequence[Any], *, rules: Rules | None = None, indexes: Sequence[Arrays] = ()
    ) -> Jury:
        """The same judge over a larger graph, and over its experts in their order as trained again on it.

        That graph's `rules` are mined unless given, and so are the experts' `indexes` built, if it has any.
        """
        check_experts(experts, graph, "entities", "relations")
        graph = replace(graph, valid=self.graph.valid, types=self.graph.types)
        rules = mine_rules(graph, self.settings) if rules is None else rules
        if self.is_indexed and not indexes:
            indexes = [build_index(expert, graph) for expert in experts]
        dataset = LinkDataset(graph, rules, self.settings.evidence_kinds)
        return self._over(dataset, experts, list(map(Index, experts, indexes)))

    def informed(self, given: ArrayLike, experts: Sequence[LinkScorer]) -> Jury:
        """The same judge and rules over the graph with the `given` triples, and experts that know their entities."""
        entities = experts[0].entities
        return self._over(
            self.dataset.with_triples(checked("given", given, entities, self.relations), entities), experts
        )

    def with_content(self, content: Content, types: np.ndarray | None = None) -> Jury:
        """The same jury for a longer side table, whose further entities are cold. `types` replace the graph's."""
        types = self.graph.types if types is None else types
        experts, indexes = self._reading(content), [index.arrays for index in self._pipeline.indexes]
        dataset = self.dataset.over(replace(self.graph, entities=len(content), content=content, types=types))
        return self._over(dataset, experts, list(map(Index, experts, indexes)))

    def columns(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Those of the best expert."""
        return self.best.columns()

    def _evaluation(self, row: int) -> LinkEvaluation:
        triples = np.split(self._findings["events"], 2)[0].astype(np.int64)
        return LinkEvaluation(triples, *np.split(self._findings["ranks"][row], 2))

    @property
    def reliability(self) -> np.ndarray:
        """Of the top ten answers on validation data. Rows of a share of them, their mean chance, the share true."""
        if not self.classifies:
            return np.empty((0, 3))
        self.calibration.line("answer_line")
        return self.calibration.fitted["reliability"]

    @property
    def false_triples(self) -> int:
        """How many triples known to be false `fact_scores` was fitted against."""
        return int(self._findings.get("false_triples", [0])[0])

    def _queries(self, entities: ArrayLike, relations: ArrayLike) -> Queries:
        heads, asked = codes("entities", entities, self.entities), codes("relations", relations, 2 * self.relations)
        if heads.ndim != 1 or heads.shape != asked.shape:
            raise InputError("entities and relations must be vectors of one length")
        return Queries(heads, asked)

    def _rerank(self, held_out: bool, queries: Queries, candidates: np.ndarray, columns: Columns) -> Tensor:
        return log_shares(self._rerankers["judge"](queries, candidates, columns, held_out=held_out), candidates)

    def _rows(self, queries: Queries, *, held_out: bool = False) -> Tensor:
        if "judge" not in self._rerankers:
            return self.dataset.scores(self.best, queries)
        return self._pipeline.scores(queries, partial(self._rerank, held_out), 1)

    def _listed(self, queries: Queries, *, held_out: bool = False) -> Listed:
        if "judge" not in self._rerankers:
            return self._pipeline.listed(queries, self._pipeline.experts[self.experts.index(self.best)])
        return self._pipeline.listed(queries, partial(self._rerank, held_out))

    def shortlists(self, entities: ArrayLike, relations: ArrayLike) -> Listed | None:
        return self._listed(self._queries(entities, relations)) if self.is_indexed else None

    def scores(self, entities: ArrayLike, relations: ArrayLike) -> Tensor:
        return self._rows(self._queries(entities, relations))

    def pair_scores(self, entities: ArrayLike, relations: ArrayLike, answers: ArrayLike) -> Tensor:
        return self.scores(entities, relations).gather(1, torch.tensor(codes("answers", answers, self.entities)))

    def fact_scores(self, triples: ArrayLike) -> np.ndarray:
        """One score for each triple [n, 3], comparable between queries. See `classifier`."""
        return self._classifier.scores(checked("triples", triples, self.entities, self.relations))

    def _chances(
        self, triples: np.ndarray, fact_scores: np.ndarray, calibrated: Callable[[], np.ndarray]
    ) -> np.ndarray:
        if not self.classifies:
            return np.full_like(fact_scores, np.nan)
        chances = np.where(np.abs(fact_scores) == CERTAIN, fact_scores > 0, calibrated())
        return np.where(self.dataset.cold[triples[..., ::2]].any(-1), np.nan, chances).astype(np.float32)

    def probabilities(self, triples: ArrayLike) -> np.ndarray:
        """That each triple [n, 3] is true, where nothing says that its query lacks an answer, as in `discover`.

        1 for a training triple, and NaN with a cold entity. All are NaN if there was too little validation data.
        """
        scores = self.fact_scores(triples)
        return self._chances(
            np.asarray(triples, np.int64).reshape(-1, 3), scores, partial(self.calibration.of_facts, scores)
        )

    def answer_probabilities(
        self, queries: np.ndarray, scores: Tensor | Listed, answers: np.ndarray, known: Known
    ) -> np.ndarray:
        """The same for answers [B, J] to queries [B, 2] that each lack one, as in `predict`.

        `scores` are the jury's for these queries, or its `shortlists`. `known` are the true triples' `known_answers`.
        """
        asked = self._queries(*queries.T)
        facts = self._classifier.scores(asked.events(answers).reshape(-1, 3)).reshape(answers.shape)
        return self._chances(
            asked.events(answers),
            facts,
            partial(self.calibration.of_answers, self.dataset, asked, scores, answers, facts, known),
        )

    def relation_probabilities(self, triples: np.ndarray, fact_scores: np.ndarray, known: np.ndarray) -> np.ndarray:
        """The same for every relation between the ends of queries (head, ?, tail), which has a column in each."""
        missing = self._chances(triples, fact_scores, partial(self.calibration.of_facts, fact_scores)) * ~known
        share = missing / missing.sum(1, keepdims=True).clip(1e-30)
        return np.where(known, 1, share + (1 - share) * missing)


def explain(
    jury: Jury, triples: ArrayLike, wording: Wording | None = None, for_head: ArrayLike | None = None
) -> list[str]:
    """For each triple [n, 3], the strongest evidence in a line: its most confident rule, or else the expert.

    `for_head` [n] says which were asked from their tail, which an expert's rank depends on.
    """
    dataset, facts = jury.dataset, checked("triples", triples, jury.entities, jury.relations)
    reverse = facts[:, ::-1] + [0, jury.relations, 0]
    asked = dataset.turned(facts) if for_head is None else np.where(np.asarray(for_head)[:, None], reverse, facts)
    reasons = jury._pipeline.reasons(Queries.of(asked), asked[:, 2], wording or Wording(jury.relations))
    return [
        "Training holds this triple." if held else lines[0]
        for held, lines in zip(dataset.holds(facts), reasons, strict=True)
    ]


class JuryFoldIn:
    """Extends a jury to newcomers: its experts solve for them, and its rules and counts read every given triple."""

    def __init__(self, jury: Jury) -> None:
        self._jury = jury
        self._fold_ins = [LinkFoldIn(expert, jury.graph.train) for expert in jury.experts]

    def model_for(self, given: ArrayLike, entities: int | None = None) -> Jury:
        """As `LinkFoldIn.model_for`."""
        return self._jury.informed(given, [fold_in.model_for(given, entities) for fold_in in self._fold_ins])
