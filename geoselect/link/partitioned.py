"""Training a link model by pairs of partitions of its entities."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from geoselect.link.evaluation import Validation
from geoselect.link.graph import Graph
from geoselect.link.scorer import Embedded
from geoselect.link.settings import LinkSettings
from geoselect.link.training import LinkTraining, untrained
from geoselect.partitioned import Partitioned, Side, capacity
from geoselect.spaces import UNSEEN_BIAS


class _OnBuckets(LinkTraining):
    _keeps = False

    def __init__(self, graph: Graph, settings: LinkSettings, rows: int, device: str) -> None:
        self._take(untrained(rows, graph.relations, settings), graph, device, False)


class PartitionedLinks(Partitioned[Embedded]):
    """`partitions` is a multiple of twice the workers. Negatives come from a bucket's own two partitions."""

    _inner: _OnBuckets

    def __init__(
        self,
        graph: Graph,
        settings: LinkSettings,
        partitions: int,
        *,
        device: str = "cpu",
        distributed: bool = False,
    ) -> None:
        side = Side("entities", {"embeddings": 0.0, "biases": (0.0, UNSEEN_BIAS)}, graph.degrees())
        inner = _OnBuckets(graph, settings, 2 * capacity(len(side.seen), partitions), device)
        super().__init__(inner, graph.train, [side], partitions, distributed)
        self._validation = Validation(graph)

    def _first_rows(self) -> Iterator[tuple[Side, Mapping[str, np.ndarray]]]:
        (side,) = self._sides
        for seen, settings in self._untrained_pieces(side):
            rows = untrained(len(seen), 1, settings).arrays()
            rows["biases"][~seen, 1] = UNSEEN_BIAS
            yield side, rows

    def _offer(self, bucket: np.ndarray, numbers: np.ndarray, members: Sequence[np.ndarray]) -> None:
        first, second = (np.flatnonzero(self._sides[0].seen[codes]) for codes in members)
        self._inner._offer(bucket, np.concatenate([first, second + self._model.entities // 2]))

    def _measure(self, model: Embedded) -> Mapping[str, float]:
        return self._validation(model, slice(self._worker, None, self._workers), self._sum_over_workers)
