"""A `RankModule` as a ranking model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from geoselect import own
from geoselect.rank.model import RankModel, Tables
from geoselect.rank.settings import RankSettings
from geoselect.spaces import seeded


class OwnRanker(RankModel):
    item_biases: Tensor
    """0, except to rank last an item that training never saw."""

    def __init__(self, users: int, items: int, settings: RankSettings) -> None:
        super().__init__()
        self.users, self.items, self.settings = users, items, settings
        with seeded(settings.seed):
            self.module = self.new_module()
        self.register_buffer("item_biases", torch.zeros(items, 1))
        self.register_buffer("sizes", torch.tensor([users, items]))

    def new_module(self) -> own.RankModule:
        """The class that `model` names. A registered model makes its own here."""
        return own.built(own.RankModule, (self.users, self.items), self.settings)

    @staticmethod
    def _sizes(arrays: Mapping[str, np.ndarray]) -> tuple[int, int]:
        return int(arrays["sizes"][0]), int(arrays["sizes"][1])

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        own.require_same_weights(self, arrays, self.settings.model)
        return super().load_arrays(arrays)

    @torch.no_grad()
    def scores(self, users: ArrayLike) -> Tensor:
        asked, training = self._codes("users", users, self.users), self.training
        try:
            items = torch.arange(self.items, device=asked.device)
            return own.scored(self.eval().module, asked, items) + self.item_biases[:, 0]
        finally:
            self.train(training)

    def exported(self) -> tuple[Tables, str]:
        tables = {
            table: {f"module.{name}": rows for name, rows in own.rows_of(self.module, count).items()}
            for table, count in (("users", self.users), ("items", self.items))
        }
        return tables, own.EXPORT_NOTE.format(name=self.settings.model, tables="`users.parquet` and `items.parquet`")

    def _inherited(self) -> list[str]:
        return [name for name in self.state_dict() if name.startswith("module.")]
