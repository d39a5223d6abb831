"""Which entities a link model holds to be alike."""

from __future__ import annotations

import torch

from geoselect.errors import InputError
from geoselect.likeness import Likeness, by_cosine, by_distance
from geoselect.link.baselines import Baseline
from geoselect.link.model import LinkModel
from geoselect.link.recipes import BY_DISTANCE
from geoselect.link.scorer import LinkScorer
from geoselect.pool import Pool


def entity_likeness(model: LinkScorer) -> Likeness:
    """Where each relation has curvatures of its own, their mean counts."""
    if isinstance(model, LinkModel):
        return by_distance(model.embeddings, model.pool, torch.from_numpy(model.curvatures().mean(0)))
    if not isinstance(model, Baseline):
        raise InputError(f"model={model.settings.model} has no distance between entities: compare its exported rows")
    if model.settings.model not in BY_DISTANCE:
        return by_cosine(model.embeddings)
    # A flat space's distance is twice the Euclidean one.
    return by_distance(model.embeddings / 2, Pool(("E",), (model.embeddings.shape[1],)), torch.zeros(1))
