"""A training graph and its rules, indexed for a jury."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from geoselect.kernels.choosing import kernels_for
from geoselect.link.graph import Graph, both_directions, known_answers, loopless
from geoselect.link.scorer import LinkScorer
from geoselect.ranking import Known, mean_ranks, spans
from geoselect.retrieval.interfaces import Dataset, Queries
from geoselect.retrieval.link.kernels.constants import DOUBT
from geoselect.retrieval.link.kernels.edges import Edges, edges_of, runs_of
from geoselect.retrieval.link.kernels.evidence import COLUMNS, FAMILIES, Evidence, RuleIndex, gather
from geoselect.retrieval.link.rules import Rules, confidence, forest_of, with_converses
from geoselect.retrieval.storing import flattened
from geoselect.tables import mapped

_SHARING = 16
"""So many single triples of one query share a walk."""
_LEAST_FIT = 0.1
"""An entity plausibly has a relation if this share of those with one of its own relations have that one too."""
_MIRRORED_SHARE = 0.75
"""(h, r, t) implies (t, s, h) if this share of r's training triples have that mirror."""
_MOST_MIRRORED = 1 << 20
"""Of more triples, an even sample gives those shares."""


class LinkDataset(Dataset):
    """Its relations are the graph's, and then their reciprocals. A run is training's answers to one query."""

    subjects_are_candidates = True

    def __init__(self, graph: Graph, rules: Rules, evidence: frozenset[str]) -> None:
        self.graph = graph
        self.catalogue, self.relations = graph.entities, 2 * graph.relations
        self.content = graph.content if "content" in evidence else None
        self.evidence = evidence - {"types"} if not len(graph.types) else evidence
        self.evidence -= {"content", "cold", "relation_content"}
        if self.content is not None:
            relations = graph.relation_content
            has_text = relations is not None and relations.vectors.shape[1] == self.content.vectors.shape[1] > 0
            self.evidence |= {"content", "cold", *["relation_content"] * has_text}
        self.rules = Rules(
            **{kind: table if kind in evidence else table[:0] for kind, table in rules._asdict().items()}
        )
        self.reciprocal = (np.arange(self.relations) + graph.relations) % self.relations

    @cached_property
    def edges(self) -> Edges:
        return edges_of(self.graph.train, self.graph.entities, self.graph.relations)

    @cached_property
    def popularity(self) -> np.ndarray:  # type: ignore[override]
        return np.diff(self.edges.start[self.edges.first]).astype(np.int64)

    @property
    def run_sizes(self) -> np.ndarray:
        return np.diff(self.edges.start)

    @cached_property
    def triples(self) -> np.ndarray:
        """For each relation and reciprocal."""
        return np.bincount(self.edges.relation, self.run_sizes, self.relations)

    @cached_property
    def askers(self) -> np.ndarray:
        return np.bincount(self.edges.relation, minlength=self.relations)

    @cached_property
    def loopless(self) -> np.ndarray:
        return np.tile(loopless(self.graph.train, self.graph.relations), 2)

    @cached_property
    def asks(self) -> scipy.sparse.csr_array:
        """Whether training answers each query."""
        parts = np.ones(len(self.edges.owner), np.float32), self.edges.relation, self.edges.first
        return scipy.sparse.csr_array(parts, (self.catalogue, self.relations))

    @cached_property
    def rule_index(self) -> RuleIndex:
        return _rule_index(self.edges, self.rules, self.asks, self.reciprocal)

    def arrays(self) -> dict[str, np.ndarray]:
        tables = {name: mapped.joined([getattr(self.graph, name)], np.int32) for name in ("train", "valid", "types")}
        tables["mirrors_together"] = np.array([self.graph.mirrors_together])
        contents = {"content": self.graph.content, "relation_content": self.graph.relation_content}
        parts = {name: content.arrays() for name, content in contents.items() if content is not None}
        return tables | flattened({"rules": self.rules._asdict(), **parts})

    def over(self, graph: Graph) -> Self:
        """The same rules over a graph with more or fewer triples."""
        dataset, edges = type(self)(graph, self.rules, self.evidence), self.edges
        # A constant rule names two runs by their places, which other runs shift.
        moved, constants = dataset.runs(edges.owner, edges.relation).astype(np.int32), self.rules.constants.copy()
        constants[:, :2] = moved[constants[:, :2]]
        if (moved < 0).any():
            constants = constants[(constants[:, :2] >= 0).all(1)]
        elif "rule_index" in vars(self):
            dataset.rule_index = _moved(self.rule_index, moved, dataset)
        dataset.rules = self.rules._replace(constants=constants)
        return dataset

    def with_triples(self, triples: np.ndarray, entities: int) -> Self:
        content = self.graph.content and self.graph.content.padded(entities)
        train = np.concatenate([self.graph.train, triples])
        return self.over(replace(self.graph, entities=entities, train=train, content=content))

    def are_cold(self, queries: Queries) -> np.ndarray:
        return (self.popularity[queries.subjects] == 0) & (self.content is not None)

    def hiding(self) -> tuple[Self, np.ndarray]:
        assert self.content is not None
        lost = (hidden := self.content.hidden & (self.popularity > 0))[self.graph.train[:, ::2]].any(1)
        if lost.all():
            lost[:], hidden[:] = False, False
        dataset = self.over(replace(self.graph, train=self.graph.train[~lost]))
        dataset.cold = (dataset.popularity == 0) & hidden
        return dataset, both_directions(self.graph.train[lost], self.graph.relations)

    def runs(self, entities: np.ndarray, relations: np.ndarray) -> np.ndarray:
        """Each query's run, or -1."""
        return runs_of(self.edges, entities, relations)

    def count(self, entities: np.ndarray, relations: np.ndarray) -> np.ndarray:
        """How many answers training holds for each query."""
        runs = self.runs(entities, relations)
        return np.where(runs >= 0, self.edges.start[runs + 1] - self.edges.start[runs], 0).astype(np.int64)

    def answers(self, entity: int, relation: int) -> np.ndarray:
        run = int(self.runs(np.array(entity), np.array(relation)))
        return self.edges.target[slice(*self.edges.start[run : run + 2]) if run >= 0 else slice(0)]

    def known(self, queries: Queries) -> tuple[np.ndarray, np.ndarray]:
        asked = queries.subjects, queries.relations
        owners, places = spans(self.edges.start[self.runs(*asked)], self.count(*asked))
        return owners, self.edges.target[places].astype(np.int64)

    def holds(self, triples: np.ndarray) -> np.ndarray:
        """Whether training has each (entity, relation or reciprocal, answer)."""
        runs, start, target = self.runs(triples[:, 0], triples[:, 1]), self.edges.start, self.edges.target
        low, high, stop = start[runs], start[runs + 1], start[runs + 1]
        while (unsure := low < high).any():
            middle = low + (high - low) // 2
            below = target.take(middle, mode="clip") < triples[:, 2]
            low, high = np.where(unsure & below, middle + 1, low), np.where(unsure & ~below, middle, high)
        return (runs >= 0) & (low < stop) & (target.take(low, mode="clip") == triples[:, 2])

    @cached_property
    def implied(self) -> np.ndarray:
        """The mirrors that training lacks, in both directions."""
        if not self.graph.mirrors_together:
            return super().implied
        train, count = self.graph.train, self.graph.relations

        def pairs(triples: np.ndarray) -> np.ndarray:
            return (triples[:, 0] * self.catalogue + triples[:, 2]) * count

        forwards = np.concatenate([pairs(piece) + piece[:, 1] for piece in mapped.in_pieces(train)])
        forwards.sort()
        sample = train[:: -(-len(train) // _MOST_MIRRORED)]
        low, high = (np.searchsorted(forwards, pairs(sample[:, ::-1]) + end) for end in (0, count))
        rows, places = spans(low, high - low)
        shares = 1 / np.bincount(sample[:, 1])[sample[rows, 1]], (sample[rows, 1], forwards[places] % count)
        mirrors = scipy.sparse.csr_array(shares, (count, count)) >= _MIRRORED_SHARE - 1e-9
        lacking = [super().implied]
        for piece in mapped.in_pieces(train) if mirrors.nnz else ():
            rows, relations = mirrors[piece[:, 1]].nonzero()
            turned = np.stack([piece[rows, 2], relations, piece[rows, 0]], 1)
            lacking.append(turned[~self.holds(turned)])
        return both_directions(np.concatenate(lacking), count)

    def conceivable(self, heads: np.ndarray, relations: np.ndarray, tails: np.ndarray) -> np.ndarray:
        """Whether training has both entities and the relation; and for a loop, a loop under that relation."""
        seen = (self.popularity[heads] > 0) & (self.popularity[tails] > 0) & (self.triples[relations] > 0)
        return seen & ~((heads == tails) & self.loopless[relations])

    def admits(self, queries: Queries, candidates: np.ndarray) -> np.ndarray:
        return super().admits(queries, candidates) & (candidates != self._barred(queries)[:, None])

    def _barred(self, queries: Queries) -> np.ndarray:
        return np.where(self.loopless[queries.relations], queries.subjects, -1)

    def turned(self, triples: np.ndarray) -> np.ndarray:
        """Each triple as asked from the end that has the fewer answers, where rules have the most to say."""
        relations, back = triples[:, 1], self.reciprocal[triples[:, 1]]
        forward, backward = self.askers[relations], self.askers[back]
        turn = (backward > forward) | ((backward == forward) & (back < relations))
        return np.where(turn[:, None], np.stack([triples[:, 2], back, triples[:, 0]], 1), triples)

    def plausible_queries(self, relation: int) -> np.ndarray:
        """The queries [n, 2] worth asking to discover a relation's triples, as `turned`."""
        asked, index = self.turned(np.array([[0, relation, 0]]))[0, 1], self.rule_index
        span = slice(*index.by_role[self.reciprocal[asked] :][:2])
        roles = np.zeros(self.relations, np.float32)
        roles[index.role[span][index.fit[span] >= _LEAST_FIT]] = roles[asked] = 1
        entities = np.flatnonzero(self.asks @ roles)
        return np.column_stack(np.broadcast_arrays(entities, asked))

    def scores(self, model: LinkScorer, queries: Queries) -> Tensor:
        return model.scores(queries.subjects, queries.relations)

    @cached_property
    def _filter(self) -> Known:
        return known_answers(self.graph.valid, self.graph.relations)

    def ranks(self, rows: Tensor, queries: Queries, owners: np.ndarray, answers: np.ndarray) -> np.ndarray:
        scores = rows[owners].clamp_min_(-1e30)
        return mean_ranks(kernels_for(scores), scores, answers, self._filter, self.keys(queries)[owners])

    def by_rules(self, queries: Queries, proposed: np.ndarray, size: int) -> np.ndarray:
        """A shortlist of the rules' best new answers, filled up from `proposed`. The same walk gives its `walked`."""
        evidence = self._walk(queries, np.full((len(queries), size), -1), proposed, max(1, size // 12))
        return queries.once((Evidence, evidence.candidates.tobytes()), lambda: evidence).candidates

    def walked(self, queries: Queries, candidates: np.ndarray) -> Evidence:
        """What the rules and the counts say of the candidates [B, S]."""

        def compute() -> Evidence:
            if candidates.shape[1] > 1:
                return self._walk(queries, candidates, candidates[:, :0], 0)
            keys = self.keys(queries)
            order, back = np.argsort(keys), np.argsort(np.argsort(keys))
            places = (np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])) % _SHARING
            rows = np.cumsum(places == 0) - 1
            lists = np.full((rows[-1] + 1, places.max() + 1), -1)
            lists[rows, places] = candidates[order, 0]
            shared = self._walk(queries[order[places == 0]], lists, lists[:, :0], 0)
            return Evidence(*(field[rows[back], places[back], None] for field in shared))

        return queries.once((Evidence, candidates.tobytes()), compute)

    def _walk(self, queries: Queries, candidates: np.ndarray, proposed: np.ndarray, by_rules: int) -> Evidence:
        shape, parts = candidates.shape, min(torch.get_num_threads(), 1 + len(queries) // 32)
        evidence = Evidence(
            np.array(candidates, np.int64, order="C"),
            np.zeros((*shape, COLUMNS), np.float32),
            np.full((*shape, FAMILIES), -1),
        )
        asked = np.column_stack([queries.subjects, queries.relations, self._barred(queries)]).astype(np.int64)
        edges, rules = self.edges, self.rule_index
        offered = np.array(proposed, np.int64, order="C")

        def walk(part: int) -> None:
            some = slice(len(asked) * part // parts, len(asked) * (part + 1) // parts)
            gather(edges, rules, asked[some], offered[some], by_rules, Evidence(*(x[some] for x in evidence)))

        with ThreadPoolExecutor(parts) as pool:
            others = pool.map(walk, range(1, parts))
            walk(0)
            list(others)
        return evidence


def _rule_index(edges: Edges, rules: Rules, asks: scipy.sparse.csr_array, reciprocal: np.ndarray) -> RuleIndex:
    table, converse = with_converses(rules.paths, edges.relations)
    (_, hits, tries, tried), every_run = table[:, :4].T, np.arange(len(edges.owner) + 1, dtype=np.int32)
    sure = confidence(hits, tries)
    body, conclusion, *record = rules.constants.T
    relation, strength = reciprocal.astype(np.int32)[edges.relation[conclusion]], confidence(*record)
    order = np.argsort(body.astype(np.int64) * len(reciprocal) + relation, kind="stable")
    body, conclusion, relation, strength = body[order], conclusion[order], relation[order], strength[order]
    concluding = np.argsort(conclusion + (1 - strength.astype(float)), kind="stable").astype(np.int32)
    return RuleIndex(
        forest_of(table, np.maximum(sure, sure[converse]), edges.relations),
        sure,
        sure[converse],
        (hits / (tried + 1)).astype(np.float32),
        np.searchsorted(body, every_run).astype(np.int32),
        relation,
        edges.owner[conclusion],
        strength,
        body,
        np.searchsorted(conclusion[concluding], every_run).astype(np.int32),
        concluding,
        *_roles(asks, reciprocal),
        order.astype(np.int32),
    )


def _roles(asks: scipy.sparse.csr_array, reciprocal: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    together = scipy.sparse.csr_array(asks.T @ asks)[reciprocal]
    fit = together.data / (asks.sum(0)[together.indices] + DOUBT)
    return together.indptr.astype(np.int64), together.indices.astype(np.int64), fit.astype(np.float32)


def _moved(index: RuleIndex, places: np.ndarray, grown: LinkDataset) -> RuleIndex:
    """For a graph that has every earlier run, at those `places`. They keep their order, so nothing is sorted again."""
    before = np.zeros(len(grown.edges.owner) + 1, np.int32)
    before[places + 1] = 1
    before, (by_role, role, fit) = before.cumsum(), _roles(grown.asks, grown.reciprocal)
    starts = {name: getattr(index, name)[before] for name in ("by_body", "by_conclusion")}
    return index._replace(body=places[index.body], by_role=by_role, role=role, fit=fit, **starts)
