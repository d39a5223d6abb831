"""The one evaluator of ranking models: every item is ranked, and what the user is known to have seen is left out."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from geoselect.errors import InputError
from geoselect.kernels.cpu.ranks import item_places
from geoselect.rank.interactions import checked
from geoselect.rank.model import RankModel
from geoselect.ranking import Known, chunks, require_finite

METRICS = ("map", "precision_10", "recall_10", "ndcg_10")
CUT = 10


def item_ranks(model: RankModel, pairs: np.ndarray, known: Known, chunk: int | None = None) -> np.ndarray:
    """The place of each pair's item in its user's list, for pairs sorted by user. A known pair's is infinite."""
    users, rows = np.unique(pairs[:, 0], return_inverse=True)
    ranks = np.empty(len(pairs))
    for piece in chunks(len(users), model.items, chunk):
        scores = require_finite(model.scores(users[piece]))
        known.hide(scores, users[piece])
        some = slice(*np.searchsorted(rows, [piece.start, piece.stop]))
        ranks[some] = item_places(scores.float().cpu().numpy(), rows[some] - piece.start, pairs[some, 1].copy())
    return ranks


@dataclass(frozen=True)
class RankEvaluation:
    """Where held-out pairs [n, 2] stand in their users' lists."""

    pairs: np.ndarray
    ranks: np.ndarray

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
        hits, gain = np.bincount(rows, ranks <= CUT), np.bincount(rows, (ranks <= CUT) / np.log2(ranks + 1))
        ideal = np.bincount(rows, (found <= CUT) / np.log2(found + 1))
        values = np.bincount(rows, found / ranks) / counts, hits / CUT, hits / counts, gain / ideal
        return dict(zip(METRICS, values, strict=True))

    @property
    def metrics(self) -> dict[str, float]:
        """`map`, `precision_10`, `recall_10` and `ndcg_10`, averaged over `users`."""
        return {name: float(values.mean()) for name, values in self.by_user.items()}


def evaluate_ranking(
    model: RankModel, pairs: ArrayLike, known: ArrayLike, *, chunk: int | None = None
) -> RankEvaluation:
    """Rank all items but the `known` ones for each user of `pairs`. A pair that is also known counts as a miss.

    `chunk` users are scored at a time. Raises `Diverged`.
    """
    asked = checked("pairs", pairs, model.users, model.items)
    if len(asked) == 0:
        raise InputError("pairs is empty: give at least one to evaluate")
    seen = checked("known", known, model.users, model.items)
    return RankEvaluation(asked, item_ranks(model, asked, Known(seen[:, 0], seen[:, 1]), chunk))
