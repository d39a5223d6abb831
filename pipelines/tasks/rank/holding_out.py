"""Drawing the splits that the user's files do not give."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pipelines.base.errors import UserError
from pipelines.data.executor import DataExecutor
from pipelines.tasks.rank.settings import InteractionSettings
from pipelines.tasks.retrieval.coded import SPLITS, TIMED
from pipelines.tasks.retrieval.prepared import permutation
from pipelines.tasks.retrieval.splitting import Shares, by_latest_of_each, by_moments, first_moments, shares_of

HOW = {"random": "at random from each user's", "time": "as each user's latest", "moment": "as the latest of all"}
HOW |= {"last": "as each user's last"}
FEWEST_KNOWN = 20
"""Fewer known users after a moment measure too little, unless they are most of the users there."""

PairsOf = Callable[[int], tuple[np.ndarray, np.ndarray, np.ndarray]]
"""From a bucket to its pairs' sorted users, counted from 0; their times, or zeros; and their turns in the file."""


@dataclass(frozen=True)
class Draw:
    split: str
    """What the setting came to: one of `HOW`."""
    places: Callable[[int], np.ndarray]
    """From a bucket to each pair's place in `SPLITS`."""
    reason: str = ""
    """Why `auto` did not split a timed log at a moment."""


def hold_out(
    executor: DataExecutor,
    lengths: Sequence[int],
    pairs_of: PairsOf,
    splits: Sequence[str],
    settings: InteractionSettings,
    *,
    is_timed: bool,
    parents: str | None,
) -> Draw:
    """Which pairs go to each of `splits`, and which stay in train. The buckets have `lengths`, and part no user.

    `parents` is the way in which the run that these pairs are added to was split.
    """
    split, shares, reason = settings.split.replace("cold", "auto"), shares_of(splits, settings), ""
    if parents and split == "auto":
        split = parents
    if parents and split in TIMED:
        # Additions are split by time together with the old pairs.
        return Draw(split, lambda bucket: np.zeros(lengths[bucket], np.int8))
    if split == "last":
        return Draw(split, lambda bucket: by_latest_of_each(*pairs_of(bucket), shares, one_each=True))
    if split == "auto" and not is_timed:
        split = "random"
    if split in ("auto", "moment"):
        times = np.empty(sum(lengths))
        for bucket, piece in enumerate(np.split(times, np.cumsum(lengths)[:-1])):
            piece[:] = pairs_of(bucket)[1]
        times.sort()
        is_one_moment, starts = times[0] == times[-1], first_moments(times, shares)
        del times
        if is_one_moment and split == "moment":
            raise UserError(
                "All pairs have one time, so no moment splits them; check time_column, or set split=random."
            )
        if is_one_moment:
            split, reason = "random", "all pairs have one time"
        elif split == "auto" and (reason := _against_moments(executor, lengths, pairs_of, starts, shares)):
            split = "time"
        else:
            return Draw("moment", lambda bucket: by_moments(pairs_of(bucket)[1], starts))
    executor.put("drawn/ties", {"tie": permutation(np.random.default_rng(settings.split_seed), sum(lengths))}, lengths)
    return Draw(split, lambda b: by_latest_of_each(*pairs_of(b)[:2], executor.array("drawn/ties", b), shares), reason)


def _against_moments(
    executor: DataExecutor, lengths: Sequence[int], pairs_of: PairsOf, starts: dict[str, float], shares: Shares
) -> str:
    if len(shares) == 1:
        # It may hold any user's pairs, so train must lose no whole user.
        return f"the {'valid' if 'test' in shares else 'test'} split is a file of its own"

    def count(bucket: int) -> list[tuple[int, int, int]]:
        users, times, _ = pairs_of(bucket)
        places = by_moments(times, starts)
        held = (users[places == SPLITS.index(split)] for split in shares)
        return [(len(some), len(np.unique(some)), len(np.intersect1d(some, users[places == 0]))) for some in held]

    totals = np.sum(executor.map(count, range(len(lengths))), 0).tolist()
    for (split, share), (pairs, users, known) in zip(shares.items(), totals, strict=True):
        if not share / 2 <= pairs / sum(lengths) <= 2 * share:
            return f"too many pairs have equal times for a moment to give {split} its share"
        if known < min(FEWEST_KNOWN, users / 2):
            return f"at a moment, train would know only {known:,} of the {users:,} users in {split}"
    return ""
