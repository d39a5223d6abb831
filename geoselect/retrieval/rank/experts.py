"""What an item jury's experts propose, and what they say of a shortlist."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from geoselect.retrieval.interfaces import (
    Columns,
    ExactRetriever,
    Expert,
    FeatureGroup,
    Queries,
    best_expert_ranks,
    unknown_where,
)
from geoselect.retrieval.rank.dataset import RankDataset

_WIDEST_GAP = 30.0
"""In spreads: a score counts as no further below an expert's best ones than this."""


def _scale(expert: Expert, queries: Queries) -> tuple[Tensor, Tensor, Tensor]:
    """As many of the expert's best scores as a shortlist holds, the lowest of those, and their spread above it."""
    top = expert.best(queries, expert.size)[0]
    floor = top.nan_to_num(neginf=torch.inf).amin(1, keepdim=True).nan_to_num(posinf=0)
    top = top.maximum(floor)
    spread = (top - floor).square().mean(1, keepdim=True).sqrt()
    # An expert that cannot tell its best items apart gets no say.
    return top, floor, spread.where(spread > 1e-6 * floor.abs() + 1e-12, 1e6)


class Blend(ExactRetriever[RankDataset]):
    """The sum of the experts' scores, each scaled by the spread of its own best."""

    def rows(self, queries: Queries) -> Tensor:
        return queries.once(self, lambda: self._summed(queries))

    def _summed(self, queries: Queries) -> Tensor:
        rows, cold = torch.zeros(len(queries), self.dataset.catalogue), np.flatnonzero(self.dataset.popularity == 0)
        by_content = torch.zeros(len(queries), len(cold))
        for expert in self.experts:
            _, floor, spread = _scale(expert, queries)
            rows.addcmul_(expert.rows(queries), 1 / spread).sub_(floor / spread)
            if expert.reads_content:
                by_content += (expert.rows(queries)[:, cold] - floor) / spread
        rows[:, cold] = (
            rows[:, cold].clamp_max(-1e4).where(torch.from_numpy(~self.dataset.cold[cold]), by_content - 1e3)
        )
        return rows

    def score(self, queries: Queries, candidates: np.ndarray) -> Tensor:
        scores = super().score(queries, candidates).clamp_min(-_WIDEST_GAP) / len(self.experts)
        is_cold = self.dataset.cold[candidates] | self.dataset.are_cold(queries)[:, None]
        return scores.masked_fill(torch.from_numpy(is_cold), torch.nan)


class ExpertFeatures(FeatureGroup[RankDataset]):
    def columns(self, queries: Queries, candidates: np.ndarray) -> Columns:
        columns: dict[str, np.ndarray | Tensor] = {"place": torch.arange(candidates.shape[1]).log1p()}
        for number, expert in enumerate(self.experts):
            top, floor, spread = _scale(expert, queries)
            scores = expert.score(queries, candidates).maximum(floor - _WIDEST_GAP * spread)
            ahead = torch.searchsorted(-top, -scores).float()
            own = {
                f"{number}_score": ((scores - floor) / spread).asinh(),
                f"{number}_gap": (scores - top[:, :1]) / spread,
                f"{number}_log_rank": ahead.log1p(),
                f"{number}_inverse_rank": 1 / (1 + ahead),
                f"{number}_spread": spread.log(),
            }
            columns |= unknown_where(expert.is_blind(queries, candidates), own)
        return columns

    def reasons(self, queries: Queries, answers: np.ndarray, wording: object) -> Sequence[str]:
        return [f"{line} of the new items" for line in best_expert_ranks(self.experts, queries, answers)]
