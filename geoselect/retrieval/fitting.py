"""Fitting a jury's re-ranker on validation data, in stages.

An event is a row of a subject, a relation and an answer.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from geoselect.ranking import best, listed_ranks
from geoselect.retrieval.interfaces import Dataset, Queries
from geoselect.retrieval.pipeline import Pipeline
from geoselect.retrieval.reranker import FOLDS, Reranker, feature_shard, fit_fold, listwise_loss, stacked
from geoselect.retrieval.stages import Arrays, Results, Stage, joined

LEAST_UNITS = 50
"""With fewer validation triples, or users, no judge is fitted."""
MOST_CANDIDATES = 6_000_000
"""The judge is fitted and validated on a sample, if the validation queries' shortlists hold more than this."""
_SHARD_CANDIDATES = 1 << 18
_MOST_COLD_SHARDS = 6


def are_events(dataset: Dataset, queries: Queries, candidates: np.ndarray, events: np.ndarray) -> np.ndarray:
    """Which of the candidates [B, S] are among the events' answers to their queries."""
    asked = dataset.keys(queries)[:, None] * dataset.catalogue + candidates
    return np.isin(asked, events @ [dataset.relations * dataset.catalogue, dataset.catalogue, 1]) & (candidates >= 0)


def labelled_shortlists(
    pipeline: Pipeline[Any], events: np.ndarray, held_out: np.ndarray, cutoff: int | None = None
) -> dict[str, np.ndarray]:
    """A `feature_shard` of the events' queries. The other `held_out` events count as neither right nor wrong.

    A shortlist is made without a look at any of them, and an answer is never added to it. The shard also holds the
    `candidates`; each event's query, in `owners`; its `ranks` by each expert, and then by a jury that did not list it;
    and with a `cutoff`, each expert's `tops`.
    """
    dataset = pipeline.dataset
    queries, owners = Queries.of(events).distinct()
    ranks = np.empty((len(pipeline.experts) + 1, len(events)))
    tops = np.empty((len(pipeline.experts), len(queries), min(cutoff or 0, dataset.catalogue)), np.int32)
    candidates, features = np.empty((len(queries), pipeline.size), np.int64), []
    for piece, batch in pipeline.batches(queries):
        listed = candidates[piece] = pipeline.shortlist(batch)
        columns = pipeline.columns(batch, listed)
        features.append(stacked(columns, list(columns), listed.shape).half())
        inside = (owners >= piece.start) & (owners < piece.stop)
        if pipeline.indexes:
            own, lists = owners[inside] - piece.start, [expert.top(batch, pipeline.size) for expert in pipeline.experts]
            for row, codes in zip(ranks, [*lists, np.full_like(listed, -1)], strict=True):
                rivals = ~are_events(dataset, batch, codes, held_out)
                row[inside] = listed_ranks(codes[own], rivals[own], events[inside, 2], dataset.catalogue)
            continue
        rows = [expert.rows(batch) for expert in pipeline.experts]
        if cutoff:
            tops[:, piece] = [best(scores, cutoff)[0] for scores in rows]
        rows.append(pipeline.rows(batch, listed, torch.zeros(listed.shape), -torch.inf))
        ranks[:, inside] = [dataset.ranks(row, batch, owners[inside] - piece.start, events[inside, 2]) for row in rows]
    wrong = (candidates >= 0) & ~are_events(dataset, queries, candidates, held_out)
    right = are_events(dataset, queries, candidates, np.concatenate([events, dataset.implied]))
    labels = right.astype(np.float32) - (wrong & ~right)
    shard = feature_shard(queries, list(columns), torch.cat(features), labels)
    return shard | {"candidates": candidates, "wrong": wrong, "owners": owners, "ranks": ranks, "tops": tops}


