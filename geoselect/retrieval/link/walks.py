"""A stand-in for the experts on a graph that they have no rows for."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from geoselect.rank.hops import Hop, powers, scaled
from geoselect.retrieval.interfaces import Columns, ExactRetriever, Expert, FeatureGroup, Queries
from geoselect.retrieval.link.dataset import LinkDataset
from geoselect.retrieval.link.experts import gaps

_STEPS, _FLOOR = 6, 1e-6
"""The length of the walks, and what is added to their shares before a log is taken."""


class Walks(ExactRetriever[LinkDataset], FeatureGroup[LinkDataset]):
    """Scores an entity by how `near` a random walk finds it, and by how well its relations `fit` the query's."""

    def __init__(self, dataset: LinkDataset, experts: Sequence[Expert]) -> None:
        super().__init__(dataset, experts)
        edges, index, halves = dataset.edges, dataset.rule_index, powers(dataset.popularity, -0.5)
        parts = np.ones(len(edges.target), np.float32), edges.target, edges.start[edges.first]
        self._step = Hop(scaled(scipy.sparse.csr_array(parts, (dataset.catalogue,) * 2), halves, halves))
        self._fits = scipy.sparse.csr_array((index.fit, index.role, index.by_role), (dataset.relations,) * 2)
        roles, ones = dataset.asks.sum(1), np.ones(dataset.relations, np.float32)
        self._roles = Hop(scaled(dataset.asks, powers(roles, -1), ones))
        self._directions = scaled(dataset.asks, powers(roles, -0.5), ones)

    def _tables(self, queries: Queries) -> dict[str, Tensor]:
        """Each is [B, entities]."""

        def compute() -> dict[str, Tensor]:
            here, steps = torch.zeros(self.dataset.catalogue, len(queries)), []
            here[queries.subjects, np.arange(len(queries))] = 1
            for _ in range(_STEPS):
                steps.append((here := self._step(here)).T)
            near = sum(steps, torch.tensor(_FLOOR)).log()
            fit = self._roles(torch.from_numpy(self._fits[queries.relations].T.toarray(order="C"))).T.add(0.003).log()
            both, everyone = (0.5 * near + fit).contiguous(), np.arange(self.dataset.catalogue)
            both.numpy()[
                ~self.dataset.conceivable(queries.subjects[:, None], queries.relations[:, None], everyone)
            ] -= 1e3
            both.numpy()[self.dataset.known(queries)] = -np.inf
            logs = {f"step_{number}": shares.add_(_FLOOR).log_() for number, shares in enumerate(steps, 1)}
            return logs | {"near": near, "fit": fit, "both": both}

        return queries.once(Walks, compute)

    def rows(self, queries: Queries) -> Tensor:
        return self._tables(queries)["both"]

    def columns(self, queries: Queries, candidates: np.ndarray) -> Columns:
        alike = torch.from_numpy((self._directions[queries.subjects] @ self._directions.T).toarray())
        tables, listed = self._tables(queries) | {"alike": alike}, torch.from_numpy(candidates.clip(0))
        columns = {name: table.gather(1, listed).clamp_min(-30).numpy() for name, table in tables.items()}
        return columns | {f"{name}_gap": gaps(columns[name], candidates) for name in ("near", "fit", "both")}
