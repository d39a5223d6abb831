"""Models with a few weights for each item: its nearest neighbours, and EASE on them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from geoselect.rank.hops import powers, scaled
from geoselect.rank.model import Tables
from geoselect.rank.settings import RankSettings
from geoselect.rank.solved import Solved

LONGEST_HISTORY = 2048
"""A user's cost is the square of their items, so only this many, evenly spaced, count towards co-occurrence."""
_PRODUCTS_AT_ONCE = 1 << 24
_WIDEST_GRAM = 2560
_CELLS_AT_ONCE = 1 << 18
_LEAST_RIDGE = 1e-3
"""Below this, items with the same users make a system singular in float32."""
_NOTE = """\
`items.parquet` gives each `item` its `count` of training users. `interactions.parquet` holds the training pairs of
`user` and `item`, with their `strength`. `weights.parquet` gives an `item` its `weight` on a `neighbour`. A user's
score for a neighbour is the sum of `strength` times `weight` over their items.
"""


def _votes(x: scipy.sparse.csr_array, activity: float) -> scipy.sparse.csr_array:
    """Y, such that G = Y^T Y is the co-occurrence in which a user with n items weighs n^-activity."""
    y, lengths = scaled(x, powers(x.sum(1), -activity / 2), np.ones(x.shape[1], np.float32)).copy(), np.diff(x.indptr)
    for user in np.flatnonzero(lengths > LONGEST_HISTORY):
        values = y.data[y.indptr[user] : y.indptr[user + 1]]
        values[np.diff(np.arange(-1, len(values)) * LONGEST_HISTORY // len(values)) == 0] = 0
    y.eliminate_zeros()
    return y


def _nearest(y: scipy.sparse.csr_array, factors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each item i, the other items j with the largest G[i, j] factors[j], and those values: both [items, count].

    Where too few share a user with it, the rest are i itself, at 0.
    """
    items, by_item = y.shape[1], y.T.tocsr()
    found, values = np.arange(items, dtype=np.int32)[:, None].repeat(count, 1), np.zeros((items, count), np.float32)
    products = np.minimum(np.bincount(y.indices, np.diff(y.indptr).repeat(np.diff(y.indptr)), items), items)
    ends = np.flatnonzero(np.diff(products.cumsum() // _PRODUCTS_AT_ONCE)) + 1
    right = scaled(y, np.ones(y.shape[0], np.float32), factors)
    for start, stop in pairwise([0, *ends, items]):
        block = by_item[start:stop] @ right
        block.data[block.indices == np.arange(start, stop).repeat(np.diff(block.indptr))] = 0
        block.eliminate_zeros()
        for item, (first, last) in enumerate(pairwise(block.indptr.tolist()), start):
            row = block.data[first:last]
            best = np.argpartition(row, -count)[-count:] if len(row) > count else np.arange(len(row))
            found[item, : len(best)], values[item, : len(best)] = block.indices[first + best], row[best]
    return found, values


class SparseItemModel(Solved):
    """Scores X W, where W is sparse."""

    neighbours: Tensor
    weights: Tensor
    """Both [items, `neighbours`]: the entries of each item's row of W, or of its column."""

    def __init__(self, users: int, items: int, settings: RankSettings) -> None:
        super().__init__(users, items, settings)
        count = min(settings.neighbours, items)
        self.register_buffer("neighbours", torch.zeros(items, count, dtype=torch.int32))
        self.register_buffer("weights", torch.zeros(items, count))

    def _keep(self, neighbours: np.ndarray, weights: np.ndarray) -> None:
        self.neighbours[:], self.weights[:] = torch.from_numpy(neighbours), torch.from_numpy(weights)
        self._forget()

    def _by_row(self) -> scipy.sparse.csr_array:
        parts = self.weights.cpu().numpy().ravel(), self.neighbours.cpu().numpy().ravel()
        starts = np.arange(self.items + 1) * self.weights.shape[1]
        rows = scipy.sparse.csr_array((*parts, starts), (self.items, self.items), copy=True)
        rows.eliminate_zeros()
        return rows

    @cached_property
    def item_weights(self) -> scipy.sparse.csr_array:
        """W."""
        return self._by_row()

    def _scores(self, users: Tensor) -> Tensor:
        return torch.from_numpy((self.matrix[users.cpu().numpy()] @ self.item_weights).toarray()).to(users.device)

    def exported(self) -> tuple[Tables, str]:
        w = self.item_weights.tocoo()
        weights = {"item": w.row, "neighbour": w.col, "weight": w.data}
        return {"interactions": self._pair_columns(), "weights": weights}, _NOTE


class Neighbours(SparseItemModel):
    """W[i, j] = G[i, j] / (G[i, i]^(1 - b) G[j, j]^b) for each i's largest, where b is `damping`. 1/2 is the cosine."""

    def solve(self) -> float:
        y, damping = _votes(self.matrix, 1.0), self.settings.damping
        sizes = y.power(2).sum(0)
        neighbours, values = _nearest(y, powers(sizes, -damping), self.weights.shape[1])
        self._keep(neighbours, values * powers(sizes, damping - 1)[:, None])
        return 0.0


class SparseEase(SparseItemModel):
    """Column j of W is the ridge regression of item j on its nearest neighbours, as `Neighbours` picks them.

    Unlike in EASE, neighbour i's ridge is `reg` G[i, i], so that one value suits popular and rare items. W[i, j] is
    then multiplied by (G[i, i] / G[j, j])^`damping`.
    """

    @cached_property
    def item_weights(self) -> scipy.sparse.csr_array:
        return self._by_row().T.tocsr()

    def solve(self) -> float:
        y, settings = _votes(self.matrix, 0.5), self.settings
        sizes, by_item = y.power(2).sum(0), y.T.tocsr()
        neighbours, values = _nearest(y, powers(sizes, -settings.damping), self.weights.shape[1])
        unit = scaled(by_item, powers(sizes, -0.5), np.ones(self.users, np.float32))
        cosines = values * powers(sizes, settings.damping - 0.5)[neighbours] * powers(sizes, -0.5)[:, None]
        weights = np.zeros_like(cosines)
        for block, members in _blocks(neighbours, sizes):
            own = unit[members]
            gram = torch.from_numpy((own @ own.T).toarray()).fill_diagonal_(1 + max(settings.reg, _LEAST_RIDGE))
            places = np.searchsorted(members, neighbours[block])
            weights[block] = _regress(gram, torch.from_numpy(places), torch.from_numpy(cosines[block])).numpy()
        unexplained = sizes @ (1 - (weights * cosines).sum(1, dtype=np.float64))
        a = 0.5 - settings.damping
        self._keep(neighbours, weights * powers(sizes, -a)[neighbours] * powers(sizes, a)[:, None])
        return float(unexplained) / len(self.seen)


def _blocks(neighbours: np.ndarray, sizes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Items that have many neighbours in common, and those neighbours in order: few enough for a dense Gram matrix."""
    hubs = np.take_along_axis(neighbours, sizes[neighbours].argmax(1)[:, None], 1)[:, 0]
    waiting = [np.lexsort((hubs, hubs[hubs], hubs[hubs[hubs]]))]
    while waiting:
        block = waiting.pop()
        members = np.sort(neighbours[block], axis=None)
        members = members[np.diff(members, prepend=-1) > 0]
        if len(members) <= _WIDEST_GRAM:
            yield block, members
        else:
            waiting += np.array_split(block, 2)


def _regress(gram: Tensor, places: Tensor, targets: Tensor) -> Tensor:
    """For each row, solve gram[places, places] w = targets. A target of 0 marks a place that is only padding."""
    out, step = torch.empty_like(targets), max(1, _CELLS_AT_ONCE // places.shape[1] ** 2)
    for start in range(0, len(places), step):
        at, wanted = places[start : start + step], targets[start : start + step]
        systems = gram.take(at[:, :, None] * len(gram) + at[:, None])
        if not (real := wanted > 0).all():
            systems.mul_(real[:, :, None] & real[:, None]).diagonal(dim1=1, dim2=2).add_(~real)
        out[start : start + step] = torch.cholesky_solve(wanted[..., None], torch.linalg.cholesky(systems))[..., 0]
    return out
