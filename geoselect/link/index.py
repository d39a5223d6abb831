"""A query's best answers among very many entities: faiss proposes them, and the model scores them exactly.

The index knows only inner products. A model's `index_points` and `index_queries` map its score to one, up to a term
that is the same for all answers of a query, and up to the bend of a curved space's distance.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch

from geoselect.link.graph import Graph, both_directions
from geoselect.link.scorer import Embedded
from geoselect.ranking import Listed, best, best_of, chunks
from geoselect.tables.mapped import pieces

INDEXED_FROM = 250_000
"""A jury over so many entities indexes its experts."""
LEAST_RECALL, _TUNED_TOP, _TUNING_QUERIES = 0.975, 100, 200
"""An index probes so many lists, and proposes so many more entities, that it finds this share of the exact best."""
_LEAST_PROBES, _POINTS_PER_LIST, _SIMD = 4, 40, 16
_SCORED_AT_ONCE, _MOST_SURPLUS = 1 << 15, 3200


class Index:
    """Of one model, from the arrays of `build_index`. Without any, it scores all entities."""

    def __init__(self, model: Embedded, arrays: Mapping[str, np.ndarray]) -> None:
        self.model = model
        self.arrays = arrays

    @cached_property
    def _lists(self) -> Any:
        import faiss

        return faiss.deserialize_index(self.arrays["lists"])

    def best(self, heads: np.ndarray, relations: np.ndarray, k: int) -> Listed:
        if not self.arrays:
            return exact_best(self.model, heads, relations, k)
        return _probed(
            self.model, self._lists, self.arrays["scales"], heads, relations, k, self.arrays["surplus"].item()
        )


def exact_best(model: Embedded, heads: np.ndarray, relations: np.ndarray, k: int) -> Listed:
    found = []
    for some in chunks(len(heads), _SCORED_AT_ONCE, None):
        tops: list[tuple[np.ndarray, np.ndarray]] = []
        for piece in pieces(model.entities, 1, _SCORED_AT_ONCE):
            tops = [best_of([*tops, best(model.scores_among(heads[some], relations[some], piece), k, piece.start)], k)]
        found += tops
    return Listed(*map(np.concatenate, zip(*found, strict=True)))


def _padded(rows: torch.Tensor | None, scales: np.ndarray | float) -> np.ndarray:
    assert rows is not None
    return np.pad(rows.float().cpu().numpy() * scales, ((0, 0), (0, -rows.shape[1] % _SIMD)))


def _probed(
    model: Embedded, lists: Any, scales: np.ndarray, heads: np.ndarray, relations: np.ndarray, k: int, surplus: int
) -> Listed:
    import faiss

    faiss.omp_set_num_threads(torch.get_num_threads())
    count = k + surplus
    codes = lists.search(_padded(model.index_queries(heads, relations), 1 / scales), count)[1]
    parts = chunks(len(heads), 8 * count * lists.d, None)
    scores = torch.cat([model.pair_scores(heads[some], relations[some], codes[some].clip(0)) for some in parts]).cpu()
    values, places = scores.masked_fill_(torch.from_numpy(codes < 0), -torch.inf).topk(k)
    return Listed(np.take_along_axis(codes, places.numpy(), 1), values.numpy())


def build_index(model: Embedded, graph: Graph) -> dict[str, np.ndarray]:
    """Inverted lists of the entities that training saw. Empty for a model that no index serves well."""
    import faiss

    faiss.omp_set_num_threads(torch.get_num_threads())
    random = np.random.default_rng(model.settings.seed)
    sample = graph.train[random.integers(len(graph.train), size=_TUNING_QUERIES // 2)]
    heads, relations, _ = both_directions(sample, graph.relations).T
    if (queries := model.index_queries(heads, relations)) is None:
        return {}
    # Then each coordinate of a point counts in the clustering as much as it does in a score.
    scales = queries.square().mean(0).sqrt().clamp_min(1e-6).float().cpu().numpy()
    seen = np.flatnonzero(graph.degrees())
    count = max(1, min(int(2 * math.sqrt(len(seen))), len(seen) // _POINTS_PER_LIST))
    points = _padded(model.index_points(random.permutation(seen)[: count * _POINTS_PER_LIST]), scales)
    centres = faiss.IndexFlatL2(width := points.shape[1])
    lists = faiss.IndexIVFScalarQuantizer(
        centres, width, count, faiss.ScalarQuantizer.QT_8bit, faiss.METRIC_INNER_PRODUCT
    )
    lists.cp.spherical, lists.cp.min_points_per_centroid = False, 1
    lists.train(points)
    for piece in pieces(len(seen), points[0].nbytes):
        lists.add_with_ids(_padded(model.index_points(seen[piece]), scales), seen[piece])
    # A point joins its nearest centre. A query goes to the centres that score highest, as their lists do on average.
    by_score = faiss.IndexFlatIP(width)
    by_score.add(centres.reconstruct_n(0, count))
    lists.quantizer = by_score

    top = min(_TUNED_TOP, len(seen))
    least = exact_best(model, heads, relations, top).scores[:, -1:]

    def recall(step: tuple[int, int]) -> float:
        lists.nprobe, surplus = step
        found = _probed(model, lists, scales, heads, relations, top, surplus).scores
        return float(np.mean(found >= least - 1e-5 * (1 + np.abs(least))))

    probes, surplus = _LEAST_PROBES, _TUNED_TOP // 2
    while probes <= max(8 * _LEAST_PROBES, count // 2) and surplus <= _MOST_SURPLUS:
        if recall((probes, surplus)) >= LEAST_RECALL:
            return {"lists": faiss.serialize_index(lists), "scales": scales, "surplus": np.array([surplus])}
        probes, surplus = max((math.ceil(1.5 * probes), surplus), (probes, 2 * surplus), key=recall)
    return {}
