"""RotX in a gated pool of spaces."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import compress

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from geoselect.gate import Choice, Gate, combine
from geoselect.geometry import expmap0, logmap0
from geoselect.kernels.records import Place, Terms
from geoselect.likeness import Likeness, by_distance
from geoselect.link.bilinear import complex_product, cubes
from geoselect.link.scorer import Among, Embedded, LinkScorer
from geoselect.link.settings import LinkSettings
from geoselect.pool import INNER, Pool
from geoselect.spaces import Spaces, dropped, seeded, table
from geoselect.tables.whole import Lookup, read


@dataclass(frozen=True)
class Queries:
    """B queries, placed in the spaces [B, K or N] that are computed for them."""

    points: Tensor
    place: Place
    choice: Choice | None


class LinkModel(Spaces, Embedded):
    """Scores (h, r, t) as scale * (combine(-d_i(q_i, exp0(t_i))^2 over the chosen spaces) + b_h + b_t).

    The query q_i is Rotate(exp0(h_i) (+) exp0(alpha_r), angles_r) (+) exp0(beta_r). The gate sees the query, never the
    tail. Unlike the paper's, an entity has one pair of biases for all spaces, which validates better than a pair each.
    In a `C` space the query is the complex product h_i * alpha_r, and 8 <q_i, t_i> stands for minus the distance.
    """

    def __init__(self, entities: int, relations: int, settings: LinkSettings) -> None:
        per_relation = settings.learn_curvature == "relation"
        super().__init__(settings, 2 * relations if per_relation else 1, settings.learn_curvature != "none")
        self._shape(entities, relations, settings)
        width, seed = self.pool.dimensions, settings.seed
        self.embeddings = table(entities, width, settings.init_scale, [seed, 0, 1])
        self.biases = nn.Parameter(torch.zeros(entities, 2))
        self.alpha = table(2 * relations, width, settings.init_scale, [seed, 0, 2])
        self.beta = table(2 * relations, width, settings.init_scale, [seed, 0, 3])
        self.angles = table(2 * relations, self.pool.planes[-1].stop, math.pi, [seed, 0, 4])
        self.routes: nn.Parameter | None = None
        self.gate: Gate | None = None
        if settings.is_gated and settings.gate == "relation":
            self.routes = table(relations, len(self.pool), 0.01, [seed, 0, 5])
        elif settings.is_gated and settings.gate != "relation":
            with seeded(seed):
                self.gate = Gate(2 * width, len(self.pool), settings.k, network=settings.gate)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], settings: LinkSettings) -> LinkScorer:
        """The model whose `arrays()` these are, on the CPU and ready to score."""
        if (model_class := settings.spec.model_class()) is not cls:
            return model_class.from_arrays(arrays, settings)
        return cls(0, len(arrays["alpha"]) // 2, settings).load_arrays(arrays)

    @property
    def parameter_count(self) -> int:
        """Without the columns of `beta` and `angles` that belong to `C` spaces, which never read them."""
        idle = sum(size + size // 2 for size in compress(self.pool.sizes, self.pool.inner))
        return super().parameter_count - 2 * self.relations * idle

    def choose(self, heads: Tensor, relations: Tensor, lookup: Lookup, noise: torch.Generator | None) -> Choice | None:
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
        curvature = read(self.signed_curvature(lookup(self.raw_curvature, used % len(self.raw_curvature))), place)
        choice = self.choose(heads, relations, lookup, noise)
        spaces = self.all_spaces(len(heads)) if choice is None or everywhere else choice.spaces
        where = Place(self.pool, spaces, curvature)
        if not any(self.pool.inner):
            return Queries(self.kernels.queries(where, heads, place, (alpha, beta, angles)), where, choice)
        parts = list(heads.split(self.pool.sizes, 1))
        moved = self._moved(parts, curvature, place, (alpha, beta, angles))
        for space, (head, operator) in enumerate(zip(parts, alpha.split(self.pool.sizes, 1), strict=True)):
            parts[space] = complex_product(head, read(operator, place)) if self.pool.inner[space] else next(moved)
        return Queries(torch.cat(parts, 1), where, choice)

    def _moved(self, heads: list[Tensor], c: Tensor, relation: Tensor, maps: tuple[Tensor, ...]) -> Iterator[Tensor]:
        """The queries in each space that has a distance, as if the pool held no others."""
        own = [space for space, inner in enumerate(self.pool.inner) if not inner]
        pool = Pool(tuple(self.pool.kinds[s] for s in own), tuple(self.pool.sizes[s] for s in own))
        ends = self.pool.columns, self.pool.columns, self.pool.planes
        alpha, beta, angles = (torch.cat([x[:, at[s]] for s in own], 1) for x, at in zip(maps, ends, strict=True))
        # A list as an index would be copied to a GPU, which waits for that.
        place = Place(pool, self.all_spaces(len(c))[:, : len(own)], torch.stack([c[:, s] for s in own], 1))
        points = self.kernels.queries(place, torch.cat([heads[s] for s in own], 1), relation, (alpha, beta, angles))
        yield from points.split(pool.sizes, 1)

    def _penalties(self, heads: Tensor, relations: Tensor, tails: Tensor, lookup: Lookup) -> Tensor:
        """N3, and the loss of predicting the relation (Chen et al., 2021), both in the `C` spaces."""
        settings, loss = self.settings, heads.new_zeros(())
        if not (settings.reg or settings.relation_loss):
            return loss
        every = lookup(self.alpha, torch.arange(len(self.alpha), device=heads.device))
        spaces = zip(*(x.split(self.pool.sizes, 1) for x in (heads, every, tails)), strict=True)
        parts = list(compress(spaces, self.pool.inner))
        if settings.reg > 0:
            loss = loss + settings.reg / len(heads) * sum(
                cubes(h) + cubes(read(r, relations)) + cubes(t) for h, r, t in parts
            )
        if settings.relation_loss > 0:
            scores = torch.stack([complex_product(h, t, conjugate=True) @ r.T for h, r, t in parts]).sum(0)
            loss = loss + settings.relation_loss * nn.functional.cross_entropy(
                INNER * settings.scale * scores, relations
            )
        return loss

    def _cross_entropy(
        self,
        triples: Tensor,
        candidates: Tensor,
        offset: Tensor,
        lookup: Lookup = read,
        noise: torch.Generator | None = None,
    ) -> Tensor:
        settings, contest = self.settings, self._contest(triples, candidates)
        heads, tails, rows = (lookup(self.embeddings, index) for index in (triples[:, 0], triples[:, 2], candidates))
        asked = self._queries(
            dropped(heads, settings.dropout, noise), triples[:, 1], lookup, everywhere=True, noise=noise
        )
        bias = settings.scale * lookup(self.biases, candidates)[:, 1] + offset

        def weighted(weights: Tensor) -> Tensor:
            return self.kernels.cross_entropy(asked.place, asked.points, rows, settings.scale * weights, bias, contest)

        loss, everywhere = self._penalties(heads, triples[:, 1], tails, lookup), torch.ones_like(asked.place.c)
        if asked.choice is None:
            return loss + weighted(everywhere)
        if settings.pool_loss > 0:
            loss = loss + settings.pool_loss * weighted(everywhere)
        return loss + weighted(asked.choice.straight_through()) + settings.balance * asked.choice.balance()

    def _placed(self, heads: Tensor, relations: Tensor) -> Queries:
        with self._without_noise():
            return self._queries(read(self.embeddings, heads), relations)

    def _pair_scores(self, heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor:
        asked, rows = self._placed(heads, relations), read(self.embeddings, tails.flatten()).view(*tails.shape, -1)
        found = combine(
            self.kernels.own_distances(asked.place, asked.points, rows), self.settings.combine, asked.choice
        )
        return self.settings.scale * (found + self.biases[heads, :1] + self.biases[tails, 1])

    def _scores(self, heads: Tensor, relations: Tensor, among: Among) -> Tensor:
        asked = self._placed(heads, relations)
        logs = torch.zeros_like(asked.place.c[: 0 if self.settings.combine == "sum" else None, : self.settings.k])
        if self.settings.combine == "weighted_logsumexp" and asked.choice is not None:
            logs = asked.choice.weights.log()
        terms = Terms(logs, self.biases[heads, 0], self.biases[among, 1], self.settings.scale)
        return self.kernels.scores(asked.place, asked.points, self.embeddings[among], terms)

    @torch.no_grad()
    def index_points(self, entities: np.ndarray) -> Tensor:
        """d^2 rises with z = |x - y|^2 / ((1 + c|x|^2)(1 + c|y|^2)), and is about 4z for near points.

        With a = 1 / (1 + c|y|^2), z is linear in (a y, a |y|^2), for any x. Each space has its mean curvature here.
        """
        rows, c = self.embeddings[entities], self.signed_curvature(self.raw_curvature).mean(0)
        parts = [self.biases[entities, 1:]]
        for space, tangents in enumerate(rows.split(self.pool.sizes, 1)):
            if self.pool.inner[space]:
                parts.append(tangents)
            else:
                square = (y := expmap0(tangents, c[space])).square().sum(1, keepdim=True)
                parts.append(torch.cat([y, square], 1) / (1 + c[space] * square))
        return torch.cat(parts, 1)

    @torch.no_grad()
    def index_queries(self, entities: np.ndarray, relations: np.ndarray) -> Tensor | None:
        if self.settings.combine != "sum":
            return None
        asked, c = self._placed(*self._asked(entities, relations)), self.signed_curvature(self.raw_curvature).mean(0)
        parts = [torch.ones_like(asked.points[:, :1])]
        for space, x in enumerate(asked.points.split(self.pool.sizes, 1)):
            if self.pool.inner[space]:
                part = INNER * x
            else:
                x = expmap0(logmap0(x, asked.place.c[:, space]), c[space])
                bend = c[space] * x.square().sum(1, keepdim=True)
                part = 4 * torch.cat([2 * x, bend - 1], 1) / (1 + bend)
            parts.append(part.where((asked.place.spaces == space).any(1, keepdim=True), 0))
        return torch.cat(parts, 1)

    def columns(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        arrays = self.arrays()
        given, answer = arrays["biases"].T
        entities = {"embedding": arrays["embeddings"], "given_bias": given, "answer_bias": answer}
        return entities, {name: arrays[name] for name in ("alpha", "beta", "angles")} | {"curvature": self.curvatures()}

    @torch.no_grad()
    def chosen(self, entities: ArrayLike, relations: ArrayLike) -> np.ndarray:
        """The spaces [B, K] that score each query (entity, relation or reciprocal)."""
        return self._placed(*self._asked(entities, relations)).place.spaces.cpu().numpy()

    @torch.no_grad()
    def weights(self, entities: ArrayLike, relations: ArrayLike) -> np.ndarray:
        """The gate's weights g [B, K] of the `chosen` spaces, or ones without a gate. Only one `combine` uses them."""
        asked = self._placed(*self._asked(entities, relations))
        return (torch.ones(asked.place.spaces.shape) if asked.choice is None else asked.choice.weights).cpu().numpy()

    @torch.no_grad()
    def curvatures(self) -> np.ndarray:
        """The signed curvature [2 * relations, N] of each space, for each relation and then each reciprocal."""
        return self.signed_curvature(self.raw_curvature).expand(2 * self.relations, -1).cpu().numpy().copy()

    def likeness(self) -> Likeness:
        """Where each relation has curvatures of its own, their mean counts."""
        return by_distance(self.embeddings, self.pool, torch.from_numpy(self.curvatures().mean(0)))
