"""Alternating least squares, by conjugate gradients (Takács, Pilászy and Tikk, 2011)."""

from __future__ import annotations

from collections.abc import Callable

import scipy.sparse
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from geoselect.likeness import Likeness, by_cosine
from geoselect.pool import Pool
from geoselect.rank.model import Tables
from geoselect.rank.settings import RankSettings
from geoselect.rank.solved import Solved
from geoselect.spaces import table

_STEPS = 3
_NUMBERS_AT_ONCE = 1 << 18
_NOTE = """\
`users.parquet` gives each `user` an `embedding`. `items.parquet` gives each `item` its `count` of training users, and
an `embedding`. A score is the dot product of the two embeddings.
"""


class Als(Solved):
    """Hu, Koren and Volinsky's ALS (2008): scores U V', which is fitted to X by least squares with a ridge `reg`.

    A pair weighs `confidence` times its strength, and every other cell 1. An epoch improves U, and then V.
    """

    user_factors: Tensor
    item_factors: Tensor

    def __init__(self, users: int, items: int, settings: RankSettings) -> None:
        super().__init__(users, items, settings)
        width = Pool.parse(settings.pool).dimensions
        self.register_buffer("user_factors", torch.zeros(users, width))
        self.register_buffer("item_factors", table(items, width, settings.init_scale, [settings.seed, 0, 1]).data)

    def solve(self) -> float:
        x, given = self.matrix, (self.settings.confidence, self.settings.reg)
        # An item that training lacks would only add noise to the first users.
        self.item_factors[self.counts == 0] = 0
        improve(self.user_factors, self.item_factors, x, *given)
        loss = improve(self.item_factors, self.user_factors, x.T.tocsr(), *given)
        return (loss + self.settings.reg * float(self.user_factors.square().sum())) / len(self.seen)

    def _scores(self, users: Tensor) -> Tensor:
        return self.user_factors[users] @ self.item_factors.T

    def for_histories(self) -> Callable[[scipy.sparse.csr_array], Als]:
        """The users' half of an epoch, solved exactly."""
        gram = self.item_factors.double().T @ self.item_factors.double()
        gram.diagonal().add_(self.settings.reg)

        def solved(x: scipy.sparse.csr_array) -> Als:
            rows = torch.empty(x.shape[0], len(gram))
            for user in range(len(rows)):
                span = slice(*x.indptr[user : user + 2])
                liked = self.item_factors[torch.tensor(x.indices[span])].double()
                sure = self.settings.confidence * torch.tensor(x.data[span]).double()
                rows[user] = torch.linalg.solve(gram + liked.T * (sure - 1) @ liked, sure @ liked)
            return self._with_users(x, user_factors=rows)

        return solved

    def likeness(self) -> Likeness:
        return by_cosine(self.item_factors)

    def exported(self) -> tuple[Tables, str]:
        return {f"{side}s": {"embedding": self.arrays()[f"{side}_factors"]} for side in ("user", "item")}, _NOTE

    def _inherited(self) -> list[str]:
        return ["user_factors", "item_factors"]


def improve(rows: Tensor, others: Tensor, x: scipy.sparse.csr_array, confidence: float, reg: float) -> float:
    """Lower sum(w * ((x > 0) - rows @ others.T)^2) + reg * |rows|^2 in place, and return it.

    The weight w is `confidence` times x where x has a pair, and 1 elsewhere.
    """
    starts, columns = (torch.tensor(a, dtype=torch.int64, device=rows.device) for a in (x.indptr, x.indices))
    owners, piece = torch.repeat_interleave(starts.diff()), max(1, _NUMBERS_AT_ONCE // rows.shape[1])
    sure = confidence * torch.tensor(x.data, device=rows.device)
    gram = others.T @ others
    gram.diagonal().add_(reg)

    def summed(weights: Tensor) -> Tensor:
        return embedding_bag(columns, others, starts[:-1], mode="sum", per_sample_weights=weights)

    def times_hessian(v: Tensor) -> Tensor:
        pieces = zip(owners.split(piece), columns.split(piece), strict=True)
        dots = torch.cat([v.index_select(0, i).mul_(others.index_select(0, j)).sum(1) for i, j in pieces])
        return v @ gram + summed(dots.mul_(sure - 1))

    target = summed(sure)
    direction = residual = target - times_hessian(rows)
    size = residual.square().sum(1, keepdim=True)
    for _ in range(_STEPS):
        turned = times_hessian(direction)
        length = _ratio(size, (direction * turned).sum(1, keepdim=True))
        rows += length * direction
        residual = residual - length * turned
        before, size = size, residual.square().sum(1, keepdim=True)
        direction = residual + _ratio(size, before) * direction
    return float(sure.sum(dtype=torch.float64) - (rows * (target + residual)).sum(dtype=torch.float64))


def _ratio(above: Tensor, below: Tensor) -> Tensor:
    """0 for a row that is already solved."""
    return torch.where(below > 1e-20, above / below, 0)
