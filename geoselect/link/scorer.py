"""What every link model offers."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from geoselect.errors import InputError
from geoselect.link.settings import LinkSettings
from geoselect.spaces import Stored


class LinkScorer(Stored, ABC):
    """Scores the answers to queries. Relation `r + relations` is the reciprocal of `r`: its tails are `r`'s heads."""

    entities: int
    relations: int
    settings: LinkSettings

    @abstractmethod
    def scores(self, entities: ArrayLike, relations: ArrayLike) -> Tensor:
        """The score [B, entities] of every entity as the tail of each query (entity, relation or reciprocal)."""

    @abstractmethod
    def columns(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """The weights as a user reads them: a row for each entity, and a row for each relation and reciprocal."""

    def _asked(self, entities: ArrayLike, relations: ArrayLike) -> tuple[Tensor, Tensor]:
        heads = self._codes("entities", entities, self.entities)
        asked = self._codes("relations", relations, 2 * self.relations)
        if heads.ndim != 1 or heads.shape != asked.shape:
            raise InputError("entities and relations must be vectors of one length")
        return heads, asked
