"""Coded interactions of users with items."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from geoselect.content import Content, check_rows
from geoselect.errors import InputError
from geoselect.rank.events import Events
from geoselect.spaces import codes
from geoselect.spec import LogSize


def _keys(name: str, pairs: ArrayLike, users: int, items: int) -> np.ndarray:
    array = np.asarray(pairs)
    if array.size == 0:
        return np.empty(0, np.int64)
    if array.ndim != 2 or array.shape[1] != 2:
        raise InputError(f"{name} has shape {array.shape}: give one row of user and item for each interaction")
    return codes(f"the users of {name}", array[:, 0], users) * items + codes(f"the items of {name}", array[:, 1], items)


def checked(name: str, pairs: ArrayLike, users: int, items: int) -> np.ndarray:
    """The distinct `pairs` as sorted int64 [n, 2], refused unless every code exists."""
    keys = np.sort(_keys(name, pairs, users, items))
    return np.stack(np.divmod(keys[np.diff(keys, prepend=-1) > 0], items), 1)


def _merged(name: str, values: ArrayLike, keys: np.ndarray, merge: np.ufunc, above: float) -> np.ndarray:
    """One value for each distinct key, in the keys' order."""
    array, order = np.asarray(values), np.argsort(keys, kind="stable")
    if array.shape != keys.shape or array.dtype.kind not in "iuf" or not ((array > above) & (array < np.inf)).all():
        bound = f" above {above:g}" * (above > -np.inf)
        raise InputError(f"{name} must hold a finite number{bound} for each of the {len(keys):,} rows of train")
    return merge.reduceat(array[order].astype(np.float64), np.flatnonzero(np.diff(keys[order], prepend=-1)))


@dataclass(frozen=True)
class Interactions:
    """Pairs [n, 2] of user and item, coded from 0. Only `events` keeps repeats. It holds no test pairs."""

    users: int
    items: int
    train: np.ndarray
    valid: np.ndarray
    """May be empty: training then runs all its epochs and keeps the last."""
    weights: np.ndarray | None = None
    """The strength of each row of `train`. Only their ratios matter, and those of repeats add up."""
    times: np.ndarray | None = None
    """When each row of `train` happened, in any unit. Rows with equal times happened in their order."""
    content: Content | None = None
    user_content: Content | None = None
    """What side tables say of the items, and of the users."""
    repeats: bool = False
    """Whether an item that its user has taken is a fair answer. If not, only its first event counts."""
    asked_at_the_end: bool = False
    """Whether the users ask when the log ends. If not, each asks right after their own last event."""
    events: Events | None = None
    """Made from `train` and `times`."""

    def __post_init__(self) -> None:
        check_rows("content", self.content, self.items)
        check_rows("user_content", self.user_content, self.users)
        given, times = np.asarray(self.train), self.times
        for name in ("train", "valid"):
            object.__setattr__(self, name, checked(name, getattr(self, name), self.users, self.items))
        if len(self.train) == 0:
            raise InputError("train is empty: give at least one interaction")
        for name, merge, above in (("weights", np.add, 0.0), ("times", np.minimum, -np.inf)):
            if (values := getattr(self, name)) is not None:
                keys = _keys("train", given, self.users, self.items)
                object.__setattr__(self, name, _merged(name, values, keys, merge, above))
        if self.events is None and times is not None:
            events = Events.of(given, np.asarray(times), self.users)
            object.__setattr__(self, "events", events if self.repeats else events.without_repeats())

    @property
    def size(self) -> LogSize:
        users, items = (int(np.count_nonzero(np.bincount(column))) for column in self.train.T)
        return LogSize(users, items, len(self.train))

    def matrix(self) -> scipy.sparse.csr_array:
        """X [users, items] in float32: the training pairs' weights over their mean, or ones."""
        values = np.ones(len(self.train)) if self.weights is None else self.weights / self.weights.mean()
        starts = np.append(0, np.bincount(self.train[:, 0], minlength=self.users).cumsum())
        # The floor keeps the powers of a row's or a column's sum within float32.
        parts = values.clip(1e-9).astype(np.float32), self.train[:, 1].copy(), starts
        return scipy.sparse.csr_array(parts, (self.users, self.items))
