"""The settings for drawing the splits that a user's files do not give, and the ways to draw them by time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel, Field, model_validator

from pipelines.tasks.retrieval.coded import SPLITS

Shares = Mapping[str, float]
"""Of the rows that are split: the share of each held-out split, the latest split first."""


class SplitSettings(BaseModel):
    valid_share: float = Field(default=0.1, ge=0, lt=1, description="The share for validation, without a valid file.")
    test_share: float = Field(default=0.1, ge=0, lt=1, description="The share for test, without a test file.")
    split_seed: int = Field(default=0, ge=0, description="Seeds the split, which is the same for every `seed`.")

    @model_validator(mode="after")
    def _something_is_left(self) -> Self:
        if self.valid_share + self.test_share >= 1:
            raise ValueError("valid_share and test_share leave nothing to train on; make their sum less than 1")
        return self


def shares_of(splits: Sequence[str], settings: SplitSettings) -> Shares:
    """A split that is not drawn counts as if it had taken its share already."""
    every = {"test": settings.test_share, "valid": settings.valid_share}
    left = 1 - sum(share for split, share in every.items() if split not in splits)
    return {split: share / left for split, share in every.items() if split in splits}


def by_latest_of_each(
    users: np.ndarray, times: np.ndarray, ties: np.ndarray, shares: Shares, *, one_each: bool = False
) -> np.ndarray:
    """Each row's place in `SPLITS`. A user's rows are held out from the end, by time and then by `ties`.

    With `one_each`, a split that has any share takes one row. A user's first row always stays.
    """
    order, counts = np.lexsort((ties, times, users)), np.bincount(users)
    from_end = np.empty(len(users), np.int64)
    from_end[order] = np.cumsum(counts)[users[order]] - 1 - np.arange(len(users))
    places, taken = np.zeros(len(users), np.int8), np.zeros_like(counts)
    for split, share in shares.items():
        wanted = share > 0 if one_each else np.floor(counts * share + 0.5 + 1e-9).astype(np.int64)
        until = np.minimum(taken + wanted, counts - 1)
        places[(from_end >= taken[users]) & (from_end < until[users])] = SPLITS.index(split)
        taken = until
    return places


def first_moments(sorted_times: np.ndarray, shares: Shares) -> dict[str, float]:
    """Rows with equal times stay together, so each split begins at the moment that comes nearest to its share."""
    starts, count = {}, len(sorted_times)
    for split, share in zip(shares, np.cumsum([*shares.values()]), strict=True):
        near = sorted_times[min(int(count - share * count), count - 1)]
        # The first moment stays in train.
        cuts = [
            cut for cut in (sorted_times.searchsorted(near, "left"), sorted_times.searchsorted(near, "right")) if cut
        ]
        cut = cuts[np.abs(count - np.array(cuts) - share * count).argmin()]
        starts[split] = sorted_times[cut] if cut < count else np.inf
    return starts


def by_moments(times: np.ndarray, starts: Mapping[str, float]) -> np.ndarray:
    """Each row's place in `SPLITS`, from the `first_moments`."""
    places = np.zeros(len(times), np.int8)
    for split, start in reversed([*starts.items()]):
        places[times >= start] = SPLITS.index(split)
    return places
