"""What other users took soon after an item."""

from __future__ import annotations

from typing import Self

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from geoselect.rank.events import Events, ReadsOrder
from geoselect.rank.hops import powers, scaled
from geoselect.rank.interactions import Interactions
from geoselect.rank.neighbours import SparseItemModel
from geoselect.rank.settings import RankSettings
from geoselect.ranking import spans

_WINDOW, _HISTORY = 10, 50
"""The most steps of a transition, and how many of a user's latest events count."""


class Transitions(SparseItemModel, ReadsOrder):
    """Scores X W. Two events of a user that lie n steps and a time t apart have the weight

        step_decay^n (1 + t / the usual gap)^-time_decay.

    W[i, j] adds that up wherever j followed i, and `backward` times wherever it preceded it. It is divided by i's sum
    to the power 1 - `damping`, and by j's to the power `damping`. X holds the weight of each event against its user's
    last one.
    """

    usual_gap: Tensor

    def __init__(self, users: int, items: int, settings: RankSettings) -> None:
        super().__init__(users, items, settings)
        self.register_buffer("usual_gap", torch.ones(1, dtype=torch.float64))

    def _weight(self, steps: np.ndarray | int, time: np.ndarray) -> np.ndarray:
        settings = self.settings
        return (settings.step_decay**steps * (1 + time / self.usual_gap.item()) ** -settings.time_decay).astype("f4")

    def _faded(self, events: Events) -> scipy.sparse.csr_array:
        users, places = events.places(np.arange(len(events.lengths)), _HISTORY)
        weights = self._weight(events.ages[places], events.latest[users] - events.times[places])
        return scipy.sparse.csr_array((weights, (users, events.items[places])), (len(events.lengths), self.items))

    def remember(self, data: Interactions) -> None:
        super().remember(data)
        assert data.events is not None
        self._events, self.usual_gap[0] = data.events, data.events.usual_gap()
        x = self._faded(data.events)
        self.starts[:], self.seen, self.strengths = map(torch.tensor, (x.indptr, x.indices.astype(np.int32), x.data))

    def solve(self) -> float:
        events, settings = self._events, self.settings
        counts = scipy.sparse.csr_array((self.items, self.items), dtype=np.float32)
        for steps in range(1, _WINDOW + 1):
            earlier, later = events.steps_apart(steps)
            weights = self._weight(steps - 1, events.times[later] - events.times[earlier])
            counts += scipy.sparse.csr_array((weights, (events.items[earlier], events.items[later])), counts.shape)
        counts = scipy.sparse.csr_array(counts + settings.backward * counts.T)
        counts = scaled(counts, powers(counts.sum(1), settings.damping - 1), powers(counts.sum(0), -settings.damping))
        rows, most = counts.tocoo().row, self.weights.shape[1]
        kept = np.lexsort((-counts.data, rows))[spans(counts.indptr[:-1], np.diff(counts.indptr).clip(0, most))[1]]
        slots = rows[kept], np.arange(len(kept)) - np.searchsorted(rows[kept], rows[kept])
        neighbours, weights = np.zeros((self.items, most), np.int32), np.zeros((self.items, most), np.float32)
        neighbours[slots], weights[slots] = counts.indices[kept], counts.data[kept]
        self._keep(neighbours, weights)
        return 0.0

    def for_events(self, events: Events) -> Self:
        return self.for_histories()(self._faded(events))
