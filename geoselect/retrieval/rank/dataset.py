"""Training pairs, indexed for a jury."""

from __future__ import annotations

import copy
from dataclasses import fields, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse
from torch import Tensor

from geoselect.kernels.cpu.ranks import item_places
from geoselect.rank.events import Events
from geoselect.rank.hops import powers, scaled
from geoselect.rank.interactions import Interactions
from geoselect.rank.model import RankModel
from geoselect.rank.neighbours import Neighbours
from geoselect.rank.newcomers import Histories
from geoselect.rank.settings import RankSettings
from geoselect.ranking import spans
from geoselect.retrieval.interfaces import Dataset, Queries
from geoselect.retrieval.rank.calendar import Calendar
from geoselect.retrieval.stages import Arrays
from geoselect.retrieval.storing import flattened

ALIKE = RankSettings(model="neighbours", neighbours=100, damping=0.5)
FLAGS = "repeats", "asked_at_the_end"
_WINDOW = 8
"""An item follows another if a user took it at most this many items later."""


class RankDataset(Dataset):
    """`x`, `codes`, `activity`, `events`, `ages` and `moments` are of the users who ask. The rest is of training."""

    relations = 1

    def __init__(self, data: Interactions, evidence: frozenset[str], alike: Arrays | None = None) -> None:
        """`alike` are the stored weights of `neighbours`, which are otherwise solved for."""
        self.data = data
        self.catalogue = data.items
        self.evidence = evidence - {"time"} if data.events is None else evidence
        if "time" in self.evidence:
            self.evidence |= {"trends"} if "counts" in evidence else set()
        self.evidence |= {"repeats"} if data.repeats and data.events is not None else set()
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
        if data.events is not None:
            self.calendar = Calendar(data.events, data.items)
            self._followed: list[scipy.sparse.csr_array] = []
            """Made for the first reason, and shared with the copies."""
            self._take_events(data.events, at_the_end=data.asked_at_the_end)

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
        if data.events is not None:
            places = np.searchsorted(data.train @ [data.items, 1], data.events.pairs @ [data.items, 1])
            details["events"] = data.events.where(kept[places])
        dataset = type(self)(replace(data, train=data.train[kept], **details), self._asked_for)
        dataset.cold = hidden & (dataset.popularity == 0) & (self.popularity > 0)
        return dataset, np.insert(data.train[~kept], 1, 0, 1)

    def _item_means(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.data.train[:, 1], values, self.catalogue) / self.popularity.clip(1)

    def _take_events(self, events: Events, *, at_the_end: bool) -> None:
        """Users ask `at_the_end` of the calendar, or else right after their last event, if they have one."""
        self.events = events
        self.moments = np.where((events.lengths > 0) & (not at_the_end), events.latest, self.calendar.end)
        keys = np.arange(len(self.activity)).repeat(self.activity) * self.catalogue + self.x.indices
        self.ages = np.full(len(keys), len(events.items))
        """For each entry of `x`, how many events its user has had since."""
        np.minimum.at(self.ages, np.searchsorted(keys, events.pairs @ [self.catalogue, 1]), events.ages)

    def _transitions(self, power: float) -> scipy.sparse.csr_array:
        """[items, items]: how often the second came soon after the first. n steps later counts n^-`power`."""
        events, counts = self.data.events, scipy.sparse.csr_array((self.catalogue,) * 2, dtype=np.float32)
        assert events is not None
        for steps in range(1, _WINDOW + 1):
            earlier, later = (events.items[places] for places in events.steps_apart(steps))
            counts += scipy.sparse.csr_array((np.full(len(later), steps**-power, "f4"), (earlier, later)), counts.shape)
        return counts

    def times_followed(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        if not self._followed:
            self._followed.append(self._transitions(0.0))
        return self._followed[0][earlier, later].astype(np.int64) if len(later) else later

    @cached_property
    def follows(self) -> scipy.sparse.csr_array:
        counts = self._transitions(0.5)
        return scaled(counts, powers(counts.sum(1), -0.5), powers(counts.sum(0), -0.5))

    @cached_property
    def precedes(self) -> scipy.sparse.csr_array:
        return self.follows.T.tocsr()

    @cached_property
    def by_item(self) -> scipy.sparse.csr_array:
        """[items, users], with ones for the training pairs."""
        return (self.x > 0).T.tocsr().astype(np.int32)

    def entries(self, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each pair of these users: its user's place among them, and its own place in `x`."""
        return spans(self.x.indptr[users], self.activity[users])

    def known(self, queries: Queries) -> tuple[np.ndarray, np.ndarray]:
        return self.taken(queries[: 0 if self.data.repeats else None])

    def taken(self, queries: Queries) -> tuple[np.ndarray, np.ndarray]:
        """Every (place of a query, item of its user)."""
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
        pairs |= {name: np.ones(1, bool) for name in FLAGS if getattr(self.data, name)}
        if self.data.events is not None:
            parts["events"] = {field.name: getattr(self.data.events, field.name) for field in fields(Events)}
        return flattened({"data": pairs, "alike": self.neighbours.arrays(), **parts})

    def asked_by(self, histories: Histories, *, is_everyone: bool = False) -> RankDataset:
        """A copy whose users are the rows of `histories`, and ask now. If they are everyone, the log has gone on."""
        twin, x, users = copy.copy(self), histories.x, histories.users
        twin.by_item, twin.codes = self.by_item, users
        if self.content is not None:
            twin.nearness = self.nearness
        twin.x, twin.activity = x, np.diff(x.indptr)
        if histories.events is not None:
            twin.follows, twin.precedes = self.follows, self.precedes
            if is_everyone:
                twin.calendar = Calendar(histories.events, self.catalogue)
            twin._take_events(histories.events, at_the_end=self.data.asked_at_the_end or not is_everyone)
        return twin
