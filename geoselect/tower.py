"""Models whose embeddings are computed from content, so that an id with no history has a place too."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from geoselect.content import Content
from geoselect.errors import InputError
from geoselect.spaces import Stored, dropped, seeded
from geoselect.tables.whole import Pace

_HIDDEN, _DROPPED, _PACE = 256, 0.1, Pace(0.1)


class Tower(nn.Module):
    """A linear map and a hidden layer, side by side. Its rows start at a length of about 1/2."""

    inputs: Tensor

    def __init__(self, inputs: int, width: int, seed: int) -> None:
        super().__init__()
        with seeded(seed):
            self.linear = nn.Linear(inputs, width, bias=False)
            self.deep = nn.Sequential(nn.Linear(inputs, _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, width))
        self.register_buffer("inputs", torch.empty(0, inputs), persistent=False)

    def forward(self, index: Tensor, noise: torch.Generator | None = None) -> Tensor:
        x = dropped(self.inputs[index], _DROPPED * (noise is not None), noise) * math.sqrt(self.linear.in_features)
        return (self.linear(x) + self.deep(x)) / math.sqrt(self.linear.out_features)


class ReadsContent(Stored, ABC):
    """Its table of embeddings is not learned: `place` fills it from the tower, and scoring then needs no content."""

    tower: Tower

    @abstractmethod
    def _rows(self) -> Tensor:
        """That table."""

    def read(self, content: Content | None, seed: int) -> None:
        """Before a training."""
        if content is None:
            raise InputError("model=content reads a side table: set features to one")
        self.tower = Tower((inputs := torch.from_numpy(content.dense())).shape[1], self._rows().shape[1], seed)
        self.tower.inputs = inputs

    def load_tower(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.tower = Tower(arrays["tower.linear.weight"].shape[1], self._rows().shape[1], 0)

    def unhidden(self, content: Content, rows: np.ndarray, columns: list[int]) -> np.ndarray:
        """Which of the training rows it learns from. Where nearly none would be left, all."""
        shown = ~content.hidden[rows[:, columns]].any(1)
        return shown if shown.mean() > 0.3 else np.ones(len(rows), bool)

    def paces(self) -> dict[str, Pace]:
        return {name: _PACE for name, _ in self.named_parameters() if name.startswith("tower.")}

    @torch.no_grad()
    def place(self) -> None:
        for index in torch.arange(len(rows := self._rows()), device=rows.device).split(4096):
            rows[index] = self.tower(index)

    @torch.no_grad()
    def _placed_rows(self, content: Content) -> Tensor:
        """Of other content, which has this model's columns."""
        tower = Tower(self.tower.linear.in_features, self.tower.linear.out_features, 0)
        tower.load_state_dict(self.tower.state_dict())
        tower.inputs = torch.from_numpy(content.dense())
        return torch.cat(list(map(tower, torch.arange(len(content)).split(4096))))

    @abstractmethod
    def with_content(self, content: Content) -> Self:
        """A model for scoring that places the ids of a longer table, whose first ones are its own."""
