"""The whole log in the order of time, to be read as of a moment."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from geoselect.rank.events import Events


class Calendar:
    """A day of the calendar is a number of events: those that have happened by then. Equal times pass together."""

    def __init__(self, events: Events, items: int) -> None:
        self._events, self._catalogue = events, items
        self.end = events.end

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self._events.times, kind="stable")

    @cached_property
    def times(self) -> np.ndarray:
        return self._events.times[self._order]

    @cached_property
    def items(self) -> np.ndarray:
        return self._events.items[self._order]

    @cached_property
    def _by_item(self) -> tuple[np.ndarray, np.ndarray]:
        """Sorted keys of an item and a day, and where each item's begin."""
        keys = np.sort(self.items.astype(np.int64) << 32 | np.arange(len(self.items)))
        return keys, np.searchsorted(keys, np.arange(self._catalogue) << 32)

    def day(self, moments: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.times, moments, "right")

    def earlier(self, days: np.ndarray, share: float) -> np.ndarray:
        """The days since which at least this share of their events has happened."""
        return np.searchsorted(self.times, self.times[(days * (1 - share)).astype(np.int64).clip(0, days - 1)])

    def counts(self, items: np.ndarray, days: np.ndarray) -> np.ndarray:
        """How often each item had been taken by its day."""
        keys, starts = self._by_item
        return np.searchsorted(keys, items << 32 | days) - starts[items]

    def day_of(self, items: np.ndarray, turns: np.ndarray | int) -> np.ndarray:
        """How many events came before each item's first, its second, and so on."""
        keys, starts = self._by_item
        return keys.take(starts[items] + turns, mode="clip") & 0xFFFFFFFF
