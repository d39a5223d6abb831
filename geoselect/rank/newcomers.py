"""Scores for users and items that training never saw, from a few of their pairs and with all else held fixed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
import scipy.sparse

from geoselect.errors import InputError
from geoselect.rank.descent import Descent
from geoselect.rank.described import ContentRanker
from geoselect.rank.events import Events, ReadsOrder
from geoselect.rank.gated import GatedRanker
from geoselect.rank.hops import powers
from geoselect.rank.interactions import Interactions
from geoselect.rank.model import RankModel
from geoselect.rank.solved import Solved
from geoselect.ranking import spans

_PEERS, _CLOSENESS = 10, 4
"""A new item is scored by this many trained ones, which weigh their cosine with it to this power."""


@dataclass(frozen=True)
class Histories:
    """What some users are known to have taken."""

    x: scipy.sparse.csr_array
    """[B, items], on the scale of the training matrix."""
    users: np.ndarray
    """[B]: each one's code in training, or -1."""
    added: np.ndarray
    """For each entry of x, whether training lacks it."""
    events: Events | None
    """The same in order, if the training data has times."""

    def within(self, items: int) -> Histories:
        """Of the first so many items."""
        if items == self.x.shape[1]:
            return self
        events = self.events and self.events.where(self.events.items < items)
        return Histories(self.x[:, :items], self.users, self.added[self.x.indices < items], events)


Solver = Callable[[Histories], RankModel]
"""Gives a model whose users have these histories."""


class RankFoldIn:
    """Extends a trained model to newcomers. It keeps what it learns of `data`, so a second call is quicker."""

    def __init__(self, model: RankModel, data: Interactions) -> None:
        self._model, self._data, self._x = model, data, data.matrix()
        self._unit = 1.0 if data.weights is None else float(data.weights.mean())

    def histories(
        self, users: np.ndarray, pairs: np.ndarray, weights: np.ndarray | None = None, times: np.ndarray | None = None
    ) -> Histories:
        """The training pairs of `users` [B], who may be -1, and more `pairs` [n, 2] of a user's place and an item.

        `pairs` follow their users' training events, in their order. Without `times` they happen as training ends.
        In `x` a repeat counts once. A weight of NaN stands for the mean one.
        """
        x, items, events = self._x, self._x.shape[1], self._data.events
        owners, places = spans(x.indptr[users], np.where(users < 0, 0, x.indptr[users + 1] - x.indptr[users]))
        trained = owners * items + x.indices[places]
        keys, first = np.unique(np.concatenate([trained, pairs[:, 0] * items + pairs[:, 1]]), return_index=True)
        added = np.ones(len(pairs)) if weights is None else np.nan_to_num(weights / self._unit, nan=1)
        values = np.concatenate([x.data[places], added], dtype=np.float32)[first]
        parts = values, keys % items, np.searchsorted(keys, np.arange(len(users) + 1) * items)
        if events is not None:
            events = events.continued(users, pairs, np.full(len(pairs), events.end) if times is None else times)
            events = events if self._data.repeats else events.without_repeats()
        return Histories(scipy.sparse.csr_array(parts, (len(users), items)), users, first >= len(trained), events)

    def model_for(self, histories: Histories) -> RankModel:
        """A model whose users are the rows of `histories`."""
        return self._solver(histories)

    def caught_up(self, later: Events, weights: np.ndarray | None = None) -> RankModel:
        """The model as it answers all its users once `later` events have happened. Nothing is trained on them."""
        return self.model_for(self._with(later, weights))

    def _with(self, later: Events, weights: np.ndarray | None) -> Histories:
        kept = self.placed[later.items]
        weights = None if weights is None else weights[kept]
        return self.histories(np.arange(self._data.users), later.pairs[kept], weights, later.times[kept])

    @cached_property
    def _solver(self) -> Solver:
        return solver_for(self._model, self._x)

    @cached_property
    def popularity(self) -> np.ndarray:
        return np.bincount(self._x.indices, minlength=self._x.shape[1])

    @cached_property
    def placed(self) -> np.ndarray:
        """The items that say something of a user who takes them."""
        return self.popularity > 0

    def peers(self, histories: Histories, pairs: np.ndarray, count: int) -> Peers:
        """Places `count` new items, from `pairs` [n, 2] of a row of `histories` and a new item's number."""
        taken = scipy.sparse.csr_array((np.ones(len(pairs), np.float32), pairs.T[::-1]), (count, len(histories.users)))
        x = histories.x
        sizes = self.popularity + np.bincount(x.indices[histories.added], minlength=x.shape[1])
        together = scipy.sparse.csr_array((taken > 0).astype(np.float32) @ (x > 0))
        cosines = together.data * (powers(sizes, -0.5) * (self.popularity > 0))[together.indices]
        items, weights = np.zeros((count, _PEERS), np.int64), np.zeros((count, _PEERS), np.float32)
        for new in range(count):
            span = slice(*together.indptr[new : new + 2])
            best = np.argsort(-cosines[span], kind="stable")[:_PEERS]
            if len(best) and (top := cosines[span][best])[0] > 0:
                items[new, : len(best)], weights[new, : len(best)] = together.indices[span][best], top / top[0]
        return Peers(items, weights**_CLOSENESS)


@dataclass(frozen=True)
class Peers:
    """For each new item, the trained ones that share most of its users: both [new, 10], the nearest first."""

    items: np.ndarray
    weights: np.ndarray
    """All 0 for an item whose users have no trained item."""

    def scores(self, scores: np.ndarray, held: np.ndarray) -> np.ndarray:
        """[B, new] from the trained items' scores [B, items], and from which of those each user has.

        A model flatters what a user has, so that counts as no better than the user's best new item.
        """
        best = np.where(held, -np.inf, scores).max(1, keepdims=True)
        capped = np.minimum(scores, np.where(np.isfinite(best), best, np.inf))
        found = np.zeros((len(scores), len(self.items)), scores.dtype)
        for items, weights in zip(self.items.T, self.weights.T, strict=True):
            found += capped[:, items] * weights
        total = self.weights.sum(1)
        return np.where(total > 0, found / total.clip(1e-9), scores.min(1, keepdims=True) - 1)


def solver_for(model: RankModel, x: scipy.sparse.csr_array) -> Solver:
    """`x` is the model's training matrix."""
    if isinstance(model, ReadsOrder):
        return lambda histories: model.for_events(cast(Events, histories.events))
    solve: Callable[[scipy.sparse.csr_array], RankModel]
    if isinstance(model, ContentRanker):
        solve = model.for_histories
    elif isinstance(model, GatedRanker):
        solve = Descent(model, x)
    elif isinstance(model, Solved):
        solve = model.for_histories()
    else:
        raise InputError(f"model={model.settings.model} cannot solve for a new user: train it with the new pairs")
    return lambda histories: solve(histories.x)
