"""What every ranking model offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from geoselect.rank.settings import RankSettings
from geoselect.spaces import Stored


class RankModel(Stored, ABC):
    """Scores items for users: gated spaces or a baseline, as `settings.model` says."""

    users: int
    items: int
    settings: RankSettings

    @abstractmethod
    def scores(self, users: ArrayLike) -> Tensor:
        """The score [B, items] of every item for each user, seen or not."""

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray], settings: RankSettings) -> RankModel:
        """The model whose `arrays()` these are, on the CPU and ready to score."""
        from geoselect.rank.baselines import BASELINES
        from geoselect.rank.gated import GatedRanker

        model: RankModel
        if settings.model in BASELINES:
            model = BASELINES[settings.model](len(arrays["starts"]) - 1, len(arrays["counts"]), settings)
        else:
            model = GatedRanker(len(arrays["user_embeddings"]), len(arrays["item_embeddings"]), settings)
        model._load(arrays)
        return model
