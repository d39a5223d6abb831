"""The best new triples of a whole graph."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from geoselect.errors import InputError
from geoselect.link.graph import checked
from geoselect.retrieval.interfaces import Queries
from geoselect.retrieval.link.experts import proposals
from geoselect.retrieval.link.jury import Jury
from geoselect.spaces import codes

_NEARLY = 0.25
"""A triple gives way to one of a rarer relation only if that has at least this share of its odds."""
_BATCH = 4096
_FIRST_TRIED, _FOLLOWED_UP = 2, 6
"""So many of each query's proposals are scored. The rest are only for the queries of the best, so many times `top`."""


class Discoveries(NamedTuple):
    triples: np.ndarray
    """[n, 3], the best first."""
    scores: np.ndarray
    """Their `Jury.fact_scores`."""


def discover(jury: Jury, top: int = 100, *, relations: ArrayLike | None = None, known: ArrayLike = ()) -> Discoveries:
    """The best triples that are neither in the jury's graph nor `known`, of all relations or of some."""
    if top < 1:
        raise InputError(f"top={top} is not allowed: ask for 1 or more")
    search = Search(jury, top, known)
    return chosen(map(search, questions(jury, relations)), top)


def questions(jury: Jury, relations: ArrayLike | None = None) -> Iterator[np.ndarray]:
    """Batches [n, 2] of the queries worth asking. A relation is asked from the end that has the fewer answers."""
    wanted = range(jury.relations) if relations is None else np.unique(codes("relations", relations, jury.relations))
    for queries in map(jury.dataset.plausible_queries, wanted):
        yield from (queries[start : start + _BATCH] for start in range(0, len(queries), _BATCH))


class Search:
    """Gives the `top` best new triples of a batch of `questions`. Batches need nothing of each other."""

    def __init__(self, jury: Jury, top: int, known: ArrayLike = (), tails: np.ndarray | None = None) -> None:
        """`tails` says of each entity whether it may be one."""
        self._jury, self._top, self._tails = jury, top, tails
        self._known = np.unique(
            self._keys(np.concatenate([jury.graph.valid, checked("known", known, jury.entities, jury.relations)]))
        )

    def _keys(self, triples: np.ndarray) -> np.ndarray:
        return np.ravel_multi_index(tuple(triples.T), (self._jury.entities, self._jury.relations, self._jury.entities))

    def __call__(self, queries: np.ndarray) -> Discoveries:
        jury, triples = self._jury, proposals(self._jury._pipeline, Queries.of(queries))
        owners, triples = (
            triples[:, 0] * 2 * jury.relations + triples[:, 1],
            np.where(triples[:, 1:2] < jury.relations, triples, triples[:, ::-1] - [0, jury.relations, 0]),
        )
        keys = self._keys(triples)
        kept = np.searchsorted(self._known, keys) == np.searchsorted(self._known, keys, "right")
        kept &= self._tails is None or self._tails[triples[:, 2]]
        owners, triples = owners[kept], triples[kept]
        is_first = _turns(owners) < _FIRST_TRIED
        first = Discoveries(triples[is_first], jury.fact_scores(triples[is_first]))
        promising = owners[is_first][np.argsort(-first.scores, kind="stable")[: _FOLLOWED_UP * self._top]]
        rest = triples[~is_first & np.isin(owners, promising)]
        return _best_of_each([first, Discoveries(rest, jury.fact_scores(rest))], self._top)


def _turns(relations: np.ndarray) -> np.ndarray:
    """How many of the same relation, or other key, come before each."""
    order, turns = np.argsort(relations, kind="stable"), np.empty(len(relations), np.int64)
    turns[order] = np.arange(len(order)) - np.searchsorted(relations[order], relations[order])
    return turns


def _best_of_each(parts: Iterable[Discoveries], top: int) -> Discoveries:
    triples, scores = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((*triples.T[::-1], -scores))
    order = order[_turns(triples[order, 1]) < top]
    return Discoveries(triples[order], scores[order])


def chosen(batches: Iterable[Discoveries], top: int) -> Discoveries:
    """The best of all batches, where no relation takes more than a fifth while another has triples nearly as likely."""
    kept = Discoveries(np.empty((0, 3), np.int64), np.empty(0, np.float32))
    for batch in batches:
        kept = _best_of_each([kept, batch], top)
        if len(kept.scores) > top:
            near = kept.scores >= kept.scores[top - 1] + math.log(_NEARLY)
            kept = Discoveries(kept.triples[near], kept.scores[near])
    beyond = np.maximum(_turns(kept.triples[:, 1]) + 1 - math.ceil(top / 5), 0)
    order = np.sort(np.argsort(beyond, kind="stable")[:top])
    return Discoveries(kept.triples[order], kept.scores[order])