class JuryFit(ABC):
    """Run its `stages` in order, and then `finish`. A unit is what is sampled whole: a triple, or a user."""

    queries_per_unit: ClassVar[int]
    filtered: ClassVar[bool]
    """Whether a query's other held-out answers are left out of an answer's rank."""
    asks_hidden: ClassVar[bool]
    """Whether the training events of hidden ids are asked too, and not only validation's."""

    def __init__(self, settings: Any, events: np.ndarray, units: np.ndarray, relations: int) -> None:
        """`units` has one number for each of the validation `events`."""
        self._settings = settings
        self._events = events
        self._relations = relations
        distinct, places = np.unique(units, return_inverse=True)
        turns = np.random.default_rng([settings.seed, 1]).permutation(len(distinct))[places]
        self._shard_units = _SHARD_CANDIDATES // (self.queries_per_unit * settings.shortlist)
        self._shard_of = turns // self._shard_units
        self._shards = min(int(self._shard_of.max(initial=-1)) + 1, MOST_CANDIDATES // _SHARD_CANDIDATES)
        self._judged = len(distinct) >= LEAST_UNITS
        self.stages: list[Stage] = []
        self._hidden: tuple[Pipeline[Any], np.ndarray, np.ndarray] | None = None

    def _add_stages(self, *needs: str, hidden_events: int | None = None) -> None:
        """With content, about so many `hidden_events` have a hidden id."""
        if self._shards:
            self.stages.append(Stage("features", "Shortlists and features", self._shards, self._features, needs, True))
        shards = ["features"]
        if self._judged and hidden_events is not None:
            self._cold_shards = min(
                _MOST_COLD_SHARDS, 1 + 3 * hidden_events * self._settings.shortlist // 2 // _SHARD_CANDIDATES
            )
            self.stages.append(
                Stage("cold", "Hiding ids, to learn cold ones", self._cold_shards, self._cold, needs, True)
            )
            shards.append("cold")
        if self._judged:
            self.stages.append(Stage("reranker", "Fitting the judge", FOLDS, self._fold, tuple(shards), cost=2))

    @abstractmethod
    def _pipeline(self, results: Results) -> Pipeline[Any]: ...

    @abstractmethod
    def _quality(self, events: np.ndarray, ranks: np.ndarray) -> float:
        """The task's main metric."""

    @abstractmethod
    def finish(self, results: Results) -> Any:
        """The jury."""

    def _features(self, shard: int, results: Results) -> dict[str, np.ndarray]:
        """That an id has no training event may say that it is in held-out data, so such a candidate teaches nothing."""
        chosen, pipeline = np.flatnonzero(self._shard_of == shard), self._pipeline(results)
        lists = labelled_shortlists(
            pipeline, self._events[chosen], self._events, getattr(self._settings, "cutoff", None)
        )
        lists["labels"] *= ~pipeline.dataset.cold[lists["candidates"]]
        return lists | {"chosen": chosen}

    def _cold(self, shard: int, results: Results) -> dict[str, np.ndarray]:
        """Shortlists in a world without the hidden ids' events. Most cold candidates there answer nothing."""
        pipeline, events, held_out = self._hidden = self._hidden or self._hide(self._pipeline(results))
        if not len(own := events[shard :: self._cold_shards]):
            return {}
        return labelled_shortlists(pipeline, own, held_out)

    def _hide(self, whole: Pipeline[Any]) -> tuple[Pipeline[Any], np.ndarray, np.ndarray]:
        """Two thirds of its events have a hidden id. An offset accounts for that, so that being cold is no merit."""
        (dataset, lost), random = whole.dataset.hiding(), np.random.default_rng([self._settings.seed, 9])
        events = np.concatenate(
            [random.permutation(self._events), random.permutation(lost)[: None if self.asks_hidden else 0]]
        )
        events = events[dataset.eligible[events[:, 2]]]
        asks, answers = dataset.are_cold(Queries.of(events)), dataset.cold[events[:, 2]]
        most = self._cold_shards * _SHARD_CANDIDATES // self._settings.shortlist
        cold = np.flatnonzero(asks | answers)[: 2 * most // 3]
        chosen = np.concatenate([cold, np.flatnonzero(~(asks | answers))[: max(len(cold) // 2, LEAST_UNITS)]])
        answered = np.bincount(answers[chosen[~asks[chosen]]], minlength=2) + 1
        offered = np.bincount(dataset.cold[dataset.eligible], minlength=2) + 1
        dataset.cold_offset = math.log(answered[1] / offered[1] * offered[0] / answered[0])
        pipeline = whole.over(dataset, [expert.model for expert in whole.experts], whole.indexes)
        return pipeline, random.permutation(events[chosen]), np.concatenate([self._events, lost])

    def _fold(self, fold: int, results: Results) -> dict[str, np.ndarray]:
        """Empty if no shortlist holds an answer."""
        shards = [*results["features"], *filter(None, results.get("cold", ()))]
        if not (joined(shards, "labels") > 0).any():
            return {}
        return fit_fold(shards, self._relations, listwise_loss, fold, self._settings.seed)

    @staticmethod
    def _held_out(results: Results) -> np.ndarray | None:
        """The scores [Q, S] of validation's shortlists, each by the member that never saw it."""
        folds = [fold["held_out"] for fold in results.get("reranker", ()) if fold]
        count = sum(len(shard["labels"]) for shard in results.get("features", ()))
        return np.sum(folds, 0)[:count] if folds else None

    def _ranks(self, shards: Sequence[Arrays], events: np.ndarray, scores: np.ndarray | None) -> np.ndarray:
        """Of the shards' events: a row for each expert, and one for the judge if it has `scores`."""
        ranks = joined(shards, "ranks", 1)
        if scores is None:
            return ranks[:-1]
        starts = np.cumsum([0, *(len(shard["labels"]) for shard in shards)])
        owners = np.concatenate([shard["owners"] + start for shard, start in zip(shards, starts, strict=False)])
        order = np.argsort(-scores, kind="stable")
        candidates, wrong = (np.take_along_axis(joined(shards, name), order, 1) for name in ("candidates", "wrong"))
        rivals = wrong if self.filtered else candidates >= 0
        listed, places = np.nonzero(candidates[owners] == events[:, 2:])
        ranks[-1, listed] = 1 + (rivals.cumsum(1) - rivals)[owners[listed], places]
        return ranks

    def _validated(self, results: Results, experts: int) -> tuple[dict[str, Reranker], dict[str, np.ndarray]]:
        """The judge, if it beats the best expert or is needed for cold ids; and the findings of `BaseJury`."""
        if not self._shards:
            return {}, {"events": self._events, "ranks": np.empty((experts, 0)), "best": np.zeros(1, np.int64)}
        chosen = joined(shards := results["features"], "chosen")
        ranks = self._ranks(shards, self._events[chosen], self._held_out(results))
        events, ranks = self._events[np.sort(chosen)], ranks[:, np.argsort(chosen)]
        quality = np.array([self._quality(events, row) for row in ranks])
        findings = {"events": events.astype(np.int32), "ranks": ranks, "best": np.argmax([quality[:experts]], 1)}
        wins = np.argmax(quality) == experts or (len(ranks) > experts and "cold" in results)
        return {"judge": Reranker.from_arrays(*results["reranker"])} if wins else {}, findings
