"""Training pairs, indexed for a jury."""

from __future__ import annotations

import copy
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse
from torch import Tensor

from geoselect.kernels.cpu.ranks import item_places
from geoselect.rank.hops import powers, scaled
from geoselect.rank.interactions import Interactions
from geoselect.rank.model import RankModel
from geoselect.rank.neighbours import Neighbours
from geoselect.rank.newcomers import Histories
from geoselect.rank.settings import RankSettings
from geoselect.retrieval.interfaces import Dataset, Queries, spans
from geoselect.retrieval.stages import Arrays
from geoselect.retrieval.storing import flattened

ALIKE = RankSettings(model="neighbours", neighbours=100, damping=0.5)
_TRENDS = (0.02, 0.2)
"""Half-lives of an item's popularity, in shares of all pairs."""
_WINDOW = 8
"""An item follows another if a user took it at most this many items later."""


class RankDataset(Dataset):
    """`x`, `codes`, `activity`, `ages` and `latest` are of the users who ask. The rest is of training's items."""

    relations = 1

    def __init__(self, data: Interactions, evidence: frozenset[str], alike: Arrays | None = None) -> None:
        """`alike` are the stored weights of `neighbours`, which are otherwise solved for."""
        self.data = data
        self.catalogue = data.items
        self.evidence = evidence - {"time"} if data.times is None else evidence
        self._asked_for = evidence
        self._take_contents()
        self.codes = np.arange(data.users)
        """Each one's in training, or -1."""
        self.neighbours = Neighbours(data.users, data.items, ALIKE)
        if alike is None:
            self.neighbours.remember(data)
            self.neighbours.solve()
        else:
            self.neighbours.load_arrays(alike)
        self.x = data.matrix()
        self.activity = np.diff(self.x.indptr)
        users, items = data.train.T
        self.popularity = np.bincount(items, minlength=data.items)
        self.company = self._item_means(np.log1p(self.activity)[users])
        if data.times is not None and "time" in self.evidence:
            self._index_times(data.times)

    def _take_contents(self) -> None:
        contents = {"content": self.data.content, "user_content": self.data.user_content}
        used = {name for name, content in contents.items() if content is not None and "content" in self._asked_for}
        self.content = self.data.content if "content" in used else None
        self.evidence = self.evidence - {"content"} | used | ({"cold"} if used else set())

    def are_cold(self, queries: Queries) -> np.ndarray:
        return (self.activity[queries.subjects] == 0) & ("cold" in self.evidence)

    def hiding(self) -> tuple[Self, np.ndarray]:
        data, hidden = self.data, np.zeros(self.catalogue, bool) if self.content is None else self.content.hidden
        kept = ~hidden[data.train[:, 1]]
        if data.user_content is not None:
            kept &= ~data.user_content.hidden[data.train[:, 0]]
        kept |= ~kept.any()
        details = {name: values[kept] for name in ("weights", "times") if (values := getattr(data, name)) is not None}
        dataset = type(self)(replace(data, train=data.train[kept], **details), self._asked_for)
        dataset.cold = hidden & (dataset.popularity == 0) & (self.popularity > 0)
        return dataset, np.insert(data.train[~kept], 1, 0, 1)

    def _item_means(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.data.train[:, 1], values, self.catalogue) / self.popularity.clip(1)

    def _index_times(self, times: np.ndarray) -> None:
        """Only the times' order counts, so their unit does not matter. A moment is the share of the pairs up to it."""
        (users, items), size = self.data.train.T, self.catalogue
        moments = np.searchsorted(np.sort(times), times, "right") / len(times)
        order = np.lexsort((np.random.default_rng(0).permutation(len(users)), moments, users))
        self.ages = np.empty(len(users), np.int32)
        """For each entry of `x`, how many items its user took later."""
        self.ages[order] = self.x.indptr[users + 1] - 1 - np.arange(len(users))
        self.latest, self.earliest = np.zeros(self.data.users), np.ones(size)
        np.maximum.at(self.latest, users, moments)
        np.minimum.at(self.earliest, items, moments)
        self.middle = self._item_means(moments)
        self.trends = {life: np.bincount(items, 2 ** ((moments - 1) / life), size) / life for life in _TRENDS}
        self.calendar = np.sort(items + moments / 2)
        in_turn, follows = items[order], scipy.sparse.csr_array((size, size), dtype=np.float32)
        for step in range(1, _WINDOW + 1):
            same = users[step:] == users[:-step]
            parts = np.full(same.sum(), step**-0.5, np.float32), (in_turn[:-step][same], in_turn[step:][same])
            follows += scipy.sparse.csr_array(parts, follows.shape)
        self.follows = scaled(follows, powers(follows.sum(1), -0.5), powers(follows.sum(0), -0.5))

    @cached_property
    def by_item(self) -> scipy.sparse.csr_array:
        """[items, users], with ones for the training pairs."""
        return (self.x > 0).T.tocsr().astype(np.int32)

    def entries(self, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each pair of these users: its user's place among them, and its own place in `x`."""
        return spans(self.x.indptr[users], self.activity[users])

    def known(self, queries: Queries) -> tuple[np.ndarray, np.ndarray]:
        owners, places = self.entries(queries.subjects)
        return owners, self.x.indices[places]

    def scores(self, model: RankModel, queries: Queries) -> Tensor:
        return model.scores(queries.subjects)

    def ranks(self, rows: Tensor, queries: Queries, owners: np.ndarray, answers: np.ndarray) -> np.ndarray:
        return item_places(rows.numpy(), owners, answers)

    def arrays(self) -> dict[str, np.ndarray]:
        pairs = {name: getattr(self.data, name).astype(np.int32) for name in ("train", "valid")}
        pairs |= {name: values for name in ("weights", "times") if (values := getattr(self.data, name)) is not None}
        contents = {"content": self.data.content, "user_content": self.data.user_content}
        parts = {name: content.arrays() for name, content in contents.items() if content is not None}
        return flattened({"data": pairs, "alike": self.neighbours.arrays(), **parts})

    def asked_by(self, histories: Histories) -> RankDataset:
        """A copy whose users are the rows of `histories`. Their added pairs count as later than all of training."""
        twin, x, users = copy.copy(self), histories.x, histories.users
        twin.by_item, twin.codes = self.by_item, users
        if self.content is not None:
            twin.nearness = self.nearness
        twin.x, twin.activity = x, np.diff(x.indptr)
        if "time" in self.evidence:
            owners, times = np.arange(len(users)).repeat(twin.activity), histories.turns.copy()
            times[times < 0] = -1 - self.ages[self.entries(users[users >= 0])[1]]
            twin.ages, twin.latest = np.empty(len(owners), np.int32), np.ones(len(users))
            twin.ages[np.lexsort((times, owners))] = x.indptr[owners + 1] - 1 - np.arange(len(owners))
        return twin
