"""A gated ranker that is done with training, for answering many small requests."""

from __future__ import annotations

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from geoselect.gate import Choice
from geoselect.geometry import expmap0
from geoselect.kernels.records import Place, Terms
from geoselect.rank.gated import GatedRanker
from geoselect.rank.model import RankModel
from geoselect.spaces import codes


class _Precomputed(RankModel):
    def __init__(self, model: GatedRanker) -> None:
        super().__init__()
        self.users, self.items, self.settings, self._pool = model.users, model.items, model.settings, model.pool
        u, self._items = (model._tangent(rows.detach()) for rows in (model.user_embeddings, model.item_embeddings))
        self._c, self._biases = model.signed_curvature(model.raw_curvature.detach()), model.item_biases.detach()[:, 0]
        points = [expmap0(u[:, at], self._c[0, space]) for space, at in enumerate(model.pool.columns)]
        spaces = model.all_spaces(len(u)) if model.routes is None else Choice.top(model.routes, model.settings.k).spaces
        self._points, self._spaces, self.kernels = torch.cat(points, 1).numpy(), spaces.numpy(), model.kernels

    def scores(self, users: ArrayLike) -> Tensor:
        asked = codes("users", users, self.users)
        points = torch.from_numpy(self._points[asked])
        place = Place(self._pool, torch.from_numpy(self._spaces[asked]), self._c.expand(len(asked), -1))
        terms = Terms(points[:0], points.new_zeros(len(asked)), self._biases, self.settings.scale)
        return self.kernels.scores(place, points, self._items, terms)


@torch.no_grad()
def precomputed(model: RankModel) -> RankModel:
    """A scorer like a model on the CPU, which rescales its tables and maps its users into their spaces only once."""
    summed = (model.settings.similarity, model.settings.combine) == ("distance", "sum")
    suits = type(model) is GatedRanker and model.gate is None and summed
    return _Precomputed(model) if suits and isinstance(model, GatedRanker) and not model.is_large else model
