"""A ranking model whose items are placed in the pool of spaces by their content, and its users by their items."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Self

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn

from geoselect.content import Content
from geoselect.rank.gated import GatedRanker
from geoselect.rank.hops import Hop, powers, scaled
from geoselect.rank.settings import RankSettings
from geoselect.spaces import UNSEEN_BIAS
from geoselect.tower import ReadsContent


class ContentRanker(GatedRanker, ReadsContent):
    """A user is a linear map of the mean direction of their items. No item has a bias, as a cold one could not."""

    def __init__(self, users: int, items: int, settings: RankSettings) -> None:
        super().__init__(users, items, settings)
        for table in (self.user_embeddings, self.item_embeddings, self.item_biases):
            table.requires_grad_(False)
        self.taste = nn.Parameter(torch.zeros(self.pool.dimensions, self.pool.dimensions))

    def _rows(self) -> Tensor:
        return self.item_embeddings.data

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        self.load_tower(arrays)
        return super().load_arrays(arrays)

    def _inherited(self) -> list[str]:
        return [name for name, weight in self.named_parameters() if weight.requires_grad]

    def users_of(self, means: Tensor) -> Tensor:
        """From any multiple of the mean of each user's items' directions."""
        means = nn.functional.normalize(means)
        return means + means @ self.taste / 10

    @torch.no_grad()
    def for_histories(self, x: scipy.sparse.csr_array) -> Self:
        """A model whose users have the histories x [B, items]."""
        shares = Hop(scaled(x, powers(x.sum(1), -1), np.ones(x.shape[1], np.float32)), self.taste.device)
        users = self.users_of(shares(nn.functional.normalize(self.item_embeddings[: x.shape[1]])))
        return self.with_attributes(users=len(users), user_embeddings=users)

    def with_content(self, content: Content) -> Self:
        biases = torch.full((len(content), 1), UNSEEN_BIAS)
        biases[: self.items], biases[torch.from_numpy(content.described)] = self.item_biases, 0
        return self.with_attributes(items=len(content), item_embeddings=self._placed_rows(content), item_biases=biases)
