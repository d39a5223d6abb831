"""What entities' types say of a triple, by the training graph."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from geoselect.link.graph import both_directions
from geoselect.retrieval.interfaces import Columns, Expert, FeatureGroup, Queries
from geoselect.retrieval.link.dataset import LinkDataset
from geoselect.retrieval.link.kernels.constants import DOUBT

_MOST_TYPES = 6
"""Of one entity. The rarest that it shares with another are kept."""
_FLOOR = 0.004


class _Tally:
    def __init__(self, keys: np.ndarray) -> None:
        self._keys, self._counts = np.unique(np.append(keys, -1), return_counts=True)

    def __call__(self, keys: np.ndarray) -> np.ndarray:
        places = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        return np.where(self._keys[places] == keys, self._counts[places], 0)


class TypeFeatures(FeatureGroup[LinkDataset]):
    """From each end: how often its types ask the relation, and how often they have the other end as an answer."""

    evidence = ("types",)

    def __init__(self, dataset: LinkDataset, experts: Sequence[Expert]) -> None:
        super().__init__(dataset, experts)
        graph = dataset.graph
        pairs = np.unique(graph.types[dataset.popularity[graph.types[:, 0]] > 0], axis=0)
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

    def columns(self, queries: Queries, candidates: np.ndarray) -> Columns:
        head, relation, tail = np.broadcast_arrays(queries.subjects[:, None], queries.relations[:, None], candidates)
        head_types, tail_types = self._types[head][..., None], self._types[tail][..., None, :]
        columns = {"shared": ((head_types == tail_types) & (head_types >= 0)).any((-1, -2))}
        ends = {"head": (head, relation, tail), "tail": (tail, self.dataset.reciprocal[relation], head)}
        for end, (entity, asked, other) in ends.items():
            roles, typed = self._roles(entity, asked), self._types[entity] >= 0
            askers = self._askers(roles)
            asking = askers / (self._sizes[self._types[entity]] + DOUBT)
            answering = self._answers(roles * self.dataset.catalogue + other[..., None]) / (askers + DOUBT)
            for name, shares in (("ask", asking * typed), ("answer", answering * typed)):
                columns[f"{end}_{name}_max"] = np.log(shares.max(-1) + _FLOOR)
                columns[f"{end}_{name}_mean"] = np.log(shares.sum(-1) / typed.sum(-1).clip(1) + _FLOOR)
            columns[f"{end}_typed"] = typed[..., 0]
        return columns
