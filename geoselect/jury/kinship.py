"""What entities' types say of a triple, by the training graph."""

from __future__ import annotations

import numpy as np

from geoselect.jury.kernels.constants import DOUBT
from geoselect.link.graph import Graph, both_directions

_MOST_TYPES = 6
"""Of one entity. The rarest that it shares with another are kept."""
_FLOOR = 0.004


class _Tally:
    def __init__(self, keys: np.ndarray) -> None:
        self._keys, self._counts = np.unique(np.append(keys, -1), return_counts=True)

    def __call__(self, keys: np.ndarray) -> np.ndarray:
        places = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        return np.where(self._keys[places] == keys, self._counts[places], 0)


class Kinship:
    def __init__(self, graph: Graph) -> None:
        pairs, self._entities, self._relations = np.unique(graph.types, axis=0), graph.entities, graph.relations
        pairs = pairs[np.bincount(graph.train[:, ::2].ravel(), minlength=graph.entities)[pairs[:, 0]] > 0]
        self._sizes = np.bincount(pairs[:, 1], minlength=int(graph.types[:, 1].max()) + 1)
        pairs = np.unique(graph.types[self._sizes[graph.types[:, 1]] > 1], axis=0)
        pairs = pairs[np.lexsort((self._sizes[pairs[:, 1]], pairs[:, 0]))]
        turns = np.arange(len(pairs)) - np.searchsorted(pairs[:, 0], pairs[:, 0])
        self._types, kept = np.full((graph.entities, _MOST_TYPES), -1), turns < _MOST_TYPES
        self._types[pairs[kept, 0], turns[kept]] = pairs[kept, 1]
        triples = both_directions(graph.train, graph.relations)
        queries = np.unique(triples[:, :2], axis=0)
        self._askers = _Tally(self._roles(*queries.T)[self._types[queries[:, 0]] >= 0])
        answered = self._roles(*triples.T[:2]) * graph.entities + triples[:, 2:]
        self._answers = _Tally(answered[self._types[triples[:, 0]] >= 0])

    def _roles(self, entities: np.ndarray, relations: np.ndarray) -> np.ndarray:
        """A number for the relation with each of the entity's types."""
        return relations[..., None] * len(self._sizes) + self._types[entities]

    def columns(self, queries: np.ndarray, candidates: np.ndarray) -> list[np.ndarray]:
        """For queries [B, 2] and their candidates [B, S].

        From each end: how often its types ask the relation at all, and how often they have the other end as an answer.
        """
        head, relation, tail = np.broadcast_arrays(queries[:, :1], queries[:, 1:2], candidates.clip(0))
        back, columns = (relation + self._relations) % (2 * self._relations), []
        for one, asked, other in ((head, relation, tail), (tail, back, head)):
            roles, has = self._roles(one, asked), self._types[one] >= 0
            askers = self._askers(roles)
            asking = askers / (self._sizes[self._types[one]] + DOUBT)
            answering = self._answers(roles * self._entities + other[..., None]) / (askers + DOUBT)
            for shares in (asking * has, answering * has):
                columns += [np.log(shares.max(-1) + _FLOOR), np.log(shares.sum(-1) / has.sum(-1).clip(1) + _FLOOR)]
            columns.append(has[..., 0])
        own, its = self._types[head][..., None], self._types[tail][..., None, :]
        return [*columns, ((own == its) & (own >= 0)).any((-1, -2))]
