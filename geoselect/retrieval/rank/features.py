"""What the training pairs say of a user's candidates."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from geoselect.retrieval.interfaces import Columns, FeatureGroup, Queries
from geoselect.retrieval.rank.dataset import RankDataset

_HALF_LIVES = (0.2, 1, 4, 16)
"""In items: a user's nth latest counts 2^(-n / half-life)."""
_FLOOR = 1e-3
_MOST_NAMED, _RECENT = 3, 4
"""A reason names this many of the user's items, and calls so many of the latest recent."""


class _Links(NamedTuple):
    """The entries of an item-to-item table that lead from users' own items to their candidates."""

    pairs: np.ndarray
    """The place in `x` of the pair that each starts from."""
    slots: np.ndarray
    """Its candidate's place in the flattened shortlists."""
    values: np.ndarray
    shape: tuple[int, ...]

    def total(self, values: np.ndarray | None) -> np.ndarray:
        return np.bincount(self.slots, values, np.prod(self.shape)).reshape(self.shape)


def _links(
    dataset: RankDataset, table: scipy.sparse.csr_array, queries: Queries, candidates: np.ndarray, latest: int = 0
) -> _Links:
    """From all of each user's items, or from so many of the `latest`."""
    owners, pairs = dataset.entries(queries.subjects)
    if latest:
        recent = dataset.ages[pairs] < latest
        owners, pairs = owners[recent], pairs[recent]
    slot_of = np.full((len(queries), dataset.catalogue + 1), -1, np.int32)
    np.put_along_axis(slot_of, candidates, np.arange(candidates.size).reshape(candidates.shape), 1)
    rows = table[dataset.x.indices[pairs]]
    sources = np.arange(len(pairs)).repeat(np.diff(rows.indptr))
    slots = slot_of[owners[sources], rows.indices]
    listed = slots >= 0
    return _Links(pairs[sources[listed]], slots[listed], rows.data[listed], candidates.shape)


def _near(dataset: RankDataset, queries: Queries, candidates: np.ndarray) -> _Links:
    table = dataset.neighbours.item_weights
    return queries.once((_near, candidates.tobytes()), lambda: _links(dataset, table, queries, candidates))


class HistoryFeatures(FeatureGroup[RankDataset]):
    def columns(self, queries: Queries, candidates: np.ndarray) -> Columns:
        return {"length": np.log1p(self.dataset.activity[queries.subjects, None])}

    def reasons(self, queries: Queries, answers: np.ndarray, wording: Callable[[int], str]) -> Sequence[str]:
        """The user's items by their cosine with the answer. With times, the latest count for up to thrice."""
        dataset, lines = self.dataset, [""] * len(answers)
        for user in np.unique(queries.subjects):
            rows, span = np.flatnonzero(queries.subjects == user), slice(*dataset.x.indptr[user : user + 2])
            items = dataset.x.indices[span]
            ages = dataset.ages[span] if "time" in dataset.evidence else np.full(len(items), np.inf)
            together = (dataset.by_item[answers[rows]] @ dataset.by_item[items].T).toarray()
            leads = together / np.sqrt(dataset.popularity[items]) * (1 + 2 ** (1 - ages / _RECENT))
            for row, counts, lead in zip(rows, together, leads, strict=True):
                parts = [
                    f"{wording(int(items[at]))} ({'recent; ' * bool(ages[at] < _RECENT)}"
                    f"{counts[at]:,} of its {dataset.popularity[items[at]]:,} users have both)"
                    for at in np.argsort(-lead, kind="stable")[:_MOST_NAMED]
                    if counts[at]
                ]
                lines[row] = f"Because of {', '.join(parts)}" * bool(parts)
        return lines


class CountFeatures(FeatureGroup[RankDataset]):
    evidence = ("counts",)

    def columns(self, queries: Queries, candidates: np.ndarray) -> Columns:
        popularity, (owners, items) = self.dataset.popularity, self.dataset.taken(queries)
        fame = np.log1p(popularity[candidates])
        taste = np.bincount(owners, np.log1p(popularity[items]), len(queries))[:, None]
        taste = taste / self.dataset.activity[queries.subjects, None].clip(1)
        return {
            "fame": fame,
            "rarity": 1 / (1 + popularity[candidates]),
            "taste": taste,
            "fame_gap": fame - taste,
            "company": self.dataset.company[candidates],
        }


class NeighbourFeatures(FeatureGroup[RankDataset]):
    evidence = ("neighbours",)

    def columns(self, queries: Queries, candidates: np.ndarray) -> Columns:
        near, nearest = _near(self.dataset, queries, candidates), np.zeros(candidates.size, np.float32)
        np.maximum.at(nearest, near.slots, near.values)
        return {
            "sum": np.log(near.total(near.values) + _FLOOR),
            "squares": np.log(near.total(near.values**2) + _FLOOR),
            "nearest": nearest.reshape(candidates.shape),
            "count": np.log1p(near.total(None)),
        }


class OrderFeatures(FeatureGroup[RankDataset]):
    """How a candidate goes with the user's latest items: beside them, after them, and before them."""

    evidence = ("time",)

    def columns(self, queries: Queries, candidates: np.ndarray) -> Columns:
        dataset, links = self.dataset, {"near": _near(self.dataset, queries, candidates)}
        for name in ("follows", "precedes"):
            links[name] = _links(dataset, getattr(dataset, name), queries, candidates, 2 * _HALF_LIVES[-1])
        return {
            f"{name}_{life}": np.log(each.total(each.values * 2 ** (-dataset.ages[each.pairs] / life)) + _FLOOR)
            for name, each in links.items()
            for life in _HALF_LIVES
        }

    def reasons(self, queries: Queries, answers: np.ndarray, wording: Callable[[int], str]) -> Sequence[str]:
        """The recent item that the answer has most clearly followed, if that happened more than once."""
        dataset, lines = self.dataset, [""] * len(answers)
        owners, places = dataset.events.places(queries.subjects, _RECENT)
        items = dataset.events.items[places]
        counts = dataset.times_followed(items, answers[owners])
        leads = counts / np.sqrt(dataset.popularity[items].clip(1)) * 2.0 ** -dataset.events.ages[places]
        for at in np.argsort(leads, kind="stable"):
            if counts[at] > 1 and items[at] != answers[owners[at]]:
                lines[owners[at]] = f"Often taken after {wording(int(items[at]))} ({counts[at]:,} times)"
        return lines
