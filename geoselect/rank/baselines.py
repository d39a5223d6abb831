"""Popularity, EASE and ALS, which are solved without gradients."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping

import numpy as np
import scipy.sparse
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from geoselect.errors import InputError
from geoselect.pool import Pool
from geoselect.rank.als import improve
from geoselect.rank.model import RankModel
from geoselect.rank.settings import EASE_MAX_ITEMS, RankSettings
from geoselect.spaces import table


class Baseline(RankModel):
    """A model of the binary users x items matrix X."""

    starts: Tensor
    seen: Tensor
    """User u's training items are seen[starts[u] : starts[u + 1]]."""
    counts: Tensor

    def __init__(self, users: int, items: int, settings: RankSettings) -> None:
        super().__init__()
        self.users, self.items, self.settings = users, items, settings
        self.register_buffer("starts", torch.zeros(users + 1, dtype=torch.int64))
        self.register_buffer("seen", torch.zeros(0, dtype=torch.int32))
        self.register_buffer("counts", torch.zeros(items))

    @staticmethod
    def _sizes(arrays: Mapping[str, np.ndarray]) -> tuple[int, int]:
        return len(arrays["starts"]) - 1, len(arrays["counts"])

    def _load(self, arrays: Mapping[str, np.ndarray]) -> Baseline:
        self.seen = self.seen.new_empty(len(arrays["seen"]))
        return super()._load(arrays)

    def remember(self, pairs: np.ndarray) -> None:
        """Take X from distinct pairs sorted by user."""
        self.starts[1:] = torch.from_numpy(np.bincount(pairs[:, 0], minlength=self.users).cumsum())
        self.seen = self.seen.new_tensor(pairs[:, 1])
        self.counts[:] = torch.from_numpy(np.bincount(pairs[:, 1], minlength=self.items))

    def _matrix(self) -> scipy.sparse.csr_array:
        parts = np.ones(len(self.seen), np.float32), self.seen.cpu().numpy(), self.starts.cpu().numpy()
        return scipy.sparse.csr_array(parts, shape=(self.users, self.items))

    @abstractmethod
    def solve(self) -> float:
        """Fit X for an epoch, and return the loss for each of its pairs."""


class Popularity(Baseline, serves=("popularity",)):
    """Scores an item by its number of training users."""

    def solve(self) -> float:
        return float(torch.special.entr(self.counts / self.counts.sum()).sum())

    def scores(self, users: ArrayLike) -> Tensor:
        return self.counts.repeat(len(self._codes("users", users, self.users)), 1)


class Ease(Baseline, serves=("ease",)):
    """Steck's EASE (2019): scores X B, where B minimises |X - X B|^2 + reg |B|^2 with a diagonal of zeros."""

    item_weights: Tensor

    def __init__(self, users: int, items: int, settings: RankSettings) -> None:
        if items > EASE_MAX_ITEMS:
            raise InputError(f"model=ease takes at most {EASE_MAX_ITEMS:,} items, not {items:,}: use model=geoselect")
        super().__init__(users, items, settings)
        self.register_buffer("item_weights", torch.zeros(items, items))

    def solve(self) -> float:
        x = self._matrix()
        gram = torch.from_numpy((x.T @ x).toarray()).to(self.counts.device, torch.float64)
        gram.diagonal().add_(self.settings.reg)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))
        self.item_weights.copy_(inverse).div_(-inverse.diagonal()).fill_diagonal_(0)
        return float((1 / inverse.diagonal() - self.settings.reg).sum()) / len(self.seen)

    def scores(self, users: ArrayLike) -> Tensor:
        asked = self._codes("users", users, self.users)
        lengths = self.starts[asked + 1] - self.starts[asked]
        offsets = lengths.cumsum(0) - lengths
        shift = (self.starts[asked] - offsets).repeat_interleave(lengths)
        seen = self.seen[shift + torch.arange(len(shift), device=shift.device)].long()
        return torch.nn.functional.embedding_bag(seen, self.item_weights, offsets, mode="sum")


class Als(Baseline, serves=("als",)):
    """Hu, Koren and Volinsky's ALS (2008): scores U V', which is fitted to X by least squares with a ridge `reg`.

    A pair of X weighs `confidence`, and every other cell 1. An epoch improves U, and then V.
    """

    user_factors: Tensor
    item_factors: Tensor

    def __init__(self, users: int, items: int, settings: RankSettings) -> None:
        super().__init__(users, items, settings)
        width = Pool.parse(settings.pool).dimensions
        self.register_buffer("user_factors", torch.zeros(users, width))
        self.register_buffer("item_factors", table(items, width, settings.init_scale, [settings.seed, 0, 1]).data)

    def solve(self) -> float:
        x, given = self._matrix(), (self.settings.confidence, self.settings.reg)
        # An item that training lacks would only add noise to the first users.
        self.item_factors[self.counts == 0] = 0
        improve(self.user_factors, self.item_factors, x, *given)
        loss = improve(self.item_factors, self.user_factors, x.T.tocsr(), *given)
        return (loss + self.settings.reg * float(self.user_factors.square().sum())) / len(self.seen)

    def scores(self, users: ArrayLike) -> Tensor:
        return self.user_factors[self._codes("users", users, self.users)] @ self.item_factors.T
