"""What every ranking model offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from geoselect.errors import InputError
from geoselect.rank.settings import RankSettings
from geoselect.spaces import Stored

KINDS: dict[str, Any] = {}
"""The class that serves each value of `model`."""


class RankModel(Stored, ABC):
    """Scores items for users: gated spaces or a baseline, as `settings.model` says."""

    users: int
    items: int
    settings: RankSettings

    def __init_subclass__(cls, serves: tuple[str, ...] = ()) -> None:
        KINDS.update(dict.fromkeys(serves, cls))

    @abstractmethod
    def scores(self, users: ArrayLike) -> Tensor:
        """The score [B, items] of every item for each user, seen or not."""

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray], settings: RankSettings) -> RankModel:
        """The model whose `arrays()` these are, on the CPU and ready to score."""
        if settings.model == "jury":
            raise InputError("model=jury is not one model: call RankJury.from_arrays")
        kind = KINDS[settings._kind]
        return kind(*kind._sizes(arrays), settings)._load(arrays)
