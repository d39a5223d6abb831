"""The simplest baseline of each task: what is commonest in training, whoever asks."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any, Self

from geoselect.spec import ModelSpec, imported


@cache
def _link_class() -> type:
    import numpy as np
    import torch
    from torch import Tensor

    from geoselect.link.scorer import Among, Embedded
    from geoselect.link.settings import LinkSettings

    class CommonestAnswers(Embedded):
        """Scores t for (h, r, ?) as log(1 + n + s): t answers r in n triples, and s, its share of all, breaks ties."""

        shares: Tensor
        keys: Tensor
        """Sorted: relation * entities + answer, for the pairs of the two in training."""
        counts: Tensor

        def __init__(self, entities: int, relations: int, settings: LinkSettings) -> None:
            super().__init__()
            self._shape(entities, relations, settings)
            self.register_buffer("biases", torch.zeros(entities, 2))
            self.register_buffer("shares", torch.zeros(entities))
            self.register_buffer("totals", torch.zeros(2 * relations))
            self.register_buffer("keys", torch.zeros(0, dtype=torch.int64))
            self.register_buffer("counts", torch.zeros(0))

        @classmethod
        def from_arrays(cls, arrays: Mapping[str, np.ndarray], settings: LinkSettings) -> Self:
            return cls(len(arrays["shares"]), len(arrays["totals"]) // 2, settings).load_arrays(arrays)

        def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
            """The data decides the number of pairs."""
            self.keys, self.counts = (state[prefix + name].to(self.shares.device) for name in ("keys", "counts"))
            super()._load_from_state_dict(state, prefix, *rest)

        @property
        def parameter_count(self) -> int:
            return len(self.counts) + self.entities

        def solve(self, triples: Tensor) -> float:
            _, relations, answers = triples.T
            self.keys, counts = (relations * self.entities + answers).unique(return_counts=True)
            self.counts = counts.float()
            self.shares = answers.bincount(minlength=self.entities) / len(triples)
            self.totals = relations.bincount(minlength=2 * self.relations).float()
            return float(-(counts * (counts / self.totals[self.keys // self.entities]).log()).sum()) / len(triples)

        def _scores(self, heads: Tensor, relations: Tensor, among: Among) -> Tensor:
            distinct, places = relations.unique(return_inverse=True)
            tails = torch.arange(self.entities, device=heads.device)[among]
            return self._pair_scores(heads, distinct, tails.expand(len(distinct), -1))[places]

        def _pair_scores(self, heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor:
            keys = relations[:, None] * self.entities + tails
            places = torch.searchsorted(self.keys, keys).clamp_max(len(self.keys) - 1)
            counts = self.counts[places] * (self.keys[places] == keys)
            return (counts + self.shares[tails]).log1p() + self.biases[tails, 1]

        def columns(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
            arrays = self.arrays()
            entities = {"embedding": arrays["shares"][:, None], "answer_bias": arrays["biases"][:, 1]}
            return entities, {"triples": arrays["totals"]}

    return CommonestAnswers


SPECS = (
    ModelSpec(
        name="popularity",
        task="link",
        description="Each relation's commonest answers in training.",
        model_class=_link_class,
        uses={"self_answers"},
        defaults={"pool": "E1"},
        by_data=lambda given, size: {"self_answers": False},
        is_baseline=True,
    ),
    ModelSpec(
        name="popularity",
        task="rank",
        description="The items with the most training users.",
        model_class=imported("geoselect.rank.baselines:Popularity"),
        is_baseline=True,
        weights=lambda settings, size: size.items,
    ),
)
