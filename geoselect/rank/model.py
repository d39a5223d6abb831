"""What every ranking model offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from geoselect.likeness import Likeness
from geoselect.rank.settings import RankSettings
from geoselect.spaces import Stored

Tables = dict[str, dict[str, np.ndarray]]
"""Columns by table. `users` and `items` have a row for each id; elsewhere `user`, `item` and `neighbour` hold codes."""


class RankModel(Stored, ABC):
    """Scores items for users: gated spaces or a baseline, as `settings.model` says."""

    users: int
    items: int
    settings: RankSettings

    @abstractmethod
    def scores(self, users: ArrayLike) -> Tensor:
        """The score [B, items] of every item for each user, seen or not."""

    def pieces(self) -> Iterable[slice]:
        """The runs of items to score at a time."""
        return [slice(0, self.items)]

    def scores_among(self, users: ArrayLike, items: slice | Tensor) -> Tensor:
        """Some columns of `scores`."""
        return self.scores(users)[:, items]

    def likeness(self) -> Likeness | None:
        """How near it holds two items, if it has such a measure."""
        return None

    def exported(self) -> tuple[Tables, str]:
        """The weights as a user reads them, and Markdown that says how they make a score."""
        return {}, f"{self.settings.spec.description} Take the scores of model={self.settings.model} from `predict`.\n"

    def _inherited(self) -> list[str]:
        """The weights that a training on more data starts from."""
        return []

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray], settings: RankSettings) -> RankModel:
        """The model whose `arrays()` these are, on the CPU and ready to score."""
        model_class = settings.spec.model_class()
        return model_class(*model_class._sizes(arrays), settings).load_arrays(arrays)
