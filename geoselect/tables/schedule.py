"""Which rows form a partition, and which worker trains which pair of partitions when."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from geoselect.tables import mapped

_ROWS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Deal:
    """One epoch's partitions of a table. A partition holds its rows in the order of their codes."""

    labels: np.ndarray
    places: np.ndarray
    """Each row's place in its partition."""
    parts: int

    @classmethod
    def drawn(cls, by_degree: np.ndarray, parts: int, rng: np.random.Generator) -> Deal:
        """Like cards, from the busiest row down, so that all buckets get about as much work."""
        labels, places = np.empty(len(by_degree), np.int16), np.empty(len(by_degree), np.int32)
        hands = np.tile(np.arange(parts, dtype=np.int16), (-(-len(labels) // parts), 1))
        labels[by_degree] = rng.permuted(hands, axis=1).ravel()[: len(labels)]
        deal = cls(labels, places, parts)
        for part in range(parts):
            members = deal.members(part)
            places[members] = np.arange(len(members))
        return deal

    def members(self, part: int) -> np.ndarray:
        return np.flatnonzero(self.labels == part)


def _crossing(stay: range, visit: range) -> list[np.ndarray]:
    """Each worker keeps one of `stay`, and meets all of `visit`. Successive rounds take different groups of those."""
    workers = len(stay)
    groups = np.reshape(visit, (-1, workers))
    return [np.stack([stay, np.roll(group, shift)], 1) for shift in range(workers) for group in groups]


def rounds_within(parts: int, workers: int) -> np.ndarray:
    """[rounds, workers, 2]: every two of one table's partitions meet once, and a round has none twice."""
    size, rounds = 2 * workers, list[np.ndarray]()
    # The circle method of tournaments.
    days, seats = np.arange(size - 1)[:, None], np.arange(workers)
    league = np.stack([(days + seats) % (size - 1), (days - seats) % (size - 1)], 2)
    league[:, 0, 1] = size - 1
    for first in range(0, parts, size):
        rounds += list(league + first)
        for start in (first, first + workers):
            rounds += _crossing(range(start, start + workers), range(first + size, parts))
    return np.array(rounds)


def rounds_between(parts: int, workers: int) -> np.ndarray:
    """[rounds, workers, 2]: every partition of one table meets every one of another once."""
    return np.concatenate([_crossing(range(at, at + workers), range(parts)) for at in range(0, parts, workers)])


def buckets(
    rows: np.ndarray, deals: tuple[Deal, Deal], rounds: np.ndarray, worker: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each of a worker's pairs in turn: the rows whose first and last codes it holds, and their numbers.

    Until their turn, many rows wait on the disk.
    Where both ends are of one table and one partition, the row joins a random one of that partition's pairs.
    """
    pairs, (first, last), mine = rounds.reshape(-1, 2), deals, slice(worker, None, rounds.shape[1])
    slots = np.zeros((first.parts, first.parts), np.int32)
    slots[pairs[:, 0], pairs[:, 1]] = numbers = np.arange(len(pairs))
    if first is last:
        slots[pairs[:, 1], pairs[:, 0]] = numbers
    waiting = mapped.empty((len(rows), rows.shape[1] + 1), np.min_scalar_type(max(len(rows), 2**31)))
    found: list[list[np.ndarray]] = [[] for _ in numbers[mine]]
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        a, b = first.labels[some[:, 0]], last.labels[some[:, -1]]
        if first is last:
            inside = np.flatnonzero(a == b)
            b[inside] = (b[inside] + rng.integers(1, first.parts, size=len(inside))) % first.parts
        slot = slots[a, b]
        order = np.argsort(slot.astype(np.min_scalar_type(len(pairs))), kind="stable")
        edges = np.append(0, np.bincount(slot, minlength=len(pairs)).cumsum())
        for own, low, high in zip(found, edges[:-1][mine], edges[1:][mine], strict=True):
            own.append(kept := waiting[start + low : start + high])
            kept[:, :-1], kept[:, -1] = some[order[low:high]], start + order[low:high]
        mapped.let_go()
    return map(_gathered, found)


def _gathered(runs: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    bucket, start = np.empty((sum(map(len, runs)), runs[0].shape[1]), np.int64), 0
    for run in runs:
        bucket[start : (start := start + len(run))] = run
        mapped.let_go()
    return bucket[:, :-1], bucket[:, -1]
