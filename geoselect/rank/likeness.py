"""Which items a ranking model holds to be alike."""

from __future__ import annotations

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from geoselect.errors import InputError
from geoselect.likeness import Likeness, by_cosine, by_distance
from geoselect.rank.models import Als, GatedRanker, Popularity, RankModel
from geoselect.rank.newcomers import solver_for
from geoselect.rank.solved import Solved


def has_likeness(model: RankModel) -> bool:
    return isinstance(model, GatedRanker | Solved) and not isinstance(model, Popularity)


def item_likeness(model: RankModel) -> Likeness:
    """A model without embeddings gives its weights: the scores of a user who has that one item."""
    if not has_likeness(model):
        raise InputError(f"model={model.settings.model} has no distance between items: train another model")
    if isinstance(model, GatedRanker):
        rows = model._tangent(model.item_embeddings.detach())
        if model.settings.similarity == "dot":
            return by_cosine(rows)
        return by_distance(rows, model.pool, torch.from_numpy(model.curvatures()))
    if isinstance(model, Als):
        return by_cosine(model.item_factors)
    assert isinstance(model, Solved)
    with_users = solver_for(model, model._matrix)

    def weights(codes: np.ndarray) -> Tensor:
        parts = np.ones(len(codes), np.float32), codes, np.arange(len(codes) + 1)
        found = with_users(scipy.sparse.csr_array(parts, (len(codes), model.items))).scores(np.arange(len(codes)))
        return found.masked_fill_(found == 0, -torch.inf)

    return weights
