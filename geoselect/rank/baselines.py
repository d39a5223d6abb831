"""Popularity and EASE."""

from __future__ import annotations

import torch
from torch import Tensor

from geoselect.rank.hops import Hop
from geoselect.rank.model import Tables
from geoselect.rank.settings import RankSettings
from geoselect.rank.solved import Solved

_POPULARITY_NOTE = """\
`items.parquet` gives each `item` its `count` of training users, and its `score` for every user.
"""
_EASE_NOTE = """\
`items.parquet` gives each `item` its `count` of training users, and its `weights` on every item in the order of that
file's rows. `interactions.parquet` holds the training pairs of `user` and `item`, with their `strength`. A user's
scores are the sum of `strength` times `weights` over their items.
"""


class Popularity(Solved):
    """Scores an item by its number of training users, or by the sum of their strengths."""

    def solve(self) -> float:
        return float(torch.special.entr(self.counts / self.counts.sum()).sum())

    def _scores(self, users: Tensor) -> Tensor:
        return self.counts.repeat(len(users), 1)

    def likeness(self) -> None:
        return None

    def exported(self) -> tuple[Tables, str]:
        return {"items": {"score": self.arrays()["counts"]}}, _POPULARITY_NOTE


class Ease(Solved):
    """Steck's EASE (2019): scores X B, where B minimises |X - X B|^2 + reg |B|^2 with a diagonal of zeros."""

    item_weights: Tensor

    def __init__(self, users: int, items: int, settings: RankSettings) -> None:
        super().__init__(users, items, settings)
        self.register_buffer("item_weights", torch.zeros(items, items))

    def solve(self) -> float:
        x = self.matrix
        gram = torch.from_numpy((x.T @ x).toarray()).to(self.counts.device, torch.float64)
        gram.diagonal().add_(self.settings.reg)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))
        self.item_weights.copy_(inverse).div_(-inverse.diagonal()).fill_diagonal_(0)
        return float((1 / inverse.diagonal() - self.settings.reg).sum()) / len(self.seen)

    def _scores(self, users: Tensor) -> Tensor:
        return Hop(self.matrix[users.cpu().numpy()], users.device)(self.item_weights)

    def exported(self) -> tuple[Tables, str]:
        return {"items": {"weights": self.arrays()["item_weights"]}, "interactions": self._pair_columns()}, _EASE_NOTE
