"""A trained ranking model and data that has grown since."""

from __future__ import annotations

import numpy as np
import scipy.sparse
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from geoselect.rank.gated import GatedRanker
from geoselect.rank.hops import Hop, powers, scaled
from geoselect.rank.model import RankModel
from geoselect.spaces import UNSEEN_BIAS


@torch.no_grad()
def inherit(model: RankModel, earlier: RankModel, x: scipy.sparse.csr_array) -> None:
    """Overwrite an untrained model's weights. Old ids have kept their codes. `x` is the new training matrix."""
    weights = model.state_dict()
    fresh = weights.get("item_biases", torch.empty(0)).clone()
    for name in model._inherited():
        old = earlier.state_dict()[name]
        weights[name][tuple(map(slice, old.shape))] = old.to(weights[name].device)
    if isinstance(model, GatedRanker) and isinstance(earlier, GatedRanker):
        users = _padded(earlier.user_embeddings.any(1), model.users)
        items = _padded(earlier.item_biases[:, 0] > UNSEEN_BIAS / 2, model.items)
        model.item_biases[~items] = fresh[~items]
        if "user_embeddings" not in model._inherited():
            return
        _fill(model.user_embeddings, users, model.item_embeddings, items, x)
        _fill(model.item_embeddings, items, model.user_embeddings, users, scipy.sparse.csr_array(x.T))
        for source, table in zip(model.sources or (), (model.user_embeddings, model.item_embeddings), strict=False):
            source.copy_(table)


def _padded(flags: Tensor, count: int) -> np.ndarray:
    return np.pad(flags.cpu().numpy(), (0, count - len(flags)))


def _fill(table: Tensor, placed: np.ndarray, others: Tensor, known: np.ndarray, x: scipy.sparse.csr_array) -> None:
    """A row that was not trained becomes the mean of its trained neighbours', if it has any."""
    counts = (x > 0) @ known.astype(np.float32)
    if len(rows := np.flatnonzero(~placed & (counts > 0))):
        means = scaled((x[rows] > 0).astype(np.float32), powers(counts[rows], -1), known.astype(np.float32))
        table[rows] = Hop(means, table.device)(others.detach())


class PaddedModel(RankModel):
    """A model that is asked about more data. A new item ranks last, and a new user gets the `popularity` [items]."""

    def __init__(self, model: RankModel, users: int, items: int, popularity: np.ndarray) -> None:
        super().__init__()
        self._model, self.users, self.items, self.settings = model, users, items, model.settings
        self._popularity = torch.tensor(popularity, dtype=torch.float32)

    def scores(self, users: ArrayLike) -> Tensor:
        asked = np.asarray(users)
        out = self._popularity.repeat(len(asked), 1)
        if len(known := np.flatnonzero(asked < self._model.users)):
            out[known] = self._model.scores(asked[known])
        return torch.nn.functional.pad(out, (0, self.items - self._model.items), value=float(out.min()) - 1)
