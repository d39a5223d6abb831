"""RotX in a gated pool of spaces."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from geoselect.gate import Choice, Gate
from geoselect.kernels.records import Place, Terms
from geoselect.link.baselines import Baseline
from geoselect.link.recipes import BASELINES
from geoselect.link.scorer import LinkScorer
from geoselect.link.settings import LinkSettings
from geoselect.spaces import Spaces, seeded, table
from geoselect.tables.whole import Lookup, read


@dataclass(frozen=True)
class Queries:
    """B queries, placed in the spaces [B, K or N] that are computed for them."""

    points: Tensor
    place: Place
    choice: Choice | None


class LinkModel(Spaces, LinkScorer):
    """Scores (h, r, t) as scale * (combine(-d_i(q_i, exp0(t_i))^2 over the chosen spaces) + b_h + b_t).

    The query q_i is Rotate(exp0(h_i) (+) exp0(alpha_r), angles_r) (+) exp0(beta_r). The gate sees the query, never the
    tail. Unlike the paper's, an entity has one pair of biases for all spaces, which validates better than a pair each.
    """

    def __init__(self, entities: int, relations: int, settings: LinkSettings) -> None:
        per_relation = settings.learn_curvature == "relation"
        super().__init__(settings, 2 * relations if per_relation else 1, settings.learn_curvature != "none")
        self.entities, self.relations, self.settings = entities, relations, settings
        width, seed = self.pool.dimensions, settings.seed
        self.embeddings = table(entities, width, settings.init_scale, [seed, 0, 1])
        self.biases = nn.Parameter(torch.zeros(entities, 2))
        self.alpha = table(2 * relations, width, settings.init_scale, [seed, 0, 2])
        self.beta = table(2 * relations, width, settings.init_scale, [seed, 0, 3])
        self.angles = table(2 * relations, self.pool.planes[-1].stop, math.pi, [seed, 0, 4])
        self.routes: nn.Parameter | None = None
        self.gate: Gate | None = None
        if settings._gated and settings.gate == "relation":
            self.routes = table(relations, len(self.pool), 0.01, [seed, 0, 5])
        elif settings._gated and settings.gate != "relation":
            with seeded(seed):
                self.gate = Gate(2 * width, len(self.pool), settings.k, network=settings.gate)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], settings: LinkSettings) -> LinkScorer:
        """The model whose `arrays()` these are, on the CPU and ready to score."""
        if settings.model in BASELINES:
            return Baseline.from_arrays(arrays, settings)
        return cls(len(arrays["embeddings"]), len(arrays["alpha"]) // 2, settings)._load(arrays)

    def _choose(self, heads: Tensor, relations: Tensor, lookup: Lookup, noise: torch.Generator | None) -> Choice | None:
        """The gate's choice for queries whose heads are the embeddings [B, D]."""
        if self.routes is not None:
            return Choice.top(lookup(self.routes, relations % self.relations), self.settings.k)
        if self.gate is not None:
            return self.gate(torch.cat([heads, lookup(self.alpha, relations)], 1), generator=noise)
        return None

    def _queries(
        self,
        heads: Tensor,
        relations: Tensor,
        lookup: Lookup = read,
        *,
        everywhere: bool = False,
        noise: torch.Generator | None = None,
    ) -> Queries:
        """`heads` are embeddings [B, D]. With `everywhere`, all spaces are computed, chosen or not."""
        used, place = relations, torch.arange(len(relations), device=relations.device)
        if relations.is_cpu:
            used, place = relations.unique(return_inverse=True)
        alpha, beta, angles = (lookup(each, used) for each in (self.alpha, self.beta, self.angles))
        curvature = read(self._curvature(lookup(self.raw_curvature, used % len(self.raw_curvature))), place)
        choice = self._choose(heads, relations, lookup, noise)
        spaces = self._all_spaces(len(heads)) if choice is None or everywhere else choice.spaces
        where = Place(self.pool, spaces, curvature)
        return Queries(self._kernels.queries(where, heads, place, (alpha, beta, angles)), where, choice)

    def _ask(self, entities: ArrayLike, relations: ArrayLike) -> tuple[Tensor, Queries]:
        heads, asked = self._asked(entities, relations)
        with self._without_noise():
            return heads, self._queries(read(self.embeddings, heads), asked)

    @torch.no_grad()
    def scores(self, entities: ArrayLike, relations: ArrayLike) -> Tensor:
        heads, asked = self._ask(entities, relations)
        logs = torch.zeros_like(asked.place.c[: 0 if self.settings.combine == "sum" else None, : self.settings.k])
        if self.settings.combine == "weighted_logsumexp" and asked.choice is not None:
            logs = asked.choice.weights.log()
        terms = Terms(logs, self.biases[heads, 0], self.biases[:, 1], self.settings.scale)
        return self._kernels.scores(asked.place, asked.points, self.embeddings, terms)

    def columns(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        arrays = self.arrays()
        given, answer = arrays["biases"].T
        entities = {"embedding": arrays["embeddings"], "given_bias": given, "answer_bias": answer}
        return entities, {name: arrays[name] for name in ("alpha", "beta", "angles")} | {"curvature": self.curvatures()}

    @torch.no_grad()
    def chosen(self, entities: ArrayLike, relations: ArrayLike) -> np.ndarray:
        """The spaces [B, K] that score each query (entity, relation or reciprocal)."""
        return self._ask(entities, relations)[1].place.spaces.cpu().numpy()

    @torch.no_grad()
    def weights(self, entities: ArrayLike, relations: ArrayLike) -> np.ndarray:
        """The gate's weights g [B, K] of the `chosen` spaces, or ones without a gate. Only one `combine` uses them."""
        asked = self._ask(entities, relations)[1]
        return (torch.ones(asked.place.spaces.shape) if asked.choice is None else asked.choice.weights).cpu().numpy()

    @torch.no_grad()
    def curvatures(self) -> np.ndarray:
        """The signed curvature [2 * relations, N] of each space, for each relation and then each reciprocal."""
        return self._curvature(self.raw_curvature).expand(2 * self.relations, -1).cpu().numpy().copy()
