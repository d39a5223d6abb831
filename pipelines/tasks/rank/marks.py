"""The place of each held-out item in its user's list."""

from __future__ import annotations

import numpy as np

from geoselect import RankEvaluation
from pipelines.tasks.contract import Marks
from pipelines.tasks.retrieval.coded import Coded


def rank_marks(result: RankEvaluation, data: Coded) -> Marks:
    """The metrics are means over users, so users are drawn. One with a `cutoff` is named by it, as `ndcg_20`."""
    pairs, order = data.by_ids(result.pairs)
    users = result.pairs[order, 0]
    places = np.searchsorted(result.users, users[np.diff(users, prepend=-1) != 0])
    each = {name.replace("_cut", f"_{result.cutoff}"): own[places] for name, own in result.by_user.items()}
    return Marks(
        pairs,
        {"rank": result.ranks[order]},
        "users",
        len(places),
        lambda drawn: {name: float(own @ drawn / drawn.sum()) for name, own in each.items()},
    )
