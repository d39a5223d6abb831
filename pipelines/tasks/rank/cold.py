"""A split's figures for warm and for cold items apart, beside what a user's mean text vector gives."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from geoselect import RankEvaluation, RankModel, evaluate_ranking
from pipelines.tasks.answering import Breakdown
from pipelines.tasks.rank.data import interactions
from pipelines.tasks.retrieval.coded import Coded


class _Among(RankModel):
    """Scores with some items alone in the running."""

    def __init__(self, like: RankModel, scores: Callable[[ArrayLike], Tensor], items: np.ndarray) -> None:
        super().__init__()
        self.users, self.items, self._scores = like.users, like.items, scores
        self._others = torch.from_numpy(~items)

    def scores(self, users: ArrayLike) -> Tensor:
        return self._scores(users).masked_fill(self._others, -1e9)


def by_history(model: RankModel, result: RankEvaluation, data: Coded, known: np.ndarray, *, again: bool) -> Breakdown:
    """Rows of a breakdown, or none where training has every item. Only `again` may the model be asked once more."""
    is_cold = data.seen("items") == 0
    if not (cold := is_cold[result.pairs[:, 1]]).any():
        return []
    parts = {
        group: RankEvaluation(result.pairs[own], result.ranks[own], result.cutoff)
        for group, own in (("warm", ~cold), ("cold", cold))
        if own.any()
    }
    if again and (content := data.content("items")) is not None:
        scorers = {"cold, among the cold items": model.scores}
        if content.vectors.shape[1]:
            directions, histories = content.directions(), interactions(data).matrix()
            means = torch.from_numpy(histories @ directions)
            scorers["the same, by a user's mean text"] = lambda users: (
                means[np.asarray(users)] @ torch.from_numpy(directions).T
            )
        for group, scores in scorers.items():
            among = evaluate_ranking(_Among(model, scores, is_cold), result.pairs[cold], known)
            parts[group] = RankEvaluation(among.pairs, among.ranks, result.cutoff)
    return [{"group": group, "count": len(part.pairs), **part.metrics} for group, part in parts.items()]
