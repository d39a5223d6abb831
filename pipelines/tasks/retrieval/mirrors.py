"""Facts that a graph states twice: both ways under one relation, or under a relation and its inverse.

One gives the other away, so a split that we draw keeps them together. Names say nothing here; the triples do.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from pipelines.data.coding import row_keys, rows_of_keys
from pipelines.data.executor import DataExecutor

INVERSE_SHARE = 0.2
"""Two relations are inverses if the rarer has this share of its triples the other way round in the other."""


class Mirrors(NamedTuple):
    """Places among the triples. Of triples that mirror each other, the first leads and the others follow."""

    followers: np.ndarray
    leaders: np.ndarray
    """One for each follower."""


def mirrors_among(triples: np.ndarray, sizes: Sequence[int]) -> Mirrors:
    (executor := DataExecutor()).put("triples/all-0", {"key": row_keys(triples, sizes)})
    return find_mirrors(executor, "triples/all", [len(triples)], sizes)


def find_mirrors(executor: DataExecutor, triples: str, lengths: Sequence[int], sizes: Sequence[int]) -> Mirrors:
    """The buckets' keys are `<triples>-<bucket>`. The result does not depend on how they are cut."""
    buckets, relations, starts = range(len(lengths)), sizes[1], np.cumsum([0, *lengths])
    place_type = np.int32 if starts[-1] < 2**31 else np.int64

    def deal(bucket: int) -> np.ndarray:
        """Into as many piles, with all triples between two entities in one. Gives each relation's number."""
        keys = executor.array(f"{triples}-{bucket}")
        rows = rows_of_keys(keys, sizes)
        piles = (rows[:, 0].astype(np.int64) + rows[:, 2]) % len(buckets)
        order = np.argsort(piles, kind="stable")
        columns = {"key": keys[order], "place": (starts[bucket] + order).astype(place_type)}
        executor.put(f"mirrors/dealt-{bucket}", columns, np.bincount(piles, minlength=len(buckets)))
        return np.bincount(rows[:, 1], minlength=relations)

    def match(pile: int) -> tuple[np.ndarray, np.ndarray]:
        """Keeps the pairs of opposite triples. Gives their distinct pairs of relations, and how often each occurs."""
        pieces = dealt(pile)
        keys, places = (np.concatenate([piece[name].to_numpy() for piece in pieces]) for name in ("key", "place"))
        rows = rows_of_keys(keys, sizes)
        one, other = _opposites(rows, sizes[0])
        kinds = rows[one, 1].astype(np.int64) * relations + rows[other, 1]
        executor.put(f"mirrors/opposite-{pile}", {"one": places[one], "other": places[other], "kind": kinds})
        return np.unique(kinds, return_counts=True)

    def join(pile: int) -> Mirrors:
        pairs = executor.get(f"mirrors/opposite-{pile}")
        ends = np.stack([pairs["one"].to_numpy(), pairs["other"].to_numpy()])
        return _groups(ends[:, np.isin(pairs["kind"].to_numpy(), mirroring)])

    triples_by_relation = np.sum(executor.map(deal, buckets), 0)
    dealt = executor.shuffled([f"mirrors/dealt-{bucket}" for bucket in buckets], len(buckets))
    kinds, counts = map(np.concatenate, zip(*executor.map(match, buckets), strict=True))
    kinds, numbers = np.unique(kinds, return_inverse=True)
    first, second = np.divmod(kinds, relations)
    rarer = np.minimum(triples_by_relation[first], triples_by_relation[second])
    mirroring = kinds[(first == second) | (np.bincount(numbers, counts) >= INVERSE_SHARE * rarer)]
    mirrors = Mirrors(*map(np.concatenate, zip(*executor.map(join, buckets), strict=True)))
    executor.forget("mirrors")
    return mirrors


def _opposites(rows: np.ndarray, entities: int) -> tuple[np.ndarray, np.ndarray]:
    """The places of each (h, r, t) and (t, s, h) with r <= s. No triple is its own opposite."""
    heads, tails = rows[:, 0].astype(np.int64), rows[:, 2].astype(np.int64)
    forwards, backwards = heads * entities + tails, tails * entities + heads
    order, asking = np.argsort(forwards), np.argsort(backwards)
    firsts, ends = (np.searchsorted(forwards[order], backwards[asking], side) for side in ("left", "right"))
    counts = ends - firsts
    one = np.repeat(asking, counts)
    other = order[np.arange(len(one)) + np.repeat(ends - counts.cumsum(), counts)]
    wanted = (rows[one, 1] <= rows[other, 1]) & (one != other)
    return one[wanted], other[wanted]


def _groups(pairs: np.ndarray) -> Mirrors:
    """From places [2, n] that belong together. A fact may have two inverses, such as `mother of` and `parent of`."""
    places, nodes = np.unique(pairs.ravel(), return_inverse=True)
    graph = scipy.sparse.coo_array((np.ones(pairs.shape[1], bool), nodes.reshape(2, -1)), (len(places),) * 2)
    groups = connected_components(graph, directed=False)[1]
    leaders = places[np.unique(groups, return_index=True)[1]][groups]
    return Mirrors(places[leaders != places], leaders[leaders != places])
