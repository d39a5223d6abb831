"""What the training pairs say of a user's candidates, as numbers that a judge can weigh."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import scipy.sparse

from geoselect.rank.hops import powers, scaled
from geoselect.rank.interactions import Interactions
from geoselect.rank.neighbours import Neighbours
from geoselect.rank.settings import RankSettings

ALIKE = RankSettings(model="neighbours", neighbours=100, damping=0.5)
_HALF_LIVES = (1, 4, 16)
"""In items: a user's nth latest counts 2^(-n / half-life)."""
_TRENDS = (0.02, 0.2)
"""Half-lives of an item's popularity, in shares of all pairs."""
_WINDOW = 8
"""An item follows another if a user took it at most this many items later."""
_FLOOR = 1e-3


def alike(data: Interactions) -> Neighbours:
    model = Neighbours(data.users, data.items, ALIKE)
    model.remember(data)
    model.solve()
    return model


class Witness:
    """`kinds` are those of `counts`, `neighbours` and `time` that it speaks of. It has no `time` without times."""

    def __init__(self, data: Interactions, neighbours: Neighbours, kinds: frozenset[str]) -> None:
        self.neighbours, self.x = neighbours, data._matrix()
        self.kinds = kinds - {"time"} if data.times is None else kinds
        users, items = data.train.T
        self.activity, self.popularity = np.diff(self.x.indptr), np.bincount(items, minlength=data.items)
        fame, count = np.log1p(self.popularity)[items], self.activity.clip(1)
        self._taste = np.bincount(users, fame, data.users) / count
        self._company = np.bincount(items, np.log1p(self.activity)[users], data.items) / self.popularity.clip(1)
        if data.times is not None and "time" in self.kinds:
            self._hear_times(data, data.times)

    @cached_property
    def by_item(self) -> scipy.sparse.csr_array:
        """[items, users], with ones for the training pairs."""
        return (self.x > 0).T.tocsr().astype(np.int32)

    def _hear_times(self, data: Interactions, times: np.ndarray) -> None:
        """Only the times' order counts, so their unit does not matter."""
        users, items = data.train.T
        moments = np.searchsorted(np.sort(times), times, "right") / len(times)
        order = np.lexsort((np.random.default_rng(0).permutation(len(users)), moments, users))
        self.ages = np.empty(len(users), np.int32)
        """For each training pair, how many items its user took later."""
        self.ages[order] = self.x.indptr[users + 1] - 1 - np.arange(len(users))
        self._latest, self._earliest = np.zeros(data.users), np.ones(data.items)
        np.maximum.at(self._latest, users, moments)
        np.minimum.at(self._earliest, items, moments)
        self._middle = np.bincount(items, moments, data.items) / self.popularity.clip(1)
        self._trends = [np.bincount(items, 2 ** ((moments - 1) / life), data.items) / life for life in _TRENDS]
        self._calendar = np.sort(items + moments / 2)
        in_turn, follows = items[order], scipy.sparse.csr_array((data.items, data.items), dtype=np.float32)
        for step in range(1, _WINDOW + 1):
            same = users[step:] == users[:-step]
            parts = np.full(same.sum(), step**-0.5, np.float32), (in_turn[:-step][same], in_turn[step:][same])
            follows += scipy.sparse.csr_array(parts, follows.shape)
        self.follows = scaled(follows, powers(follows.sum(1), -0.5), powers(follows.sum(0), -0.5))

    def features(self, users: np.ndarray, candidates: np.ndarray) -> list[np.ndarray]:
        """Columns that broadcast to the candidates [B, S], which may hold -1."""
        listed, columns = candidates.clip(0), [np.log1p(self.activity[users, None])]
        if "counts" in self.kinds:
            fame, taste = np.log1p(self.popularity[listed]), self._taste[users, None]
            columns += [fame, 1 / (1 + self.popularity[listed]), taste, fame - taste, self._company[listed]]
        if not self.kinds & {"neighbours", "time"}:
            return columns
        places = _runs(self.x.indptr[users], self.activity[users])
        owners, own = np.arange(len(users)).repeat(self.activity[users]), self.x.indices[places]
        slots = np.full((len(users), self.x.shape[1] + 1), -1, np.int32)
        np.put_along_axis(slots, candidates, np.arange(candidates.size).reshape(candidates.shape), 1)

        def links(matrix: scipy.sparse.csr_array, some: np.ndarray | slice) -> tuple[np.ndarray, ...]:
            """The entries that lead from `some` of the users' pairs to their candidates: pair, slot and value."""
            rows = matrix[own[some]]
            pair = np.arange(len(own))[some].repeat(np.diff(rows.indptr))
            slot = slots[owners[pair], rows.indices]
            return pair[slot >= 0], slot[slot >= 0], rows.data[slot >= 0]

        def summed(slot: np.ndarray, values: np.ndarray) -> np.ndarray:
            return np.log(np.bincount(slot, values, candidates.size) + _FLOOR).reshape(candidates.shape)

        near = links(self.neighbours.item_weights, slice(None))
        if "neighbours" in self.kinds:
            (_, slot, values), nearest = near, np.zeros(candidates.size, np.float32)
            np.maximum.at(nearest, slot, values)
            columns += [summed(slot, values), summed(slot, values**2), nearest.reshape(candidates.shape)]
            columns.append(np.log1p(np.bincount(slot, minlength=candidates.size)).reshape(candidates.shape))
        if "time" in self.kinds:
            ages, now = self.ages[places], self._latest[users, None]
            for pair, slot, values in (near, links(self.follows, ages < 2 * _HALF_LIVES[-1])):
                columns += [summed(slot, values * 2 ** (-ages[pair] / life)) for life in _HALF_LIVES]
            columns += [now, now - self._earliest[listed], now - self._middle[listed]]
            columns += [np.log1p(trend[listed]) for trend in self._trends]
            if "counts" in self.kinds:
                columns.append(np.log1p(self._around(listed, now)))
        return columns

    def _around(self, items: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """How many users took each item shortly before each moment. What came after is not there when serving."""
        start, end = (
            np.searchsorted(self._calendar, items + at / 2, "right") for at in ((moments - 0.05).clip(0), moments)
        )
        return end - start


def _runs(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return np.arange(lengths.sum()) + (starts - lengths.cumsum() + lengths).repeat(lengths)
