"""A `RankModule` as a ranking model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from geoselect import own
from geoselect.rank.model import RankModel
from geoselect.rank.settings import RankSettings
from geoselect.settings import OWN


class OwnRanker(RankModel, serves=(OWN,)):
    item_biases: Tensor
    """0, except to rank last an item that training never saw."""

    def __init__(self, users: int, items: int, settings: RankSettings) -> None:
        super().__init__()
        self.users, self.items, self.settings = users, items, settings
        self.module = own.built(own.RankModule, (users, items), settings)
        self.register_buffer("item_biases", torch.zeros(items, 1))
        self.register_buffer("sizes", torch.tensor([users, items]))

    @staticmethod
    def _sizes(arrays: Mapping[str, np.ndarray]) -> tuple[int, int]:
        return int(arrays["sizes"][0]), int(arrays["sizes"][1])

    def _load(self, arrays: Mapping[str, np.ndarray]) -> Self:
        own.require_same_weights(self, arrays, self.settings.model)
        return super()._load(arrays)

    @torch.no_grad()
    def scores(self, users: ArrayLike) -> Tensor:
        asked, training = self._codes("users", users, self.users), self.training
        try:
            items = torch.arange(self.items, device=asked.device)
            return own.scored(self.eval().module, asked, items) + self.item_biases[:, 0]
        finally:
            self.train(training)
