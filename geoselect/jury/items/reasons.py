"""An item jury's reasons in words."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from geoselect.errors import InputError
from geoselect.jury.items.jury import RankJury
from geoselect.ranking import chunks
from geoselect.spaces import codes

_MOST_ITEMS = 3
_RECENT = 4


def explain_items(jury: RankJury, users: ArrayLike, items: ArrayLike, name: Callable[[int], str] = str) -> list[str]:
    """For each user and item, a line: the user's own items that lead to it most, and the expert that ranks it best."""
    asked, offered = codes("users", users, jury.users), codes("items", items, jury.items)
    if asked.ndim != 1 or asked.shape != offered.shape:
        raise InputError("users and items must be vectors of one length")
    lines, (distinct, places) = [""] * len(asked), np.unique(asked, return_inverse=True)
    order = np.argsort(places, kind="stable")
    ends, grounds = np.searchsorted(places[order], np.arange(len(distinct) + 1)), _Grounds(jury, name)
    for piece in chunks(len(distinct), jury.items, None):
        scores = [jury._bench.new_scores(expert, distinct[piece]).numpy() for expert in jury.experts]
        for row, place in enumerate(range(len(distinct))[piece]):
            own = order[ends[place] : ends[place + 1]]
            for at, item, ground in zip(own, offered[own], grounds.of(distinct[place], offered[own]), strict=True):
                # Equal scores count against it, or an expert that knows nothing of the user would be named.
                ranks = [np.count_nonzero(each[row] >= each[row, item]) for each in scores]
                expert = f"{jury.experts[ranks.index(min(ranks))].settings._title} ranks it number {min(ranks):,}"
                held = scores[0][row, item] == -np.inf
                lines[at] = "Training holds this pair." if held else f"{ground}{expert} of the new items"
    return lines


class _Grounds:
    def __init__(self, jury: RankJury, name: Callable[[int], str]) -> None:
        self._witness, self._name, self._users = jury._bench.witness, name, jury._bench.witness.by_item

    def of(self, user: int, items: np.ndarray) -> list[str]:
        """The user's items by their cosine with each of `items`. With times, the latest count for up to thrice."""
        witness, span = self._witness, slice(*self._witness.x.indptr[user : user + 2])
        own = witness.x.indices[span]
        together = (self._users[items] @ self._users[own].T).toarray()
        ages = witness.ages[span] if "time" in witness.kinds else np.full(len(own), np.inf)
        leads = together / np.sqrt(witness.popularity[own]) * (1 + 2 ** (1 - ages / _RECENT))
        lines = []
        for counts, lead in zip(together, leads, strict=True):
            parts = [
                f"{self._name(int(own[at]))} ({'recent; ' * bool(ages[at] < _RECENT)}"
                f"{counts[at]:,} of its {witness.popularity[own[at]]:,} users have both)"
                for at in np.argsort(-lead, kind="stable")[:_MOST_ITEMS]
                if counts[at]
            ]
            lines.append(f"Because of {', '.join(parts)}; " * bool(parts))
        return lines
