"""What time proposes and says. Nothing here reads an event that comes after the query's moment.

A stretch of time is measured against the age of the log at that moment, so the unit of time does not matter.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse

from geoselect.retrieval.interfaces import Columns, FeatureGroup, Queries, Retriever
from geoselect.retrieval.rank.dataset import RankDataset

_WINDOWS = (0.005, 0.02, 0.08, 0.3)
"""The latest so many of the events up to a moment."""
_TRENDING, _MOST_COUNTED = 0.05, 50_000
_INSTANT = 1e-7
_HALF_LIVES = (2, 8, 32)
"""In events of the user."""
_MOST_EVENTS = 512


def _log_share(dataset: RankDataset, queries: Queries, stretches: np.ndarray) -> np.ndarray:
    """Of stretches of time [B, any]."""
    age = dataset.moments[queries.subjects, None] - dataset.calendar.times[0]
    return np.log(stretches.clip(0) / np.where(age > 0, age, 1) + _INSTANT)


class Pace(FeatureGroup[RankDataset]):
    """How long ago the user's last event was, and how long before that the others were.

    So only `last` differs between a query right after an event, as `split=last` teaches, and one of today.
    """

    evidence = ("time",)

    def columns(self, queries: Queries, candidates: np.ndarray) -> Columns:
        events, users = self.dataset.events, queries.subjects
        owners, places = events.places(users, 3)
        times = np.full((len(users), 3), np.nan)
        times[owners, events.ages[places]] = events.times[places]
        first = np.where(events.lengths[users] > 0, events.times.take(events.starts[users], mode="clip"), np.nan)
        gaps = times[:, :1] - np.column_stack([times[:, 1:], first])
        ago = _log_share(self.dataset, queries, np.column_stack([self.dataset.moments[users] - times[:, 0], gaps]))
        owners, places = events.places(users, _MOST_EVENTS)
        together = np.bincount(owners, events.times[places] == times[owners, 0], len(users))
        columns = dict(zip(("last", "second", "third", "first"), ago.T[..., None], strict=True))
        columns["together"] = np.log1p(together)[:, None]
        # A newcomer's events may be one session of a longer past.
        is_visiting = self.dataset.codes[users, None] < 0
        return {name: np.where(is_visiting, np.nan, column) for name, column in columns.items()}


class Trends(Retriever[RankDataset], FeatureGroup[RankDataset]):
    """What everyone has taken lately, and how old an item is."""

    evidence = ("trends",)

    def _days(self, queries: Queries) -> np.ndarray:
        return self.dataset.calendar.day(self.dataset.moments[queries.subjects]).clip(1)

    def top(self, queries: Queries, k: int) -> np.ndarray:
        """A third of the shortlist where all ask at one moment, since their own events may be long past."""
        dataset, calendar = self.dataset, self.dataset.calendar
        days, owners = np.unique(self._days(queries), return_inverse=True)
        starts = np.maximum(calendar.earlier(days, _TRENDING), days - _MOST_COUNTED)
        count = k // (3 if dataset.data.asked_at_the_end else 12)
        lists = np.full((len(days), 3 * count), -1)
        for row, start, day in zip(lists, starts, days, strict=True):
            items, counts = np.unique(calendar.items[start:day], return_counts=True)
            row[: len(items)] = items[np.argsort(-counts, kind="stable")[: len(row)]]
        admitted = dataset.admits(queries, lists[owners])
        return np.where(admitted & (admitted.cumsum(1) <= count), lists[owners], -1)

    def _counts(self, queries: Queries, candidates: np.ndarray, share: float) -> np.ndarray:
        calendar, items, days = self.dataset.calendar, candidates.clip(0), self._days(queries)[:, None]
        so_far = queries.once((Trends, items.tobytes()), lambda: calendar.counts(items, days))
        return so_far if share == 1 else so_far - calendar.counts(items, calendar.earlier(days, share))

    def score(self, queries: Queries, candidates: np.ndarray) -> np.ndarray:
        return np.log1p(self._counts(queries, candidates, _TRENDING))

    def columns(self, queries: Queries, candidates: np.ndarray) -> Columns:
        calendar, items, days = self.dataset.calendar, candidates.clip(0), self._days(queries)[:, None]
        so_far = self._counts(queries, candidates, 1)
        columns = {f"in_{share}": np.log1p(self._counts(queries, candidates, share)) for share in (*_WINDOWS, 1)}
        for name, turn in (("age", 0), ("middle_age", so_far // 2), ("idle", so_far - 1)):
            since = self.dataset.moments[queries.subjects, None] - calendar.times[calendar.day_of(items, turn)]
            columns[name] = np.where(so_far > 0, _log_share(self.dataset, queries, since), np.nan)
        return columns | {"day": np.log(days)}


class Repeats(Retriever[RankDataset], FeatureGroup[RankDataset]):
    """The user's own items, where users come back to them."""

    evidence = ("repeats",)

    def _faded(self, queries: Queries, life: float) -> scipy.sparse.csr_array:
        events = self.dataset.events
        owners, places = events.places(queries.subjects, _MOST_EVENTS)
        parts = 2 ** (-events.ages[places] / life), (owners, events.items[places])
        return scipy.sparse.csr_array(parts, (len(queries), self.dataset.catalogue))

    def _at(self, table: scipy.sparse.csr_array, candidates: np.ndarray) -> np.ndarray:
        rows = np.arange(len(candidates)).repeat(candidates.shape[1])
        return table[rows, candidates.clip(0).ravel()].reshape(candidates.shape)

    def top(self, queries: Queries, k: int) -> np.ndarray:
        own, found = self._faded(queries, _HALF_LIVES[-1]).tocoo(), np.full((len(queries), k // 2), -1)
        turns = np.arange(own.nnz) - np.searchsorted(own.row, own.row)
        kept = turns < k // 2
        found[own.row[kept], turns[kept]] = own.col[np.lexsort((-own.data, own.row))][kept]
        return found

    def score(self, queries: Queries, candidates: np.ndarray) -> np.ndarray:
        return np.log1p(self._at(self._faded(queries, np.inf), candidates))

    def columns(self, queries: Queries, candidates: np.ndarray) -> Columns:
        dataset, events = self.dataset, self.dataset.events
        columns = {f"faded_{life}": self._at(self._faded(queries, life), candidates) ** 0.5 for life in _HALF_LIVES}
        counts = self._at(self._faded(queries, np.inf), candidates)
        owners, places = events.places(queries.subjects, _MOST_EVENTS)
        keys = owners * dataset.catalogue + events.items[places]
        order, asked = (
            np.argsort(keys, kind="stable"),
            np.arange(len(queries))[:, None] * dataset.catalogue + candidates,
        )
        first, last = (
            np.append(places[order], 0)[np.searchsorted(keys[order], asked, side) - (side == "right")]
            for side in ("left", "right")
        )
        times, ages = (events.times, events.ages) if len(events.items) else np.zeros((2, 1))
        since = _log_share(dataset, queries, dataset.moments[queries.subjects, None] - times[last])
        usual = _log_share(dataset, queries, (times[last] - times[first]) / (counts - 1).clip(1))
        once = {"since": since, "steps": np.log1p(ages[last])}
        columns |= {name: np.where(counts > 0, values, np.nan) for name, values in once.items()}
        columns |= {"taken": counts > 0, "due": np.where(counts > 1, since - usual, np.nan)}
        return columns | {
            "habit": (dataset.activity[queries.subjects] / events.lengths[queries.subjects].clip(1))[:, None]
        }

    def reasons(self, queries: Queries, answers: np.ndarray, wording: Callable[[int], str]) -> Sequence[str]:
        counts = self._at(self._faded(queries, np.inf), answers[:, None])[:, 0].astype(int)
        return [f"Taken {'once' if count == 1 else f'{count:,} times'} before" if count else "" for count in counts]
