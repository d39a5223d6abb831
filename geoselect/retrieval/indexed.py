"""An expert over a catalogue that is too large to score whole."""

from __future__ import annotations

from functools import partial

import numpy as np
import torch
from torch import Tensor

from geoselect.link.index import Index
from geoselect.ranking import require_finite
from geoselect.retrieval.interfaces import Dataset, Expert, Queries

_MOST_KNOWN = 1024
"""The known answers to a query would fill the index's list, so it is asked for as many more. A hub is scored whole."""


class IndexedExpert(Expert):
    def __init__(self, dataset: Dataset, index: Index, size: int) -> None:
        super().__init__(dataset, index.model, size)
        self._index = index

    def best(self, queries: Queries, k: int) -> tuple[Tensor, np.ndarray]:
        return queries.once((self, k), lambda: self._best(queries, k))

    def _best(self, queries: Queries, k: int) -> tuple[Tensor, np.ndarray]:
        known = np.bincount(self.dataset.known(queries)[0], minlength=len(queries))
        k = min(k, int(np.count_nonzero(self.dataset.popularity)))
        more = int(known[known <= _MOST_KNOWN].max(initial=0))
        codes, scores = self._index.best(
            queries.subjects.clip(max=self.model.entities - 1), queries.relations, k + more
        )
        useless = (codes < 0) | ~self.dataset.eligible[codes] | self.dataset.are_known(queries, codes)
        values, places = torch.from_numpy(np.where(useless, -np.inf, scores)).topk(k)
        codes = np.where(values > -torch.inf, np.take_along_axis(codes, places.numpy(), 1), -1)
        for hub in np.flatnonzero(known > _MOST_KNOWN):
            values[[hub]], codes[[hub]] = super().best(queries[hub : hub + 1], k)
        return values, codes

    def score(self, queries: Queries, candidates: np.ndarray) -> Tensor:
        own = partial(np.clip, min=0, max=self.model.entities - 1)
        scores = require_finite(self.model.pair_scores(own(queries.subjects), queries.relations, own(candidates)))
        known = torch.from_numpy(self.dataset.are_known(queries, candidates))
        return scores.float().cpu().masked_fill(known, -torch.inf)
