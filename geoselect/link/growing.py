"""A trained link model and a graph that has grown since."""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from geoselect.link.baselines import Baseline
from geoselect.link.model import LinkModel
from geoselect.link.newcomers import LinkFoldIn
from geoselect.link.scorer import Embedded, LinkScorer
from geoselect.spaces import UNSEEN_BIAS

_MOST_SOLVED = 2048
"""More new entities than this start from their random rows: solving for them would take longer than training."""


@torch.no_grad()
def inherit(model: Embedded, earlier: Embedded, train: np.ndarray) -> None:
    """Overwrite an untrained model's weights. Old ids have kept their codes, so each reciprocal has moved up."""
    seen = (earlier.biases[:, 1] > UNSEEN_BIAS / 2).cpu().numpy()
    placed = np.pad(seen, (0, model.entities - earlier.entities))
    is_old = placed[train[:, ::2]].all(1)
    given = train[~is_old & (train[:, 1] < earlier.relations)]
    new = np.setdiff1d(given[:, ::2], np.flatnonzero(placed))
    if isinstance(earlier, LinkModel | Baseline) and 0 < len(new) <= _MOST_SOLVED:
        fold_in = LinkFoldIn(earlier, train[is_old & (train[:, 1] < earlier.relations)])
        solved, placed[new] = fold_in.model_for(given, model.entities), True
        assert isinstance(solved, Embedded)
        earlier = solved
    weights, count = model.state_dict(), earlier.relations
    directed = torch.cat([torch.arange(count), torch.arange(count) + model.relations])
    for name, old in earlier.state_dict().items():
        if name == "sizes":
            continue
        own, old = weights[name], old.to(weights[name].device)
        if (*own.shape[:1], *old.shape[:1]) == (model.entities, earlier.entities) and _is_by_entity(name):
            own[np.flatnonzero(placed)] = old[np.flatnonzero(placed)]
        elif (*own.shape[:1], *old.shape[:1]) == (2 * model.relations, 2 * count):
            own[directed] = old
        else:
            own[tuple(map(slice, old.shape))] = old


def _is_by_entity(name: str) -> bool:
    """Of a user's own module, only the shapes tell."""
    return name in ("embeddings", "biases") or name.startswith("module.")


class PaddedModel(LinkScorer):
    """A model that is asked about a larger graph. A new entity ranks last, and a query with a new id ties."""

    def __init__(self, model: LinkScorer, entities: int, relations: int) -> None:
        super().__init__()
        self._model, self.entities, self.relations, self.settings = model, entities, relations, model.settings

    def scores(self, entities: ArrayLike, relations: ArrayLike) -> Tensor:
        old, heads, (back, asked) = self._model, np.asarray(entities), np.divmod(np.asarray(relations), self.relations)
        out = torch.zeros(len(heads), self.entities)
        if len(known := np.flatnonzero((heads < old.entities) & (asked < old.relations))):
            found = old.scores(heads[known], (asked + back * old.relations)[known])
            out[known] = torch.nn.functional.pad(found, (0, self.entities - old.entities), value=float(found.min()) - 1)
        return out

    def pair_scores(self, entities: ArrayLike, relations: ArrayLike, answers: ArrayLike) -> Tensor:
        return self.scores(entities, relations).gather(1, torch.as_tensor(answers))

    def columns(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        return {}, {}
