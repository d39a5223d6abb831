"""Making a link jury from trained experts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from geoselect.content import HIDDEN_SHARE
from geoselect.errors import InputError
from geoselect.link import index
from geoselect.link.evaluation import directed_ranks, known_to
from geoselect.link.graph import Graph, both_directions, checked, query_keys
from geoselect.link.scorer import LinkScorer
from geoselect.link.settings import LinkSettings
from geoselect.link.training import LinkTraining
from geoselect.ranking import best, listed_ranks
from geoselect.retrieval.fitting import LEAST_UNITS, JuryFit
from geoselect.retrieval.interfaces import Queries
from geoselect.retrieval.jury import check_experts
from geoselect.retrieval.link.classifier import fit_classifier_fold, scaled_reranker, streams_of
from geoselect.retrieval.link.dataset import LinkDataset
from geoselect.retrieval.link.jury import Jury
from geoselect.retrieval.link.rules import Rules, rule_stage, rules_of
from geoselect.retrieval.pipeline import Pipeline
from geoselect.retrieval.reranker import FOLDS, Reranker
from geoselect.retrieval.stages import Results, Stage, run_stages
from geoselect.retrieval.storing import flattened

MOST_RELATIONS = 10_000
_SAMPLED_TRIPLES = 3000
"""About so many validation triples choose the leading expert, and teach the classifier."""
_MOST_TRUE = 8000
"""At most so many teach that of a single model."""


def train_jury(graph: Graph, settings: LinkSettings | None = None, *, false_triples: ArrayLike = ()) -> Jury:
    """Train the `experts` that the settings name, one after another, and `fit_jury` over them."""
    settings = settings or LinkSettings(model="jury")
    experts = [LinkTraining(graph, expert).fit() for expert in settings.members(graph.size)]
    return fit_jury(graph, experts, settings, false_triples=false_triples)


def fit_jury(
    graph: Graph,
    experts: Sequence[LinkScorer],
    settings: LinkSettings | None = None,
    *,
    rules: Rules | None = None,
    false_triples: ArrayLike = (),
) -> Jury:
    """Fit a judge and a probability on `graph.valid`, over experts that were trained on `graph.train`.

    `rules` are mined unless given. `false_triples` [n, 3] are known to be false, and set `fact_scores`' standard.
    """
    fit = LinkJuryFit(graph, experts, settings or LinkSettings(model="jury"), rules=rules, false_triples=false_triples)
    return fit.finish(run_stages(fit.stages))


def jury_of_one(graph: Graph, expert: LinkScorer) -> Jury:
    """A jury that ranks as the expert does, and also has one score for each triple, from the expert's and counts."""
    seed, rerankers = expert.settings.seed, dict[str, Reranker]()
    settings = LinkSettings(model="jury", evidence="counts", seed=seed)
    dataset = LinkDataset(graph, rules_of(()), settings.evidence_kinds)
    pipeline, findings = Pipeline(Jury.registry, dataset, [expert], settings.shortlist), {"best": np.zeros(1, int)}
    if len(graph.valid) >= LEAST_UNITS:
        true, wrong = np.random.default_rng([seed, 1]).permutation(graph.valid)[:_MOST_TRUE], []
        known = known_to(graph.valid, graph.train, graph.entities, graph.relations)
        for _, batch in dataset.batches(Queries.of(both_directions(true, graph.relations))):
            known.hide(scores := dataset.scores(expert, batch), dataset.keys(batch))
            wrong.append(best(scores, settings.shortlist)[0])
        streams, random = streams_of(seed), torch.Generator().manual_seed(seed)
        if shard := Jury(pipeline, settings, {}, {})._classifier.examples(true, true[:0], np.vstack(wrong), streams):
            shard["folds"] = streams[2].permutation(graph.entities)[shard["subjects"]] % FOLDS
            if all(folds := [fit_classifier_fold([shard], dataset, fold, seed, random) for fold in range(FOLDS)]):
                rerankers["assessor"] = scaled_reranker([shard], folds)[0]
    return Jury(pipeline, settings, rerankers, findings)


