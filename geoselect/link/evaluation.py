"""The one evaluator of link models: filtered, in both directions, with ties at their mean rank."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from geoselect.errors import InputError
from geoselect.kernels.choosing import kernels_for
from geoselect.link.graph import Graph, answering, both_directions, checked, known_answers, query_keys
from geoselect.link.scorer import Embedded, LinkScorer
from geoselect.ranking import ROUNDING, Known, chunks, hide, listed_ranks, mean_ranks, require_finite
from geoselect.tables.mapped import let_go

METRICS = ("mrr", "hits_1", "hits_3", "hits_10")


def summarise(ranks: np.ndarray) -> dict[str, float]:
    """MRR and Hits@1, 3 and 10 of some ranks."""
    values = (np.mean(1 / ranks), *(np.mean(ranks <= k) for k in (1, 3, 10)))
    return dict(zip(METRICS, map(float, values), strict=True))


def directed_ranks(model: LinkScorer, queries: np.ndarray, known: Known, chunk: int | None = None) -> np.ndarray:
    """The rank of the tail of each (head, relation or reciprocal, tail), read from the same row as its rivals."""
    if (listed := model.shortlists(queries[:, 0], queries[:, 1])) is not None:
        rivals = ~known.holds(query_keys(queries, model.relations), listed.codes)
        return listed_ranks(listed.codes, rivals, queries[:, 2], model.entities)
    ranks = np.empty(len(queries))
    # Queries of one relation share their curvatures and often their spaces, which the kernels make use of.
    order = np.lexsort((queries[:, 0], queries[:, 1]))
    if (size := next(iter(model.pieces())).stop) < model.entities:
        assert isinstance(model, Embedded)
        ranks[order] = _ranks_by_pieces(model, queries[order], known, list(chunks(len(queries), size, chunk)))
        return ranks
    for piece in chunks(len(queries), model.entities, chunk):
        some = queries[order[piece]]
        scores, keys = model.scores(some[:, 0], some[:, 1]), query_keys(some, model.relations)
        ranks[order[piece]] = mean_ranks(kernels_for(scores), scores, some[:, 2], known, keys)
    return ranks


def _ranks_by_pieces(model: Embedded, queries: np.ndarray, known: Known, groups: list[slice]) -> np.ndarray:
    """A large table is read once: all queries meet one piece of it before the next."""
    own, leads = [], np.zeros(len(queries))
    for some in groups:
        own.append(require_finite(model.answer_scores(*queries[some].T)[:, None]))
        let_go()
    for piece in model.pieces():
        for some, score in zip(groups, own, strict=True):
            heads, relations, tails = queries[some].T
            scores = require_finite(model.scores_among(heads, relations, piece))
            known.hide(scores, query_keys(queries[some], model.relations), piece.start)
            hide(scores, np.arange(len(tails)), tails, piece.start)
            near, count = ROUNDING * (1 + score.abs()), kernels_for(scores).leads
            leads[some] += (count(scores.clone(), score + near) + count(scores, score - near)) / 2
            let_go()
    # As in `mean_ranks`, but each answer was hidden, and so counted as one behind itself.
    return (leads + model.entities + 2) / 2


def known_to(asked: np.ndarray, known: np.ndarray, entities: int, relations: int) -> Known:
    """What to leave out when both ends of the `asked` triples are ranked."""
    return known_answers(np.concatenate([answering(known, asked, entities, relations), asked]), relations)


@dataclass(frozen=True)
class LinkEvaluation:
    """The ranks of some triples' tails and heads among all entities."""

    triples: np.ndarray
    tail_ranks: np.ndarray
    head_ranks: np.ndarray

    @property
    def metrics(self) -> dict[str, float]:
        """`mrr`, `hits_1`, `hits_3` and `hits_10` over both directions."""
        return summarise(np.concatenate([self.tail_ranks, self.head_ranks]))

    def by_relation(self) -> dict[int, dict[str, float]]:
        """The metrics of each relation that occurs."""
        ranks, relations = np.stack([self.tail_ranks, self.head_ranks], 1), self.triples[:, 1]
        return {int(relation): summarise(ranks[relations == relation]) for relation in np.unique(relations)}


def evaluate_links(
    model: LinkScorer, triples: ArrayLike, known: ArrayLike, *, chunk: int | None = None
) -> LinkEvaluation:
    """Rank both ends of every triple, leaving out the other answers in `known` and in `triples` itself.

    `chunk` queries are scored at a time; it changes the memory used, never a rank. Raises `Diverged`.
    """
    asked = checked("triples", triples, model.entities, model.relations)
    if len(asked) == 0:
        raise InputError("triples is empty: give at least one to evaluate")
    true = known_to(asked, checked("known", known, model.entities, model.relations), model.entities, model.relations)
    ranks = directed_ranks(model, both_directions(asked, model.relations), true, chunk)
    return LinkEvaluation(asked, ranks[: len(asked)], ranks[len(asked) :])


class Validation:
    """A training's validation triples, filtered by `train` and `valid`."""

    def __init__(self, graph: Graph) -> None:
        self._queries = both_directions(graph.valid, graph.relations)
        self._known = known_to(graph.valid, graph.train, graph.entities, graph.relations)

    def __call__(self, model: LinkScorer, mine: slice, total: Callable[[np.ndarray], np.ndarray]) -> dict[str, float]:
        """Each worker ranks `mine` of the queries, and `total` adds up over the workers."""
        if len(self._queries) == 0:
            return {}
        ranks = np.zeros(len(self._queries))
        ranks[mine] = directed_ranks(model, self._queries[mine], self._known)
        return summarise(total(ranks))
