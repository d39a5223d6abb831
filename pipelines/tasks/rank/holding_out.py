"""Drawing the splits that the user's files do not give."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from pipelines.base.errors import UserError
from pipelines.data.crew import Crew
from pipelines.tasks.prepared import permutation
from pipelines.tasks.rank.settings import InteractionSettings

HOW = {"random": "at random from each user's", "time": "as each user's latest", "moment": "as the latest of all"}

Draw = Callable[[int, np.ndarray, np.ndarray], dict[str, np.ndarray]]
"""From a bucket, its pairs' sorted users and their times, to whether each pair is in each split."""


def hold_out(
    crew: Crew,
    lengths: Sequence[int],
    times_of: Callable[[int], np.ndarray],
    splits: list[str],
    settings: InteractionSettings,
) -> Draw:
    """Which pairs go to each of `splits`, and which stay in train. The buckets have `lengths`, and part no user."""
    every = {"test": settings.test_share, "valid": settings.valid_share}
    whole = 1 - sum(share for split, share in every.items() if split not in splits)
    shares = {split: share / whole for split, share in every.items() if split in splits}
    if settings.split == "moment":
        times = np.empty(sum(lengths))
        for bucket, own in enumerate(np.split(times, np.cumsum(lengths)[:-1])):
            own[:] = times_of(bucket)
        starts = _moments(times, shares)
        return lambda _, users, own: _from_moments(own, starts)
    crew.put("drawn/ties", {"tie": permutation(np.random.default_rng(settings.split_seed), sum(lengths))}, lengths)
    return lambda bucket, users, own: _from_each_user(users - users[:1], own, crew.array("drawn/ties", bucket), shares)


def _from_each_user(
    users: np.ndarray, times: np.ndarray, ties: np.ndarray, shares: dict[str, float]
) -> dict[str, np.ndarray]:
    """From the end of each user's pairs, ordered by time and, among equal times, at random."""
    order = np.lexsort((ties, times, users))
    counts = np.bincount(users)
    from_end = np.empty(len(users), np.int64)
    from_end[order] = np.cumsum(counts)[users] - 1 - np.arange(len(users))
    held_out, taken = {}, np.zeros_like(counts)
    for split, share in shares.items():
        until = np.minimum(taken + np.floor(counts * share + 0.5 + 1e-9).astype(np.int64), counts - 1)
        held_out[split] = (from_end >= taken[users]) & (from_end < until[users])
        taken = until
    return {"train": from_end >= taken[users], **held_out}


def _moments(times: np.ndarray, shares: dict[str, float]) -> dict[str, float]:
    """Pairs with equal times stay together, so each split begins at the moment that comes nearest to its share."""
    times.sort()
    if times[0] == times[-1]:
        raise UserError("All pairs have one time, so no moment splits them; check time_column, or set split=random.")
    starts, count = {}, len(times)
    for split, share in zip(shares, np.cumsum([*shares.values()]), strict=True):
        near = times[min(int(count - share * count), count - 1)]
        # The first moment stays in train.
        cuts = [cut for cut in (times.searchsorted(near, "left"), times.searchsorted(near, "right")) if cut]
        cut = cuts[np.abs(count - np.array(cuts) - share * count).argmin()]
        starts[split] = times[cut] if cut < count else np.inf
    return starts


def _from_moments(times: np.ndarray, starts: dict[str, float]) -> dict[str, np.ndarray]:
    held_out, end = {}, np.inf
    for split, start in starts.items():
        held_out[split], end = (times >= start) & (times < end), start
    return {"train": times < end, **held_out}