class LinkJuryFit(JuryFit):
    """`fit_jury` in stages."""

    queries_per_unit, filtered, asks_hidden = 2, True, True

    def __init__(
        self,
        graph: Graph,
        experts: Sequence[LinkScorer],
        settings: LinkSettings,
        *,
        rules: Rules | None = None,
        false_triples: ArrayLike = (),
    ) -> None:
        check_experts(experts, graph, "entities", "relations")
        if graph.relations > MOST_RELATIONS:
            raise InputError(f"a jury takes at most {MOST_RELATIONS:,} relations, not {graph.relations:,}")
        units = np.tile(np.arange(len(graph.valid)), 2)
        super().__init__(settings, both_directions(graph.valid, graph.relations), units, 2 * graph.relations)
        self._graph = graph
        self._experts: Sequence[Any] = experts
        self._false = checked("false_triples", false_triples, graph.entities, graph.relations)
        self._rules = rules if settings.evidence_kinds & set(Rules._fields) else rules_of(())
        self._built: Pipeline[LinkDataset] | None = None
        self._sampled = min(self._shards, -(-_SAMPLED_TRIPLES // self._shard_units))
        if self._rules is None:
            self.stages.append(rule_stage(graph, settings))
        indexed = ("index",) * (graph.entities >= index.INDEXED_FROM)
        if indexed:
            self.stages.append(Stage("index", "Indexing the experts", len(experts), self._index, cost=5))
        if len(experts) > 1 and self._shards:
            self.stages.append(Stage("leader", "Comparing the experts", len(experts), self._merit, indexed))
        base = tuple(stage.name for stage in self.stages)
        hidden = None
        if graph.content is not None and "content" in settings.evidence_kinds:
            hidden = round(4 * HIDDEN_SHARE * (len(graph.train) + len(graph.valid)))
        self._add_stages(*base, hidden_events=hidden)
        if self._judged:
            judged = tuple(stage.name for stage in self.stages)
            facts, classified = (*base, "facts"), (*judged, "facts", "classifier")
            self.stages += [
                Stage("facts", "True and false triples", self._sampled, self._facts, judged, True, cost=2.5),
                Stage("classifier", "Fitting the classifier of triples", FOLDS, self._classifier_fold, facts, cost=0.5),
                Stage("probability", "Fitting the probability", 2, self._probability, classified, cost=2),
            ]

    def _index(self, expert: int, results: Results) -> dict[str, np.ndarray]:
        return index.build_index(self._experts[expert], self._graph)

    def _indexes(self, results: Results) -> list[index.Index]:
        return list(map(index.Index, self._experts, results.get("index", ())))

    def _merit(self, expert: int, results: Results) -> dict[str, np.ndarray]:
        graph, sample = self._graph, self._events[self._shard_of < self._sampled]
        known = known_to(graph.valid, graph.train, graph.entities, graph.relations)
        if indexes := self._indexes(results):
            codes = indexes[expert].best(sample[:, 0], sample[:, 1], self._settings.shortlist).codes
            rivals = ~known.holds(query_keys(sample, graph.relations), codes)
            ranks = listed_ranks(codes, rivals, sample[:, 2], graph.entities)
        else:
            ranks = directed_ranks(self._experts[expert], sample, known)
        return {"mrr": np.array([self._quality(sample, ranks)])}

    def _quality(self, events: np.ndarray, ranks: np.ndarray) -> float:
        return float(np.mean(1 / ranks))

    def _pipeline(self, results: Results) -> Pipeline[LinkDataset]:
        if self._built is None:
            rules = rules_of(results["rules"]) if self._rules is None else self._rules
            merits = [-shard["mrr"][0] for shard in results.get("leader", ())] or [0] * len(self._experts)
            order, indexes = np.argsort(merits, kind="stable"), self._indexes(results)
            experts, indexes = [self._experts[at] for at in order], [indexes[at] for at in order if indexes]
            dataset = LinkDataset(self._graph, rules, self._settings.evidence_kinds)
            self._built = Pipeline(Jury.registry, dataset, experts, self._settings.shortlist, indexes=indexes)
        return self._built

    def _facts(self, shard: int, results: Results) -> dict[str, np.ndarray]:
        """The classifier's examples from one shard of the features, if that was computed."""
        if shard >= len(results["features"]) or (scores := self._held_out(results)) is None:
            return {}
        *earlier, lists = results["features"][: shard + 1]
        scores = scores[sum(len(each["labels"]) for each in earlier) :][: len(lists["labels"])]
        order = np.argsort(np.where(lists["labels"] < 0, -scores, np.inf), kind="stable")
        wrong = np.take_along_axis(np.where(lists["labels"] < 0, lists["candidates"], -1), order, 1)[lists["owners"]]
        true, given = np.split(self._events[lists["chosen"]], 2)[0], self._false[: 0 if shard else None]
        classifier = Jury(self._pipeline(results), self._settings, {}, {})._classifier
        return classifier.examples(true, given, wrong, streams_of(self._settings.seed, shard))

    def _classifier_fold(self, fold: int, results: Results) -> dict[str, np.ndarray]:
        return fit_classifier_fold(
            [*filter(None, results["facts"])], self._pipeline(results).dataset, fold, self._settings.seed
        )

    def _probability(self, shard: int, results: Results) -> dict[str, np.ndarray]:
        if not results["classifier"][0]:
            return {}
        calibration = self.finish(results).calibration
        return calibration.fit_facts() if shard else calibration.fit_answers()

    def finish(self, results: Results) -> Jury:
        rerankers, findings = self._validated(results, len(self._experts))
        if any(folds := results.get("classifier", ())):
            rerankers["assessor"], findings["false_triples"] = scaled_reranker([*filter(None, results["facts"])], folds)
        for curve in results.get("probability", ()):
            findings |= flattened({"calibration": curve})
        return Jury(self._pipeline(results), self._settings, rerankers, findings)
