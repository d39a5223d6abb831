"""The features of time that the juries of release 0.1.0 were fitted on. No new jury takes them."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from geoselect.retrieval.interfaces import Columns, FeatureGroup, Queries
from geoselect.retrieval.rank.dataset import RankDataset


class SharesOfTheLog(FeatureGroup[RankDataset]):
    """A moment is the share of all training pairs up to it."""

    evidence = ("release 0.1.0",)

    def columns(self, queries: Queries, candidates: np.ndarray) -> Columns:
        calendar, items = self.dataset.calendar, candidates.clip(0)
        day, total = calendar.day(self.dataset.moments[queries.subjects, None]), len(calendar.times)
        now = np.where(self.dataset.activity[queries.subjects, None] > 0, day / total, 0)
        first, mean, trends, sorted_keys = self._by_item
        start, end = (np.searchsorted(sorted_keys, items + at / 2, "right") for at in ((now - 0.05).clip(0), now))
        columns = {"now": now, "age": now - first[items], "mean_age": now - mean[items]}
        columns |= {f"trend_{life}": np.log1p(trend[items]) for life, trend in trends.items()}
        return columns | {"recent_users": np.log1p(end - start)}

    @cached_property
    def _by_item(self) -> tuple[np.ndarray, np.ndarray, dict[float, np.ndarray], np.ndarray]:
        calendar, size = self.dataset.calendar, self.dataset.catalogue
        items, moments, first = calendar.items, calendar.day(calendar.times) / len(calendar.times), np.ones(size)
        np.minimum.at(first, items, moments)
        trends = {life: np.bincount(items, 2 ** ((moments - 1) / life), size) / life for life in (0.02, 0.2)}
        mean = np.bincount(items, moments, size) / self.dataset.popularity.clip(1)
        return first, mean, trends, np.sort(items + moments / 2)
