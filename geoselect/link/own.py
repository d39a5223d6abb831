"""A `LinkModule` as a link model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from torch import Tensor

from geoselect import own
from geoselect.link.scorer import Among, Embedded
from geoselect.link.settings import LinkSettings
from geoselect.spaces import seeded
from geoselect.tables.whole import Lookup, read


class OwnLink(Embedded):
    biases: Tensor
    """As a baseline's: 0, except to rank last an entity that training never saw."""

    def __init__(self, entities: int, relations: int, settings: LinkSettings) -> None:
        super().__init__()
        self._shape(entities, relations, settings)
        with seeded(settings.seed):
            self.module = self.new_module()
        self.register_buffer("biases", torch.zeros(entities, 2))
        self.register_buffer("sizes", torch.tensor([entities, relations]))

    def new_module(self) -> own.LinkModule:
        """The class that `model` names. A registered model makes its own here."""
        return own.built(own.LinkModule, (self.entities, 2 * self.relations), self.settings)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], settings: LinkSettings) -> Self:
        entities, relations = arrays["sizes"].tolist()
        own.require_same_weights(model := cls(entities, relations, settings), arrays, settings.model)
        return model.load_arrays(arrays)

    def _cross_entropy(
        self,
        triples: Tensor,
        candidates: Tensor,
        offset: Tensor,
        lookup: Lookup = read,
        noise: torch.Generator | None = None,
    ) -> Tensor:
        (heads, relations, tails), contest = triples.T, self._contest(triples, candidates)
        scores = own.scored(self.module, heads, relations, candidates, noise=noise) + offset
        barred = torch.arange(len(candidates), device=scores.device) == contest.barred[:, None]
        loss = torch.nn.functional.cross_entropy(scores.masked_fill(barred, -torch.inf), contest.answers)
        return loss + self.settings.reg * self.module.penalty(heads, relations, tails) if self.settings.reg else loss

    def _against(self, heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor:
        training = self.training
        try:
            return own.scored(self.eval().module, heads, relations, tails) + self.biases[tails, 1]
        finally:
            self.train(training)

    def _scores(self, heads: Tensor, relations: Tensor, among: Among) -> Tensor:
        return self._against(heads, relations, torch.arange(self.entities, device=heads.device)[among])

    def _pair_scores(self, heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor:
        distinct, places = tails.unique(return_inverse=True)
        return self._against(heads, relations, distinct).gather(1, places)

    def columns(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """An entity's `embedding` joins its rows of all the weights that have one for each entity."""
        rows = [*own.rows_of(self.module, self.entities).values()] or [np.zeros((self.entities, 1), np.float32)]
        entities = {"embedding": np.hstack(rows), "answer_bias": self.biases[:, 1].cpu().numpy()}
        return entities, own.rows_of(self.module, 2 * self.relations)

    def export_note(self) -> str:
        return own.EXPORT_NOTE.format(name=self.settings.model, tables="`entities.parquet` and `relations.parquet`")
