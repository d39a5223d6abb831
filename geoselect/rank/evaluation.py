"""The one evaluator of ranking models: every item is ranked, and what the user is known to have seen is left out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike

from geoselect.errors import InputError
from geoselect.kernels.choosing import kernels_for
from geoselect.rank.interactions import Interactions, checked
from geoselect.rank.model import RankModel
from geoselect.rank.settings import CUT_METRICS, METRICS
from geoselect.ranking import ROUNDING, Known, best, best_of, chunks, hide, require_finite
from geoselect.tables.mapped import let_go

CUT = 10


def item_ranks(
    model: RankModel, pairs: np.ndarray, known: Known, cutoff: int | None = None, chunk: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The place of each pair's item in its user's list, for pairs sorted by user. A known pair's is infinite.

    Also how many of those users have each item in their top `cutoff`.
    """
    users, rows = np.unique(pairs[:, 0], return_inverse=True)
    ranks, shown = np.empty(len(pairs)), np.zeros(model.items, np.int64)
    width = next(iter(model.pieces())).stop
    places = _places if width == model.items else _places_by_pieces
    for piece in chunks(len(users), width, chunk):
        some = slice(*np.searchsorted(rows, [piece.start, piece.stop]))
        ranks[some], top = places(model, users[piece], rows[some] - piece.start, pairs[some, 1].copy(), known, cutoff)
        np.add.at(shown, top[top >= 0], 1)
        let_go()
    return ranks, shown


def _places(
    model: RankModel, users: np.ndarray, rows: np.ndarray, items: np.ndarray, known: Known, cutoff: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each item's place in the list of its row's user, and the users' top lists."""
    scores = require_finite(model.scores(users)).float()
    known.hide(scores, users)
    return kernels_for(scores).places(scores, rows, items), best(scores, cutoff)[0] if cutoff else items[:0]


def _places_by_pieces(
    model: RankModel, users: np.ndarray, rows: np.ndarray, items: np.ndarray, known: Known, cutoff: int | None
) -> tuple[np.ndarray, np.ndarray]:
    own = require_finite(model.scores_among(users, torch.from_numpy(items))).float().cpu()[rows, np.arange(len(items))]
    near, ahead, tops = ROUNDING * (1 + own.abs()), np.zeros(len(items)), list[tuple[np.ndarray, np.ndarray]]()
    for piece in model.pieces():
        scores = require_finite(model.scores_among(users, piece)).float().cpu()
        known.hide(scores, users, piece.start)
        tops = [best_of([*tops, best(scores, cutoff, piece.start)], cutoff)] if cutoff else tops
        for some in chunks(len(items), scores.shape[1], None):
            hide(lines := scores[rows[some]], np.arange(len(rows[some])), items[some], piece.start)
            # Equal scores come in order of code.
            earlier = torch.arange(piece.start, piece.stop) < torch.from_numpy(items[some, None])
            ahead[some] += (
                (lines > own[some, None] + near[some, None].where(~earlier, -near[some, None])).sum(1).numpy()
            )
    return np.where(known.holds(users[rows], items[:, None])[:, 0], np.inf, 1 + ahead), tops[0][0] if tops else items[
        :0
    ]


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

        def at(cut: int) -> list[np.ndarray]:
            hits, gain = np.bincount(rows, ranks <= cut), np.bincount(rows, (ranks <= cut) / np.log2(ranks + 1))
            return [hits / cut, hits / counts, gain / np.bincount(rows, (found <= cut) / np.log2(found + 1))]

        values = [np.bincount(rows, found / ranks) / counts, *at(CUT), np.bincount(rows, ranks <= CUT).clip(0, 1)]
        values += at(self.cutoff) if self.cutoff else []
        return dict(zip(METRICS + CUT_METRICS, values, strict=False))

    @property
    def metrics(self) -> dict[str, float]:
        """`map`, `precision_10`, `recall_10`, `ndcg_10` and `hits_10`, averaged over `users`; more with a `cutoff`."""
        return {**{name: float(values.mean()) for name, values in self.by_user.items()}, **self.exposure}


def evaluate_list(items: np.ndarray, pairs: np.ndarray, known: np.ndarray, cutoff: int | None = None) -> RankEvaluation:
    """As `evaluate_ranking`, where every user gets one list of all `items`. No pair may be a known one."""
    places = np.argsort(items)
    hidden = np.sort(known[:, 0] * len(items) + places[known[:, 1]])
    first, place = pairs[:, 0] * len(items), places[pairs[:, 1]]
    hidden_above = np.searchsorted(hidden, first + place) - np.searchsorted(hidden, first)
    return RankEvaluation(pairs, 1.0 + place - hidden_above, cutoff)


def _hidden(pairs: np.ndarray, repeats: bool) -> Known:
    return Known(*pairs[: 0 if repeats else None].T)


def evaluate_ranking(
    model: RankModel,
    pairs: ArrayLike,
    known: ArrayLike,
    *,
    chunk: int | None = None,
    cutoff: int | None = None,
    repeats: bool = False,
) -> RankEvaluation:
    """Rank all items but the `known` ones for each user of `pairs`. A pair that is also known counts as a miss.

    With `repeats`, the known ones are ranked too. `chunk` users are scored at a time. A `cutoff` adds the metrics of
    that many top items. Raises `Diverged`.
    """
    asked = checked("pairs", pairs, model.users, model.items)
    if len(asked) == 0:
        raise InputError("pairs is empty: give at least one to evaluate")
    if cutoff is not None and cutoff < 1:
        raise InputError(f"cutoff={cutoff} is not allowed: use 1 or more")
    seen = checked("known", known, model.users, model.items)
    ranks, shown = item_ranks(model, asked, _hidden(seen, repeats), cutoff, chunk)
    return RankEvaluation(asked, ranks, cutoff, exposure(shown, shares_of_users(seen, model.items)) if cutoff else {})


class Validation:
    """A training's validation pairs, filtered by `train`."""

    def __init__(self, data: Interactions) -> None:
        self._data, self._known = data, _hidden(data.train, data.repeats)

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
