"""Popularity, EASE and ALS."""

from __future__ import annotations

import torch
from torch import Tensor

from geoselect.errors import InputError
from geoselect.pool import Pool
from geoselect.rank.als import improve
from geoselect.rank.hops import Hop
from geoselect.rank.settings import EASE_MAX_ITEMS, RankSettings
from geoselect.rank.solved import Solved
from geoselect.spaces import table


class Popularity(Solved, serves=("popularity",)):
    """Scores an item by its number of training users, or by the sum of their strengths."""

    def solve(self) -> float:
        return float(torch.special.entr(self.counts / self.counts.sum()).sum())

    def _scores(self, users: Tensor) -> Tensor:
        return self.counts.repeat(len(users), 1)


class Ease(Solved, serves=("ease",)):
    """Steck's EASE (2019): scores X B, where B minimises |X - X B|^2 + reg |B|^2 with a diagonal of zeros."""

    item_weights: Tensor

    def __init__(self, users: int, items: int, settings: RankSettings) -> None:
        if items > EASE_MAX_ITEMS:
            raise InputError(f"model=ease takes at most {EASE_MAX_ITEMS:,} items, not {items:,}: use model=sparse_ease")
        super().__init__(users, items, settings)
        self.register_buffer("item_weights", torch.zeros(items, items))

    def solve(self) -> float:
        x = self._matrix
        gram = torch.from_numpy((x.T @ x).toarray()).to(self.counts.device, torch.float64)
        gram.diagonal().add_(self.settings.reg)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))
        self.item_weights.copy_(inverse).div_(-inverse.diagonal()).fill_diagonal_(0)
        return float((1 / inverse.diagonal() - self.settings.reg).sum()) / len(self.seen)

    def _scores(self, users: Tensor) -> Tensor:
        return Hop(self._matrix[users.cpu().numpy()], users.device)(self.item_weights)


class Als(Solved, serves=("als",)):
    """Hu, Koren and Volinsky's ALS (2008): scores U V', which is fitted to X by least squares with a ridge `reg`.

    A pair weighs `confidence` times its strength, and every other cell 1. An epoch improves U, and then V.
    """

    user_factors: Tensor
    item_factors: Tensor

    def __init__(self, users: int, items: int, settings: RankSettings) -> None:
        super().__init__(users, items, settings)
        width = Pool.parse(settings.pool).dimensions
        self.register_buffer("user_factors", torch.zeros(users, width))
        self.register_buffer("item_factors", table(items, width, settings.init_scale, [settings.seed, 0, 1]).data)

    def solve(self) -> float:
        x, given = self._matrix, (self.settings.confidence, self.settings.reg)
        # An item that training lacks would only add noise to the first users.
        self.item_factors[self.counts == 0] = 0
        improve(self.user_factors, self.item_factors, x, *given)
        loss = improve(self.item_factors, self.user_factors, x.T.tocsr(), *given)
        return (loss + self.settings.reg * float(self.user_factors.square().sum())) / len(self.seen)

    def _scores(self, users: Tensor) -> Tensor:
        return self.user_factors[users] @ self.item_factors.T
