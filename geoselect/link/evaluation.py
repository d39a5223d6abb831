"""The one evaluator of link models: filtered, in both directions, with ties at their mean rank."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from geoselect.errors import InputError
from geoselect.kernels.choosing import kernels_for
from geoselect.link.graph import both_directions, checked, known_answers, query_keys
from geoselect.link.scorer import LinkScorer
from geoselect.ranking import Known, chunks, mean_ranks

METRICS = ("mrr", "hits_1", "hits_3", "hits_10")


def summarise(ranks: np.ndarray) -> dict[str, float]:
    """MRR and Hits@1, 3 and 10 of some ranks."""
    values = (np.mean(1 / ranks), *(np.mean(ranks <= k) for k in (1, 3, 10)))
    return dict(zip(METRICS, map(float, values), strict=True))


def directed_ranks(model: LinkScorer, queries: np.ndarray, known: Known, chunk: int | None = None) -> np.ndarray:
    """The rank of the tail of each (head, relation or reciprocal, tail), read from the same row as its rivals."""
    ranks = np.empty(len(queries))
    # Queries of one relation share their curvatures and often their spaces, which the kernels make use of.
    order = np.argsort(queries[:, 1], kind="stable")
    for piece in chunks(len(queries), model.entities, chunk):
        some = queries[order[piece]]
        scores, keys = model.scores(some[:, 0], some[:, 1]), query_keys(some, model.relations)
        ranks[order[piece]] = mean_ranks(kernels_for(scores), scores, some[:, 2], known, keys)
    return ranks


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
    true = np.concatenate([checked("known", known, model.entities, model.relations), asked])
    ranks = directed_ranks(model, both_directions(asked, model.relations), known_answers(true, model.relations), chunk)
    return LinkEvaluation(asked, ranks[: len(asked)], ranks[len(asked) :])
