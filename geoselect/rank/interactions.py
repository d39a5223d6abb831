"""Coded interactions of users with items."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from geoselect.errors import InputError
from geoselect.spaces import codes


def checked(name: str, pairs: ArrayLike, users: int, items: int) -> np.ndarray:
    """The distinct `pairs` as sorted int64 [n, 2], refused unless every code exists."""
    array = np.asarray(pairs)
    if array.size == 0:
        return np.empty((0, 2), np.int64)
    if array.ndim != 2 or array.shape[1] != 2:
        raise InputError(f"{name} has shape {array.shape}: give one row of user and item for each interaction")
    keys = np.sort(
        codes(f"the users of {name}", array[:, 0], users) * items + codes(f"the items of {name}", array[:, 1], items)
    )
    return np.stack(np.divmod(keys[np.diff(keys, prepend=-1) > 0], items), 1)


@dataclass(frozen=True)
class Interactions:
    """Pairs [n, 2] of user and item, coded from 0; repeats count once. It holds no test pairs."""

    users: int
    items: int
    train: np.ndarray
    valid: np.ndarray
    """May be empty: training then runs all its epochs and keeps the last."""

    def __post_init__(self) -> None:
        for name in ("train", "valid"):
            object.__setattr__(self, name, checked(name, getattr(self, name), self.users, self.items))
        if len(self.train) == 0:
            raise InputError("train is empty: give at least one interaction")
