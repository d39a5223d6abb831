"""TransE, DistMult, ComplEx and RotatE, with reciprocal relations and shared negatives."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from geoselect.kernels.portable import chunked_cross_entropy
from geoselect.kernels.records import Place
from geoselect.likeness import Likeness, by_cosine, by_distance
from geoselect.link.bilinear import complex_product, cubes
from geoselect.link.contrast import contrast
from geoselect.link.scorer import Among, Embedded
from geoselect.link.settings import LinkSettings
from geoselect.pool import INNER, Pool
from geoselect.spaces import dropped, table
from geoselect.tables.whole import Lookup, read

BY_DISTANCE = frozenset({"transe", "rotate"})
COMPLEX = frozenset({"complex", "rotate"})
_LEAST_SQUARE = 1e-12
"""Keeps the gradient of a root finite."""
_NOTE = """\
| File | One row for each | Columns |
|---|---|---|
| `entities.parquet` | entity | `entity`, `embedding`, `answer_bias` (0 unless training never saw the entity) |
| `relations.parquet` | relation and direction | `relation`, `direction`, `vector` |

`direction` is the end that a query asks for: `tail` for (g, r, ?) and `head` for (?, r, g).
To score the answer a to a query with the given entity g, take the relation's row for that direction:

    q     = embedding_g {operation} vector
    score = {scale!r} * {comparison} + answer_bias_a

{product}"""
_COMPLEX_PRODUCT = (
    "`*` multiplies complex numbers one by one. A vector holds its real parts, then its imaginary parts.\n"
)


class Baseline(Embedded):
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
        self._shape(entities, relations, settings)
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
        return cls(0, len(arrays["operators"]) // 2, settings).load_arrays(arrays)

    def _vectors(self, operators: Tensor) -> Tensor:
        if self.settings.model != "rotate":
            return operators
        angles = self._radians * operators
        return torch.cat([angles.cos(), angles.sin()], -1)

    def _query(self, heads: Tensor, vectors: Tensor) -> Tensor:
        if self.settings.model in COMPLEX:
            return complex_product(heads, vectors)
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

    def _penalties(self, heads: Tensor, relations: Tensor, vectors: Tensor, tails: Tensor, lookup: Lookup) -> Tensor:
        """N3, and a bilinear model's loss of predicting the relation (Chen et al., 2021)."""
        settings, paired, loss = self.settings, self.settings.model in COMPLEX, heads.new_zeros(())
        if settings.relation_loss > 0:
            every = lookup(self.operators, torch.arange(len(self.operators), device=heads.device))
            scores = self._compare(complex_product(heads, tails, conjugate=True) if paired else heads * tails, every)
            loss = loss + settings.relation_loss * torch.nn.functional.cross_entropy(scores, relations)
        if settings.reg > 0:
            penalised = heads, tails, *(() if settings.model == "rotate" else (vectors,))
            loss = loss + settings.reg / len(heads) * sum(cubes(rows, paired=paired) for rows in penalised)
        return loss

    def loss(
        self, triples: Tensor, negatives: Tensor, lookup: Lookup = read, noise: torch.Generator | None = None
    ) -> Tensor:
        """The loss of triples [B, 3 + H], each with H negatives of its own, in G groups that share some [G, M]."""
        settings, heads, relations, tails = self.settings, triples[:, 0], triples[:, 1], triples[:, 2:]
        # Three lookups, since the gradient of one that was split would be put together by a copy.
        rows = [lookup(self.embeddings, index) for index in (heads, tails.flatten(), negatives.flatten())]
        vectors = self._vectors(lookup(self.operators, relations))
        penalties = self._penalties(rows[0], relations, vectors, rows[1][:: tails.shape[1]], lookup)
        rows = [dropped(each, settings.dropout, noise) for each in rows]
        queries, groups = self._query(rows[0], vectors), len(negatives)
        own = self._compare_pairs(queries, rows[1].unflatten(0, tails.shape))
        rivals = self._compare(queries.unflatten(0, (groups, -1)), rows[2].unflatten(0, (groups, -1)))
        return contrast(torch.cat([own, rivals.flatten(0, 1)], 1), triples, negatives, settings, 1.0) + penalties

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
        vectors = self._vectors(lookup(self.operators, triples[:, 1]))
        queries = self._query(dropped(heads, settings.dropout, noise), vectors)
        if settings.model in BY_DISTANCE:
            loss = chunked_cross_entropy(lambda some: self._compare(queries[some], rows) + offset, len(rows), contest)
        else:
            ones = rows.new_ones(len(triples), 1)
            place = Place(Pool(("C",), (rows.shape[1],)), torch.zeros_like(triples[:, :1]), 0 * ones)
            loss = self.kernels.cross_entropy(place, queries, rows, settings.scale / INNER * ones, offset, contest)
        return loss + self._penalties(heads, triples[:, 1], vectors, tails, lookup)

    def _scores(self, heads: Tensor, relations: Tensor, among: Among) -> Tensor:
        queries = self._query(self.embeddings[heads], self._vectors(self.operators[relations]))
        return self._compare(queries, self.embeddings[among]).add_(self.biases[among, 1].contiguous())

    def _pair_scores(self, heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor:
        queries = self._query(read(self.embeddings, heads), self._vectors(read(self.operators, relations)))
        return (
            self._compare_pairs(queries, read(self.embeddings, tails.flatten()).view(*tails.shape, -1))
            + self.biases[tails, 1]
        )

    @torch.no_grad()
    def index_points(self, entities: np.ndarray) -> Tensor:
        """The nearest t to q has the largest <q, t> - |t|^2 / 2."""
        rows = self.embeddings[entities]
        return torch.cat([rows, rows.square().sum(1, keepdim=True)], 1) if self.settings.model in BY_DISTANCE else rows

    @torch.no_grad()
    def index_queries(self, entities: np.ndarray, relations: np.ndarray) -> Tensor:
        queries = self._query(self.embeddings[entities], self._vectors(self.operators[relations]))
        return torch.nn.functional.pad(queries, (0, int(self.settings.model in BY_DISTANCE)), value=-0.5)

    def columns(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        arrays = self.arrays()
        entities = {"embedding": arrays["embeddings"], "answer_bias": arrays["biases"][:, 1]}
        return entities, {"vector": self.relation_vectors()}

    def export_note(self) -> str:
        name = self.settings.model
        return _NOTE.format(
            operation="+" if name == "transe" else "*",
            scale=self.settings.scale,
            comparison="(1 - norm(q - embedding_a))" if name in BY_DISTANCE else "dot(q, embedding_a)",
            product=_COMPLEX_PRODUCT if name in COMPLEX else "The operation applies coordinate by coordinate.\n",
        )

    def likeness(self) -> Likeness:
        if self.settings.model not in BY_DISTANCE:
            return by_cosine(self.embeddings)
        # A flat space's distance is twice the Euclidean one.
        return by_distance(self.embeddings / 2, Pool(("E",), (self.embeddings.shape[1],)), torch.zeros(1))

    @torch.no_grad()
    def relation_vectors(self) -> np.ndarray:
        """The vector r [2 * relations, D] of each relation, and then of each reciprocal."""
        return self._vectors(self.operators.detach()).cpu().numpy().copy()
