"""Finding wrong facts: each triple is scored by a model and by rules that never saw it.

The graph is dealt into folds. Without each, an expert is trained and rules are mined. Rules and counts then read the
graph without only a part of that fold. A classifier learns from all this to tell the folds' triples from copies with
one end replaced by an entity that also stands there under that relation, and no triple is scored by a member that
learned from it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from geoselect.errors import InputError
from geoselect.link.graph import Graph, both_directions, checked
from geoselect.link.settings import LinkSettings
from geoselect.link.training import LinkTraining
from geoselect.retrieval.interfaces import Columns, FeatureGroup, Queries
from geoselect.retrieval.link.dataset import LinkDataset
from geoselect.retrieval.link.experts import ExpertFeatures, proposals
from geoselect.retrieval.link.reasons import Wording, rule_reasons
from geoselect.retrieval.link.registry import TRIPLES
from geoselect.retrieval.link.rules import mine_rules
from geoselect.retrieval.pipeline import LOWEST_SCORE, Pipeline, Registry
from geoselect.retrieval.reranker import FOLDS, Reranker, feature_shard, fit_fold, pointwise_loss, stacked

FEWEST_TRIPLES, MOST_TRIPLES, MOST_ENTITIES = 200, 5_000_000, 250_000
_PARTS = 4
"""Of a fold."""
_MOST_EXAMPLES, _FALSE_EACH = 64_000, 2
_EPOCHS_SHARE, _LEAST_EPOCHS = 1 / 3, 4
_AT_ONCE, _SUSPECT_SHARE = 2048, 0.1


class _Shares(FeatureGroup[LinkDataset]):
    """The expert's score against those of the query's other new answers, from either end."""

    def columns(self, queries: Queries, candidates: np.ndarray) -> Columns:
        events = queries.events(candidates)[:, 0]
        back = np.stack([events[:, 2], self.dataset.reciprocal[events[:, 1]], events[:, 0]], 1)
        columns: dict[str, np.ndarray] = {}
        for name, asked in (("forward", events), ("back", back)):
            (distinct, owners), found = Queries.of(asked).distinct(), np.empty((3, len(asked), 1), np.float32)
            for piece, batch in self.dataset.batches(distinct):
                rows = self.experts[0].rows(batch).clamp_min(LOWEST_SCORE)
                inside = np.flatnonzero((owners >= piece.start) & (owners < piece.stop))
                own, best = rows[at := owners[inside] - piece.start, asked[inside, 2]], rows.amax(1)[at]
                found[:, inside, 0] = torch.stack([own - rows.logsumexp(1)[at], own - best, best])
            columns |= {f"{name}_{what}": each for what, each in zip(("share", "gap", "best"), found, strict=True)}
        return columns


_REGISTRY = Registry(retrievers={}, features={**TRIPLES.features, "shares": _Shares})


class Audit:
    def __init__(
        self, graph: Graph, expert: LinkSettings, triples: np.ndarray, show: Callable[[str], None] = lambda state: None
    ) -> None:
        """Scores `triples` [n, 3], which may be in `graph.train` or not. `expert` says how to train on a fold."""
        if len(graph.train) < FEWEST_TRIPLES:
            raise InputError(f"an audit needs {FEWEST_TRIPLES} triples or more to learn from: give a larger graph")
        if len(graph.train) > MOST_TRIPLES or graph.entities > MOST_ENTITIES:
            raise InputError(
                f"an audit takes at most {MOST_TRIPLES:,} triples and {MOST_ENTITIES:,} entities: audit a part"
            )
        self._graph = graph = replace(graph, train=np.unique(graph.train, axis=0), valid=graph.train[:0])
        self._triples = checked("triples", triples, graph.entities, graph.relations)
        random, self._known = np.random.default_rng(expert.seed), self._keys(graph.train)
        self._parts = random.permutation(len(graph.train)) % (FOLDS * _PARTS)
        at = np.searchsorted(self._known, self._keys(self._triples)).clip(max=len(self._known) - 1)
        self._rows = np.where(self._known[at] == self._keys(self._triples), at, 0)
        self._own = self._parts[self._rows]
        """The part of each triple. Any would do for one that the graph lacks."""
        self._folds: dict[int, tuple[Any, LinkDataset]] = {}
        for fold in (folds := np.unique(self._own // _PARTS).tolist() or [0]):
            show(f"Training without fold {len(self._folds) + 1} of {len(folds)}")
            self._folds[fold] = self._trained(expert, fold)
        show("Scoring the triples")
        self.scores = self._scored(random, expert.seed)
        """Of each triple: the log-odds that it is one of the graph's, and not such a copy."""
        self._look_again(random)

    def _keys(self, triples: np.ndarray) -> np.ndarray:
        return triples @ [self._graph.relations * self._graph.entities, self._graph.entities, 1]

    def _trained(self, expert: LinkSettings, fold: int) -> tuple[Any, LinkDataset]:
        rest = replace(self._graph, train=self._graph.train[self._parts // _PARTS != fold])
        epochs = min(expert.epochs, max(_LEAST_EPOCHS, round(_EPOCHS_SHARE * expert.epochs)))
        short = expert.model_copy(update={"epochs": epochs, "lr_decay": expert.lr_decay ** (expert.epochs / epochs)})
        jury = LinkSettings(model="jury", evidence="counts+paths+constants+types", seed=expert.seed)
        return LinkTraining(rest, short).fit(), LinkDataset(rest, mine_rules(rest, jury), jury.evidence_kinds)

    def _pipelines(self, parts: Sequence[int]) -> Iterator[tuple[int, Pipeline[LinkDataset]]]:
        for part in parts:
            model, dataset = self._folds[part // _PARTS]
            rest = dataset.over(replace(self._graph, train=self._graph.train[self._parts != part]))
            yield part, Pipeline(_REGISTRY, rest, [model], 16)

    def _false_copies(self, true: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Half of the new ends are drawn evenly from those of the relation, and half by how often they stand there."""
        relations = self._graph.relations
        ends = both_directions(self._graph.train, relations)[:, 1:] @ [self._graph.entities, 1]
        copies = both_directions(true, relations)[random.permutation(2 * len(true))[: _FALSE_EACH * len(true)]]
        for some, pool in zip((copies[::2], copies[1::2]), (np.unique(ends), np.sort(ends)), strict=True):
            first, stop = (np.searchsorted(pool, (some[:, 1] + step) * self._graph.entities) for step in (0, 1))
            some[:, 2] = pool[random.integers(first, stop)] % self._graph.entities
        copies = np.where(copies[:, 1:2] < relations, copies, copies[:, ::-1] - [0, relations, 0])
        return copies[~np.isin(self._keys(copies), self._known)]

    @staticmethod
    def _features(pipeline: Pipeline[LinkDataset], triples: np.ndarray) -> tuple[Queries, list[str], torch.Tensor]:
        turned = pipeline.dataset.turned(triples)
        order, features, names = np.lexsort((turned[:, 0], turned[:, 1])), [], list[str]()
        for some in np.split(turned[order], range(_AT_ONCE, len(order), _AT_ONCE)):
            names = list(columns := pipeline.columns(Queries.of(some), some[:, 2:]))
            features.append(stacked(columns, names, (len(some), 1)).half())
        return Queries.of(turned), names, torch.cat(features)[np.argsort(order)]

    def _scored(self, random: np.random.Generator, seed: int) -> np.ndarray:
        parts, shards = [_PARTS * fold + part for fold in self._folds for part in range(_PARTS)], []
        for part, pipeline in self._pipelines(parts):
            true = random.permutation(self._graph.train[self._parts == part])[: _MOST_EXAMPLES // len(parts)]
            groups = self._triples[self._own == part], true, self._false_copies(true, random)
            distinct, places = np.unique(np.concatenate(groups), axis=0, return_inverse=True)
            queries, names, features = self._features(pipeline, distinct)
            weights = [0, 1, -len(true) / max(1, len(groups[2]))]
            labels = np.repeat(weights, list(map(len, groups)))[:, None]
            shards.append(feature_shard(queries[places], names, features[places], labels))
        fitted = [fit_fold(shards, 2 * self._graph.relations, pointwise_loss, fold, seed) for fold in range(FOLDS)]
        self._classifier, scores = Reranker.from_arrays(*fitted), np.empty(len(self._triples), np.float32)
        held_out = np.sum([fold["held_out"][:, 0] for fold in fitted], 0)
        starts = np.cumsum([0, *(len(shard["labels"]) for shard in shards)])
        for part, start in zip(parts, starts, strict=False):
            scores[self._own == part] = held_out[start:][: np.count_nonzero(self._own == part)]
        return scores

    def _judged(self, pipeline: Pipeline[LinkDataset], triples: np.ndarray) -> np.ndarray:
        asked, names, features = self._features(pipeline, triples)
        columns = dict(zip(names, features.float().unbind(-1), strict=True))
        return self._classifier(asked, triples[:, 2:], columns, held_out=True)[:, 0].numpy()

    def _look_again(self, random: np.random.Generator) -> None:
        """A true triple looks doubtful if its evidence lay in its own part. So the folds are parted anew, and the most
        doubtful triples keep the better of their two scores."""
        self._parts += random.integers(_PARTS, size=len(self._parts)) - self._parts % _PARTS
        self._own = self._parts[self._rows]
        suspects = np.argsort(self.scores)[: max(FEWEST_TRIPLES, round(_SUSPECT_SHARE * len(self.scores)))]
        for part, pipeline in self._pipelines(np.unique(self._own[suspects]).tolist()):
            some = suspects[self._own[suspects] == part]
            self.scores[some] = np.maximum(self.scores[some], self._judged(pipeline, self._triples[some]))

    def instead(self, some: np.ndarray, wording: Wording | None = None) -> tuple[np.ndarray, list[str]]:
        """For some of the triples: the best tail that no other triple gives their query; with a `wording`, why."""
        triples, tails, lines = self._triples[some], self._triples[some, 2], np.full(len(some), "", object)
        for part, pipeline in self._pipelines(np.unique(self._own[some]).tolist()):
            rows = np.flatnonzero(self._own[some] == part)
            queries, owners = Queries.of(triples[rows]).distinct()
            offered = proposals(pipeline, queries)
            # The classifier has met no other tails than those of the relation.
            fits = pipeline.dataset.count(offered[:, 2], pipeline.dataset.reciprocal[offered[:, 1]]) > 0
            offered = np.concatenate([offered[fits & ~np.isin(self._keys(offered), self._known)], triples[rows]])
            others, own = np.split(self._judged(pipeline, offered), [-len(rows)])
            best, keys = np.full(len(queries), -np.inf), pipeline.dataset.keys(queries)
            slots = np.argsort(keys)[np.searchsorted(np.sort(keys), pipeline.dataset.keys(Queries.of(offered)))]
            chosen, order = np.zeros(len(queries), np.int64), np.argsort(others)
            best[slots[order]], chosen[slots[order]] = others[order], offered[order, 2]
            tails[rows] = np.where(best[owners] > own, chosen[owners], triples[rows, 2])
            if wording:
                events = np.column_stack([triples[rows, :2], tails[rows]])
                by_rule = rule_reasons(pipeline.dataset, events, wording)
                by_expert = ExpertFeatures(pipeline.dataset, pipeline.experts).reasons
                for piece, batch in pipeline.dataset.batches(Queries.of(events)):
                    said = zip(by_rule[piece], by_expert(batch, events[piece, 2], wording), strict=True)
                    lines[rows[piece]] = [rule or expert for rule, expert in said]
        return tails, lines.tolist()
