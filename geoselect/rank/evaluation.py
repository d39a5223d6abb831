"""The one evaluator of ranking models: every item is ranked, and what the user is known to have seen is left out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from geoselect.errors import InputError
from geoselect.kernels.choosing import kernels_for
from geoselect.rank.interactions import Interactions, checked
from geoselect.rank.model import RankModel
from geoselect.rank.settings import CUT_METRICS, METRICS
from geoselect.ranking import Known, best, chunks, require_finite

CUT = 10


def item_ranks(
    model: RankModel, pairs: np.ndarray, known: Known, cutoff: int | None = None, chunk: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The place of each pair's item in its user's list, for pairs sorted by user. A known pair's is infinite.

    Also how many of those users have each item in their top `cutoff`.
    """
    users, rows = np.unique(pairs[:, 0], return_inverse=True)
    ranks, shown = np.empty(len(pairs)), np.zeros(model.items, np.int64)
    for piece in chunks(len(users), model.items, chunk):
        scores = require_finite(model.scores(users[piece])).float()
        known.hide(scores, users[piece])
        some = slice(*np.searchsorted(rows, [piece.start, piece.stop]))
        ranks[some] = kernels_for(scores).places(scores, rows[some] - piece.start, pairs[some, 1].copy())
        if cutoff:
            top = best(scores, cutoff)[0]
            np.add.at(shown, top[top >= 0], 1)
    return ranks, shown


def shares_of_users(pairs: np.ndarray, items: int) -> np.ndarray:
    """For each item, the share of the pairs' users who have it."""
    return np.bincount(pairs[:, 1], minlength=items) / max(1, int(np.count_nonzero(np.bincount(pairs[:, 0]))))


def exposure(shown: np.ndarray, shares: np.ndarray) -> dict[str, float]:
    """Of items that were `shown` so often: their share of the catalogue, and the mean of their `shares` of users."""
    return {"coverage": float((shown > 0).mean()), "popularity": float(shown @ shares / max(1, shown.sum()))}


@dataclass(frozen=True)
class RankEvaluation:
    """Where held-out pairs [n, 2] stand in their users' lists."""

    pairs: np.ndarray
    ranks: np.ndarray
    cutoff: int | None = None
    exposure: Mapping[str, float] = field(default_factory=dict)
    """With a `cutoff`: the `coverage` and the `popularity` of the users' top lists."""

    @cached_property
    def users(self) -> np.ndarray:
        """The users with a held-out item, in rising order."""
        return np.unique(self.pairs[:, 0])

    @cached_property
    def by_user(self) -> dict[str, np.ndarray]:
        """Each metric for each of `users`. Average precision runs over the whole list, not only its top 10."""
        order = np.lexsort((self.ranks, self.pairs[:, 0]))
        rows, ranks = np.searchsorted(self.users, self.pairs[order, 0]), self.ranks[order]
        counts = np.bincount(rows)
        found = np.arange(1, len(rows) + 1) - (counts.cumsum() - counts)[rows]
        values = [np.bincount(rows, found / ranks) / counts]
        for cut in filter(None, (CUT, self.cutoff)):
            hits, gain = np.bincount(rows, ranks <= cut), np.bincount(rows, (ranks <= cut) / np.log2(ranks + 1))
            values += [hits / cut, hits / counts, gain / np.bincount(rows, (found <= cut) / np.log2(found + 1))]
        return dict(zip(METRICS + CUT_METRICS, values, strict=False))

    @property
    def metrics(self) -> dict[str, float]:
        """`map`, `precision_10`, `recall_10` and `ndcg_10`, averaged over `users`; more with a `cutoff`."""
        return {**{name: float(values.mean()) for name, values in self.by_user.items()}, **self.exposure}


def evaluate_ranking(
    model: RankModel, pairs: ArrayLike, known: ArrayLike, *, chunk: int | None = None, cutoff: int | None = None
) -> RankEvaluation:
    """Rank all items but the `known` ones for each user of `pairs`. A pair that is also known counts as a miss.

    `chunk` users are scored at a time. A `cutoff` adds the metrics of that many top items. Raises `Diverged`.
    """
    asked = checked("pairs", pairs, model.users, model.items)
    if len(asked) == 0:
        raise InputError("pairs is empty: give at least one to evaluate")
    if cutoff is not None and cutoff < 1:
        raise InputError(f"cutoff={cutoff} is not allowed: use 1 or more")
    seen = checked("known", known, model.users, model.items)
    ranks, shown = item_ranks(model, asked, Known(seen[:, 0], seen[:, 1]), cutoff, chunk)
    return RankEvaluation(asked, ranks, cutoff, exposure(shown, shares_of_users(seen, model.items)) if cutoff else {})


class Validation:
    """A training's validation pairs, filtered by `train`."""

    def __init__(self, data: Interactions) -> None:
        self._data, self._known = data, Known(data.train[:, 0], data.train[:, 1])

    def __call__(
        self, model: RankModel, worker: int, workers: int, total: Callable[[np.ndarray], np.ndarray]
    ) -> dict[str, float]:
        """Each worker ranks for its share of the users, and `total` adds up over the workers."""
        valid, cutoff = self._data.valid, model.settings.cutoff
        if len(valid) == 0:
            return {}
        ranks, mine = np.zeros(len(valid)), valid[:, 0] % workers == worker
        ranks[mine], shown = item_ranks(model, valid[mine], self._known, cutoff)
        listed = exposure(total(shown), shares_of_users(self._data.train, self._data.items)) if cutoff else {}
        return RankEvaluation(valid, total(ranks), cutoff, listed).metrics
