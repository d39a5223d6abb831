"""The experts of an item jury: what they propose, and what they say of a shortlist."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from geoselect.jury.items.evidence import Witness
from geoselect.rank.model import RankModel
from geoselect.ranking import require_finite

HELD = 30.0
"""The score of a user's training items. Judged scores lie within half as far from 0."""


@dataclass(frozen=True)
class Hearing:
    """B users' shortlists. Rows of scores have minus infinity for the users' training items."""

    candidates: np.ndarray
    """[B, S], and -1 where too few are left."""
    features: Tensor
    """[B, S, F]"""
    scores: Sequence[Tensor]
    """Each expert's [B, items]."""
    blend: Tensor
    """[B, items]: their sum on one scale."""

    def merged(self, judged: Tensor) -> Tensor:
        """The training items, then the shortlist as `judged`, then the rest as in `blend`, which is overwritten."""
        listed, rows, judged = torch.from_numpy(self.candidates), self.blend, judged.clamp(-HELD / 2, HELD / 2)
        lowest = judged.masked_fill(listed < 0, 0).amin(1, keepdim=True)
        rows.add_(lowest - 1 - rows.amax(1, keepdim=True).nan_to_num(neginf=0)).nan_to_num_(neginf=HELD)
        users, places = (listed >= 0).nonzero(as_tuple=True)
        rows[users, listed[users, places]] = judged[users, places]
        return rows


class Bench:
    def __init__(self, experts: Sequence[RankModel], witness: Witness, size: int) -> None:
        self.experts, self.witness, self.size = experts, witness, size
        self._unseen = torch.from_numpy(np.flatnonzero(witness.popularity == 0))

    def new_scores(self, expert: RankModel, users: np.ndarray) -> Tensor:
        scores = require_finite(expert.scores(users)).float().cpu()
        scores.numpy()[self.witness.x[users].tocoo().coords] = -np.inf
        return scores

    def _top(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """The best `size` of the new items that training saw, and then minus infinity."""
        unseen, scores[:, self._unseen] = scores[:, self._unseen], -torch.inf
        values, items = scores.topk(min(self.size, scores.shape[1] - len(self._unseen)))
        scores[:, self._unseen] = unseen
        return values, items

    def hear(self, users: np.ndarray) -> Hearing:
        """A user's shortlist and features depend on the user and the training pairs alone."""
        scores = [self.new_scores(expert, users) for expert in self.experts]
        blend, scales = torch.zeros_like(scores[0]), []
        for each in scores:
            top = self._top(each)[0]
            floor = top.nan_to_num(neginf=torch.inf).amin(1, keepdim=True).nan_to_num(posinf=0)
            top = top.maximum(floor)
            # An expert that cannot tell its best items apart gets no say.
            spread = (top - floor).square().mean(1, keepdim=True).sqrt()
            spread = spread.where(spread > 1e-6 * floor.abs() + 1e-12, 1e6)
            blend.addcmul_(each, 1 / spread).sub_(floor / spread)
            scales.append((top, floor, spread))
        blend[:, self._unseen] = blend[:, self._unseen].clamp_max(-1e4)
        values, listed = self._top(blend)
        candidates = listed.masked_fill(values == -torch.inf, -1).numpy()
        columns = [values.clamp_min(-HELD) / len(scores), torch.arange(listed.shape[1]).log1p()]
        for each, (top, floor, spread) in zip(scores, scales, strict=True):
            own = each.gather(1, listed).maximum(floor - HELD * spread)
            place = torch.searchsorted(-top, -own).float()
            gap = (own - top[:, :1]) / spread
            columns += [((own - floor) / spread).asinh(), gap, place.log1p(), 1 / (1 + place), spread.log()]
        columns += map(torch.from_numpy, self.witness.features(users, candidates))
        return Hearing(candidates, torch.stack([each.float().expand_as(listed) for each in columns], -1), scores, blend)
