"""Each user's events in the order in which they happened."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from geoselect.ranking import spans


@dataclass(frozen=True, eq=False)
class Events:
    """User u took items[starts[u] : starts[u + 1]], the oldest first. An item may come again."""

    starts: np.ndarray
    items: np.ndarray
    times: np.ndarray

    @classmethod
    def of(cls, pairs: np.ndarray, times: np.ndarray, users: int) -> Events:
        """Rows with equal times keep their order."""
        order = np.lexsort((times, pairs[:, 0]))
        starts = np.append(0, np.bincount(pairs[:, 0], minlength=users).cumsum())
        return cls(starts, pairs[order, 1].astype(np.int32), times[order].astype(np.float64))

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    @cached_property
    def users(self) -> np.ndarray:
        """Of each event."""
        return np.arange(len(self.lengths)).repeat(self.lengths)

    @property
    def pairs(self) -> np.ndarray:
        return np.stack([self.users, self.items], 1)

    @cached_property
    def ages(self) -> np.ndarray:
        """For each event, how many of its user's came later."""
        return self.starts[self.users + 1] - 1 - np.arange(len(self.items))

    @cached_property
    def gaps(self) -> np.ndarray:
        """For each event, the time since its user's one before, or NaN."""
        gaps = np.diff(self.times, prepend=0)
        gaps[self.starts[:-1][self.lengths > 0]] = np.nan
        return gaps

    @cached_property
    def latest(self) -> np.ndarray:
        """The time of each user's last event, or minus infinity."""
        return np.where(self.lengths > 0, np.append(self.times, 0)[self.starts[1:] - 1], -np.inf)

    @cached_property
    def end(self) -> float:
        return float(self.times.max())

    def usual_gap(self) -> float:
        """A unit of time that belongs to the data: the median of the gaps that are not 0."""
        return float(np.median(gaps)) if len(gaps := self.gaps[self.gaps > 0]) else 1.0

    def places(self, users: np.ndarray, most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """For the `most` latest events of each of these users: the user's place, and the event's. User -1 has none."""
        lengths = np.where(users < 0, 0, self.lengths[users]).clip(0, most)
        return spans(self.starts[users + 1] - lengths, lengths)

    def steps_apart(self, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """The places of the events that have another so many steps later, and those of the others."""
        earlier = np.flatnonzero(self.ages >= steps)
        return earlier, earlier + steps

    def where(self, kept: np.ndarray) -> Events:
        return Events(np.append(0, kept.cumsum())[self.starts], self.items[kept], self.times[kept])

    def continued(self, users: np.ndarray, pairs: np.ndarray, times: np.ndarray) -> Events:
        """The events of some `users`, followed by `pairs` of a user's place and an item, whatever their times say."""
        owners, places = self.places(users)
        latest = np.where(users < 0, -np.inf, self.latest[users])[pairs[:, 0]]
        both = np.concatenate([np.stack([owners, self.items[places]], 1), pairs])
        return Events.of(both, np.append(self.times[places], np.maximum(times, latest)), len(users))

    def without_repeats(self) -> Events:
        kept = np.zeros(len(self.items), bool)
        kept[np.unique(self.users << 32 | self.items, return_index=True)[1]] = True
        return self if kept.all() else self.where(kept)


class ReadsOrder(ABC):
    """A model to which a user is their events, so that a new one changes the next answer with no training."""

    @abstractmethod
    def for_events(self, events: Events) -> Self:
        """A model for scoring whose users have these events."""
