"""What the training graph says of a query's candidates, as numbers that a judge can weigh."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import scipy.sparse
import torch

from geoselect.jury.kernels import hearing
from geoselect.jury.kernels.constants import DOUBT
from geoselect.jury.kernels.edges import Edges, edges_of
from geoselect.jury.kernels.hearing import (
    COLUMNS,
    CONVERSE,
    FAMILIES,
    FAMILY,
    NEAR,
    OF_ANSWER,
    OF_HEAD,
    PATHS,
    Book,
    Heard,
)
from geoselect.jury.kinship import Kinship
from geoselect.jury.rules import Rules, confidence, forest_of, with_converses
from geoselect.link.graph import Graph

_RARE = 4
"""Counts below this get Good and Turing's estimate."""
_FLOOR = 0.004
"""Added to a confidence before its log is taken."""


class Witness:
    """A training graph with its rules. `kinds` are the kinds of evidence that it speaks of."""

    def __init__(self, graph: Graph, rules: Rules, kinds: frozenset[str]) -> None:
        self.edges, self.kinds = edges_of(graph.train, graph.entities, graph.relations), kinds
        edges, directed = self.edges, 2 * graph.relations
        self.rules = Rules(*(own if kind in kinds else own[:0] for kind, own in zip(Rules._fields, rules, strict=True)))
        self.degree, self._sizes = np.diff(edges.start[edges.first]), np.diff(edges.start)
        self._keys = edges.owner * directed + edges.relation
        self.reciprocal = (np.arange(directed) + graph.relations) % directed
        self.triples, self.askers = (np.bincount(edges.relation, w, directed) for w in (self._sizes, None))
        """For each relation and reciprocal."""
        self.loops = np.tile(
            np.bincount(graph.train[graph.train[:, 0] == graph.train[:, 2], 1], minlength=graph.relations), 2
        )
        self.asks = scipy.sparse.csr_array(
            (np.ones(len(edges.owner), np.float32), edges.relation, edges.first), (graph.entities, directed)
        )
        """[entities, 2 * relations]: whether training answers the query."""
        self.families = [PATHS, CONVERSE] * ("paths" in kinds) + [OF_HEAD, OF_ANSWER] * ("constants" in kinds)
        self._kinship = Kinship(graph) if "types" in kinds and len(graph.types) else None
        self.book = _book(edges, self.rules, self.asks, self.reciprocal)
        often = np.bincount(
            edges.relation * (_RARE + 2) + self._sizes.clip(max=_RARE + 1), minlength=directed * (_RARE + 2)
        )
        often = often.reshape(directed, -1)
        often[:, 0] = np.count_nonzero(self.degree) - self.askers
        self._expected = (np.arange(1, _RARE + 1) * (often[:, 1:-1] + 0.5) / (often[:, :-2] + 1)).astype(np.float32)

    def runs(self, entities: np.ndarray, relations: np.ndarray) -> np.ndarray:
        """Each query's run, or -1."""
        keys = entities * len(self.reciprocal) + relations
        places = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        return np.where(self._keys[places] == keys, places, -1)

    def count(self, entities: np.ndarray, relations: np.ndarray) -> np.ndarray:
        """How many answers training holds for each query."""
        runs = self.runs(entities, relations)
        return np.where(runs >= 0, self._sizes[runs], 0)

    def answers(self, entity: int, relation: int) -> np.ndarray:
        run = int(self.runs(np.array(entity), np.array(relation)))
        return (
            self.edges.target[self.edges.start[run] : self.edges.start[run + 1]] if run >= 0 else self.edges.target[:0]
        )

    def commonest(self, count: int) -> np.ndarray:
        """[2 * relations, count]: the most frequent answers to each relation and reciprocal, and then -1."""
        order, out = np.lexsort((-self._sizes, self.edges.relation)), np.full((len(self.reciprocal), count), -1)
        relations = self.edges.relation[order]
        places = np.arange(len(order)) - np.searchsorted(relations, relations)
        top = places < count
        out[self.reciprocal[relations[top]], places[top]] = self.edges.owner[order[top]]
        return out

    def holds(self, triples: np.ndarray) -> np.ndarray:
        """Whether training has each (entity, relation or reciprocal, answer)."""
        runs, start, target = self.runs(triples[:, 0], triples[:, 1]), self.edges.start, self.edges.target
        low, high, stop = start[runs], start[runs + 1], start[runs + 1]
        while (unsure := low < high).any():
            middle = (low + high) // 2
            below = target.take(middle, mode="clip") < triples[:, 2]
            low, high = np.where(unsure & below, middle + 1, low), np.where(unsure & ~below, middle, high)
        return (runs >= 0) & (low < stop) & (target.take(low, mode="clip") == triples[:, 2])

    def shortlist(self, queries: np.ndarray, proposed: np.ndarray, size: int) -> Heard:
        """For queries [B, 2]: the rules' best new answers, filled up to `size` from `proposed` [B, P]."""
        return self._hear(queries, np.full((len(queries), size), -1), proposed, max(1, size // 12))

    def of(self, queries: np.ndarray, candidates: np.ndarray) -> Heard:
        """The evidence for given candidates [B, S]."""
        return self._hear(queries, candidates, candidates[:, :0], 0)

    def _hear(self, queries: np.ndarray, candidates: np.ndarray, proposed: np.ndarray, by_rules: int) -> Heard:
        shape, barred = candidates.shape, np.where(self.loops[queries[:, 1]] == 0, queries[:, 0], -1)
        heard = Heard(
            np.array(candidates, np.int64, order="C"),
            np.zeros((*shape, COLUMNS), np.float32),
            np.full((*shape, FAMILIES), -1),
        )
        asked = np.ascontiguousarray(np.column_stack([queries[:, :2], barred]), np.int64)
        offered, parts = np.array(proposed, np.int64, order="C"), min(torch.get_num_threads(), 1 + len(asked) // 32)

        def hear(part: int) -> None:
            some = slice(len(asked) * part // parts, len(asked) * (part + 1) // parts)
            hearing.hear(self.edges, self.book, asked[some], offered[some], by_rules, Heard(*(x[some] for x in heard)))

        with ThreadPoolExecutor(parts) as pool:
            list(pool.map(hear, range(parts)))
        return heard

    def _rate(self, relations: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """How many answers a query with so many would get in another sample of the graph, by Good and Turing."""
        rare = self._expected[relations, counts.clip(max=_RARE - 1).astype(np.int64)]
        return np.log(np.where(counts < _RARE, rare, counts))

    def features(self, queries: np.ndarray, heard: Heard) -> np.ndarray:
        """[B, S, features], each of a candidate alone and not of its rivals."""
        said, (head, relation) = heard.evidence, queries.T[:2, :, None]
        columns: list[np.ndarray] = [said[..., hearing.ITSELF]]
        if "counts" in self.kinds:
            back, own = self.reciprocal[relation], self.count(head, relation)
            counts = [said[..., hearing.ANSWERS], said[..., hearing.ASKS], own, self.count(head, back)]
            sizes = [said[..., hearing.DEGREE], said[..., hearing.ROLES], self.degree[head], self.triples[relation]]
            sizes += [self.triples[relation] / self.askers[each].clip(1) for each in (relation, back)]
            columns += [*map(np.log1p, counts + sizes), *(each == 0 for each in counts)]
            columns += [self._rate(back, counts[0]), self._rate(relation, own)]
            columns += [
                np.log(said[..., at] + _FLOOR) for at in (hearing.BEST_FIT, hearing.WORST_FIT, hearing.MEAN_FIT)
            ]
        for at in self.families:
            columns += [said[..., at], *np.log(np.moveaxis(said[..., at : at + FAMILY - 1], -1, 0) + _FLOOR)]
            columns.append(np.log1p(said[..., at + FAMILY - 1]))
        if "paths" in self.kinds:
            columns += [
                *np.log(np.moveaxis(said[..., hearing.WAYS : NEAR + 1], -1, 0) + _FLOOR),
                said[..., hearing.LINKED] > 0,
            ]
        if self._kinship is not None:
            columns += self._kinship.columns(queries, heard.candidates)
        out = np.empty((len(columns), *said.shape[:2]), np.float32)
        for plane, column in zip(out, columns, strict=True):
            plane[:] = column
        return np.moveaxis(out, 0, -1)


def _book(edges: Edges, rules: Rules, asks: scipy.sparse.csr_array, reciprocal: np.ndarray) -> Book:
    table, converse = with_converses(rules.paths, edges.relations)
    (_, hits, tries, tried), every_run = table[:, :4].T, np.arange(len(edges.owner) + 1)
    sure = confidence(hits, tries)
    body, conclusion, *record = rules.constants.T
    relation, strength = reciprocal.astype(np.int32)[edges.relation][conclusion], confidence(*record)
    order = np.argsort(body.astype(np.int64) * len(reciprocal) + relation, kind="stable")
    body, conclusion, relation, strength = body[order], conclusion[order], relation[order], strength[order]
    concluding = np.argsort(conclusion + (1 - strength.astype(float)), kind="stable").astype(np.int32)
    together = scipy.sparse.csr_array(asks.T @ asks)[reciprocal]
    fit = together.data / (asks.sum(0)[together.indices] + DOUBT)
    return Book(
        forest_of(table, np.maximum(sure, sure[converse]), edges.relations),
        sure,
        sure[converse],
        (hits / (tried + 1)).astype(np.float32),
        np.searchsorted(body, every_run),
        relation,
        edges.owner.astype(np.int32)[conclusion],
        strength,
        body,
        np.searchsorted(conclusion[concluding], every_run),
        concluding,
        together.indptr.astype(np.int64),
        together.indices.astype(np.int64),
        fit.astype(np.float32),
        order.astype(np.int32),
    )
