"""Drawing the splits that the user's files do not give."""

from __future__ import annotations

import numpy as np

from pipelines.base.errors import UserError
from pipelines.tasks.rank.settings import InteractionSettings

HOW = {"random": "at random from each user's", "time": "as each user's latest", "moment": "as the latest of all"}


def hold_out(
    users: np.ndarray, times: np.ndarray, splits: list[str], settings: InteractionSettings
) -> dict[str, np.ndarray]:
    """Which pairs go to each of `splits`, and which stay in train."""
    every = {"test": settings.test_share, "valid": settings.valid_share}
    whole = 1 - sum(share for split, share in every.items() if split not in splits)
    shares = {split: share / whole for split, share in every.items() if split in splits}
    if settings.split == "moment":
        return _from_moments(times, shares)
    return _from_each_user(users, times, shares, settings.split_seed)


def _from_each_user(users: np.ndarray, times: np.ndarray, shares: dict[str, float], seed: int) -> dict[str, np.ndarray]:
    """From the end of each user's pairs, ordered by time and, among equal times, at random."""
    order = np.lexsort((np.random.default_rng(seed).permutation(len(users)), times, users))
    counts = np.bincount(users)
    from_end = np.empty(len(users), np.int64)
    from_end[order] = np.cumsum(counts)[users] - 1 - np.arange(len(users))
    held_out, taken = {}, np.zeros_like(counts)
    for split, share in shares.items():
        until = np.minimum(taken + np.floor(counts * share + 0.5 + 1e-9).astype(np.int64), counts - 1)
        held_out[split] = (from_end >= taken[users]) & (from_end < until[users])
        taken = until
    return {"train": from_end >= taken[users], **held_out}


def _from_moments(times: np.ndarray, shares: dict[str, float]) -> dict[str, np.ndarray]:
    """Pairs with equal times stay together, so each split begins at the moment that comes nearest to its share."""
    moments, counts = np.unique(times, return_counts=True)
    if len(moments) == 1:
        raise UserError("All pairs have one time, so no moment splits them; check time_column, or set split=random.")
    # The first moment stays in train.
    starts, later = np.append(moments[1:], np.inf), len(times) - counts.cumsum()
    held_out, end = {}, np.inf
    for split, share in zip(shares, np.cumsum([*shares.values()]), strict=True):
        start = starts[np.abs(later - share * len(times)).argmin()]
        held_out[split], end = (times >= start) & (times < end), start
    return {"train": times < end, **held_out}
