"""A link model whose entities are placed in the pool of spaces by their content."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from torch import Tensor

from geoselect.content import Content
from geoselect.link.model import LinkModel
from geoselect.link.settings import LinkSettings
from geoselect.spaces import UNSEEN_BIAS
from geoselect.tables.whole import Lookup, read
from geoselect.tower import ReadsContent


class ContentLinkModel(LinkModel, ReadsContent):
    """A cold entity could have no bias of its own, so none has one."""

    def __init__(self, entities: int, relations: int, settings: LinkSettings) -> None:
        super().__init__(entities, relations, settings)
        self.embeddings.requires_grad_(False)
        self.biases.requires_grad_(False)

    def _rows(self) -> Tensor:
        return self.embeddings.data

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        self.load_tower(arrays)
        return super().load_arrays(arrays)

    def _cross_entropy(
        self,
        triples: Tensor,
        candidates: Tensor,
        offset: Tensor,
        lookup: Lookup = read,
        noise: torch.Generator | None = None,
    ) -> Tensor:
        used = torch.cat([candidates, triples[:, 0]]).unique()
        rows = self.tower(used, noise)

        def through(table: Tensor, index: Tensor) -> Tensor:
            is_placed = table is self.embeddings
            return read(rows, torch.searchsorted(used, index.contiguous())) if is_placed else lookup(table, index)

        return super()._cross_entropy(triples, candidates, offset, through, noise)

    def with_content(self, content: Content) -> Self:
        biases = torch.zeros(len(content), 2)
        biases[:, 1] = UNSEEN_BIAS
        biases[: self.entities], biases[torch.from_numpy(content.described)] = self.biases, 0
        return self.with_attributes(entities=len(content), embeddings=self._placed_rows(content), biases=biases)
