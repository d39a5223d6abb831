"""A split's figures for warm and for cold entities apart, beside what the nearest text alone gives."""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from geoselect import Content, LinkEvaluation, LinkScorer, evaluate_links
from geoselect.link.evaluation import summarise
from pipelines.tasks.answering import Breakdown, breakdown
from pipelines.tasks.retrieval.coded import Coded

_GROUPS = ("warm", "cold: the given entity", "cold: the answer", "cold: both")


class _NearestText(LinkScorer):
    """Answers with the other entities, by the cosine of their texts with the given one's."""

    def __init__(self, content: Content, relations: int) -> None:
        super().__init__()
        self.entities, self.relations = len(content), relations
        self._directions = torch.from_numpy(content.directions())

    def scores(self, entities: ArrayLike, relations: ArrayLike) -> Tensor:
        own = torch.as_tensor(entities)
        return (self._directions[own] @ self._directions.T).scatter_(1, own[:, None], -2)

    def pair_scores(self, entities: ArrayLike, relations: ArrayLike, answers: ArrayLike) -> Tensor:
        return self.scores(entities, relations).gather(1, torch.as_tensor(answers))

    def columns(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        return {}, {}


def by_history(result: LinkEvaluation, data: Coded, split: str) -> Breakdown:
    """Rows of a breakdown, or none where training has every entity. A triple is cold if training lacks an end."""
    heads, tails = (data.seen("entities") == 0)[result.triples[:, ::2]].T
    if not (cold := heads | tails).any():
        return []
    ranks = np.concatenate([result.tail_ranks, result.head_ranks])
    groups = np.concatenate([heads + 2 * tails, tails + 2 * heads])
    rows = breakdown(groups, _GROUPS, lambda members: summarise(ranks[members]))
    rows.append({"group": "cold", "count": 2 * int(cold.sum()), **summarise(ranks[groups > 0])})
    if (content := data.content("entities")) is not None and content.vectors.shape[1]:
        known = np.concatenate([data.filtering(split), data.splits[split]])
        nearest = evaluate_links(_NearestText(content, data.sizes[1]), result.triples[cold], known)
        rows.append({"group": "cold, by the nearest text alone", "count": 2 * int(cold.sum()), **nearest.metrics})
    return rows
