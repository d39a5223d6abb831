"""Training a gated ranker by a partition of its users and one of its items at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import scipy.sparse

from geoselect.memory import rank_step, require_room
from geoselect.partitioned import Partitioned, Side, capacity
from geoselect.rank.evaluation import Validation
from geoselect.rank.gated import GatedRanker
from geoselect.rank.interactions import Interactions
from geoselect.rank.model import RankModel
from geoselect.rank.settings import RankSettings
from geoselect.rank.training import RankTraining, untrained
from geoselect.spaces import UNSEEN_BIAS
from geoselect.training import Training


class _OnBuckets(RankTraining):
    """A user's loss falls into one part for each partition of the items, and so do the drawn candidates."""

    _keeps = False

    def __init__(self, model: GatedRanker, lengths: np.ndarray, partitions: int, device: str) -> None:
        require_room(model, device, {}, rank_step(model.settings, model.items, model.settings.batch_size))
        Training.__init__(self, model, model.settings, device, False)
        self._smoothing, self._lookup = None, self._tables.lookup
        self._typical = np.sqrt(lengths[lengths > 0]).mean() / partitions
        self._draws = capacity(model.settings.candidates, partitions)


class PartitionedRanking(Partitioned[RankModel]):
    """For gated spaces without smoothing. `partitions` is a multiple of the workers."""

    _inner: _OnBuckets

    def __init__(
        self,
        data: Interactions,
        settings: RankSettings,
        partitions: int,
        *,
        device: str = "cpu",
        distributed: bool = False,
    ) -> None:
        x, routed = data.matrix(), settings.is_gated and settings.gate == "user"
        self._data, self._values, self._lengths = data, x.data, x.sum(1).astype(np.float64)
        by_item = {"item_embeddings": 0.0, "item_biases": UNSEEN_BIAS}
        sides = [
            Side("users", dict.fromkeys(("user_embeddings", "routes")[: 1 + routed], 0.0), np.diff(x.indptr)),
            Side("items", by_item, np.bincount(x.indices, minlength=data.items)),
        ]
        users, items = (capacity(len(side.seen), partitions) for side in sides)
        model = GatedRanker(users, items, settings)
        inner = _OnBuckets(model, self._lengths, partitions, device)
        super().__init__(inner, data.train, sides, partitions, distributed)
        self._validation = Validation(data)

    def _first_rows(self) -> Iterator[tuple[Side, Mapping[str, np.ndarray]]]:
        users, items = self._sides
        if self._model.settings.starts_spectrally:
            # From one worker, since a singular vector's sign could differ between two.
            whole = untrained(self._data, self._model.settings).arrays() if self._worker == 0 else {}
            for side in self._sides:
                yield side, {name: side.parts.scatter(name, whole.get(name)) for name in side.names}
            return
        for seen, settings in self._untrained_pieces(users):
            rows = GatedRanker(len(seen), 0, settings).arrays()
            rows["user_embeddings"][~seen] = 0
            yield users, rows
        for seen, settings in self._untrained_pieces(items):
            rows = GatedRanker(0, len(seen), settings).arrays()
            rows["item_biases"][~seen] = UNSEEN_BIAS
            yield items, rows

    def _offer(self, bucket: np.ndarray, numbers: np.ndarray, members: Sequence[np.ndarray]) -> None:
        shape = self._model.users, self._model.items
        starts = np.append(0, np.bincount(bucket[:, 0], minlength=shape[0]).cumsum())
        x = scipy.sparse.csr_array((self._values[numbers], bucket[:, 1].copy(), starts), shape)
        self._inner._offer(bucket, x, self._lengths[members[0]], np.flatnonzero(self._sides[1].seen[members[1]]))

    def _measure(self, model: RankModel) -> Mapping[str, float]:
        return self._validation(model, self._worker, self._workers, self._sum_over_workers)
