"""TransE, DistMult, ComplEx and RotatE, with reciprocal relations and shared negatives."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from geoselect.link.contrast import contrast
from geoselect.link.recipes import BY_DISTANCE, COMPLEX
from geoselect.link.scorer import LinkScorer
from geoselect.link.settings import LinkSettings
from geoselect.pool import Pool
from geoselect.spaces import table
from geoselect.tables.whole import Lookup, read

_LEAST_SQUARE = 1e-12
"""Keeps the gradient of a root finite."""


def _complex_product(x: Tensor, y: Tensor) -> Tensor:
    """Rows hold their real parts, then their imaginary parts."""
    (a, b), (c, d) = x.chunk(2, -1), y.chunk(2, -1)
    return torch.cat([a * c - b * d, a * d + b * c], -1)


class Baseline(LinkScorer):
    """A head and a relation make a query q, which one matrix product compares with many tails t.

    | `model`    | q                              | score / scale   |
    |------------|--------------------------------|-----------------|
    | `transe`   | h + r                          | 1 - norm(q - t) |
    | `rotate`   | h * r, complex with abs(r) = 1 | 1 - norm(q - t) |
    | `distmult` | h * r                          | <q, t>          |
    | `complex`  | h * r, complex                 | <q, t>          |

    So `scale` is the margin of the first two. Their norm is Euclidean, where RotatE's paper sums the moduli, which no
    matrix product gives. Of the pool, only the number of dimensions counts.
    """

    biases: Tensor
    """Laid out as a `LinkModel`'s, but never learned: 0, except to rank last an entity that training never saw."""

    def __init__(self, entities: int, relations: int, settings: LinkSettings) -> None:
        super().__init__()
        self.entities, self.relations, self.settings = entities, relations, settings
        width, seed = Pool.parse(settings.pool).dimensions, settings.seed
        # Coordinates are of the size 1 / sqrt(width). Angles are stored at that size too, so that one rate suits both.
        self._radians = math.sqrt(width)
        columns, deviation = width, settings.init_scale
        if settings.model == "rotate":
            columns, deviation = width // 2, math.pi / self._radians
        self.embeddings = table(entities, width, settings.init_scale, [seed, 0, 1])
        self.operators = table(2 * relations, columns, deviation, [seed, 0, 2])
        self.register_buffer("biases", torch.zeros(entities, 2))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], settings: LinkSettings) -> Baseline:
        """The model whose `arrays()` these are, on the CPU and ready to score."""
        return cls(len(arrays["embeddings"]), len(arrays["operators"]) // 2, settings)._load(arrays)

    def _vectors(self, operators: Tensor) -> Tensor:
        if self.settings.model != "rotate":
            return operators
        angles = self._radians * operators
        return torch.cat([angles.cos(), angles.sin()], -1)

    def _query(self, heads: Tensor, vectors: Tensor) -> Tensor:
        if self.settings.model in COMPLEX:
            return _complex_product(heads, vectors)
        return heads + vectors if self.settings.model == "transe" else heads * vectors

    def _compare(self, queries: Tensor, tails: Tensor) -> Tensor:
        """The scores [..., B, M] of queries [..., B, D] against tails [..., M, D]."""
        products = queries @ tails.mT
        if self.settings.model not in BY_DISTANCE:
            return products.mul_(self.settings.scale)
        squares = products.mul_(-2).add_(queries.norm(dim=-1).square()[..., None])
        squares = squares.add_(tails.norm(dim=-1).square()[..., None, :])
        return squares.clamp_min_(_LEAST_SQUARE).sqrt_().mul(-self.settings.scale).add_(self.settings.scale)

    def _compare_pairs(self, queries: Tensor, tails: Tensor) -> Tensor:
        """The score [B, J] of each query against its own tails [B, J, D]."""
        near, queries = self.settings.model in BY_DISTANCE, queries[:, None]
        return self.settings.scale * (1 - (queries - tails).norm(dim=2) if near else (queries * tails).sum(2))

    def _relation_scores(self, heads: Tensor, tails: Tensor, lookup: Lookup) -> Tensor:
        """A bilinear model's scores [B, 2 * relations] of every relation, for the loss of Chen et al. (2021)."""
        if self.settings.model in COMPLEX:
            real, imaginary = heads.chunk(2, -1)
            heads = torch.cat([real, -imaginary], -1)
        every = lookup(self.operators, torch.arange(len(self.operators), device=heads.device))
        return self._compare(self._query(heads, tails), every)

    def _cubes(self, rows: Tensor) -> Tensor:
        """The sum of the cubed moduli: the N3 penalty of Lacroix et al. (2018)."""
        squares = rows.square()
        if self.settings.model in COMPLEX:
            squares = torch.add(*squares.chunk(2, -1))
        return (squares * (squares + _LEAST_SQUARE).sqrt()).sum()

    def loss(
        self, triples: Tensor, negatives: Tensor, lookup: Lookup = read, noise: torch.Generator | None = None
    ) -> Tensor:
        """The loss of triples [B, 3 + H], each with H negatives of its own, in G groups that share some [G, M]."""
        settings, heads, relations, tails = self.settings, triples[:, 0], triples[:, 1], triples[:, 2:]
        # Three lookups, since the gradient of one that was split would be put together by a copy.
        rows = [lookup(self.embeddings, index) for index in (heads, tails.flatten(), negatives.flatten())]
        vectors = self._vectors(lookup(self.operators, relations))
        penalised = [rows[0], rows[1][:: tails.shape[1]], *([] if settings.model == "rotate" else [vectors])]
        if settings.dropout > 0:
            keep = 1 - settings.dropout
            draws = (torch.rand(each.shape, generator=noise, device=each.device) for each in rows)
            rows = [each * draw.lt_(keep).div_(keep) for each, draw in zip(rows, draws, strict=True)]
        queries, groups = self._query(rows[0], vectors), len(negatives)
        own = self._compare_pairs(queries, rows[1].unflatten(0, tails.shape))
        rivals = self._compare(queries.unflatten(0, (groups, -1)), rows[2].unflatten(0, (groups, -1)))
        loss = contrast(torch.cat([own, rivals.flatten(0, 1)], 1), triples, negatives, settings, 1.0)
        if settings.relation_loss > 0:
            scores = self._relation_scores(rows[0], rows[1][:: tails.shape[1]], lookup)
            loss = loss + settings.relation_loss * torch.nn.functional.cross_entropy(scores, relations)
        if settings.reg > 0:
            loss = loss + settings.reg / len(triples) * sum(map(self._cubes, penalised))
        return loss

    @torch.no_grad()
    def scores(self, entities: ArrayLike, relations: ArrayLike) -> Tensor:
        heads, asked = self._asked(entities, relations)
        queries = self._query(self.embeddings[heads], self._vectors(self.operators[asked]))
        return self._compare(queries, self.embeddings).add_(self.biases[:, 1].contiguous())

    def columns(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        arrays = self.arrays()
        entities = {"embedding": arrays["embeddings"], "answer_bias": arrays["biases"][:, 1]}
        return entities, {"vector": self.relation_vectors()}

    @torch.no_grad()
    def relation_vectors(self) -> np.ndarray:
        """The vector r [2 * relations, D] of each relation, and then of each reciprocal."""
        return self._vectors(self.operators.detach()).cpu().numpy().copy()
