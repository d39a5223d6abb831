"""Pairs that are known now and were not in training."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from geoselect.rank.newcomers import Histories, Peers, RankHost
from geoselect.ranking import Known
from pipelines.base.storage import Location
from pipelines.data.reading import open_table
from pipelines.data.vocabulary import Vocabulary
from pipelines.tasks.coded import counted
from pipelines.tasks.contract import Request
from pipelines.tasks.rank.columns import ITEM, RATING, STRENGTH, TIME, USER
from pipelines.tasks.rank.settings import AskingSettings, Settings

_FOR_QUERIES_ALONE = {"separator", "header", "skip_lines", "quotes"}


def read_given(file: Location, request: Request, trained: Settings) -> tuple[pa.Table, list[str]]:
    """Rows of `user`, `item`, whether it is `liked` and its `weight`, the oldest first; and warnings."""
    own = request.settings(AskingSettings).model_dump(exclude=_FOR_QUERIES_ALONE, exclude_unset=True)
    reading, columns = AskingSettings(**own), [USER, ITEM]
    if trained.min_rating is not None or trained.weighting != "equal":
        columns.append(replace(STRENGTH if trained.min_rating is None else RATING, required=False))
    if trained.split != "random":
        columns.append(replace(TIME, required=False))
    source = open_table(file, [column.chosen(reading, trained) for column in columns], reading, lists=True)
    blocks = [block for part in source.parts for block in part.blocks()]
    table = pa.concat_tables(blocks) if blocks else pa.table(dict.fromkeys(("user", "item"), pa.array([], pa.string())))
    table = table.sort_by("time") if "time" in table.column_names else table
    ratings = table["rating"].to_numpy() if "rating" in table.column_names else np.full(len(table), np.nan)
    low = ratings < (-np.inf if trained.min_rating is None else trained.min_rating)
    if trained.weighting != "equal":
        low |= ratings <= 0
    weights = np.ones(len(table)) if trained.weighting == "equal" else ratings.clip(0)
    weights = np.log1p(weights) if trained.weighting == "log" else weights
    return pa.table({"user": table["user"], "item": table["item"], "liked": ~low, "weight": weights}), source.warnings


@dataclass(frozen=True)
class Given:
    """The given pairs under codes that go on from the model's."""

    users: Vocabulary
    items: Vocabulary
    pairs: np.ndarray
    weights: np.ndarray
    known: Known
    """Each user's items, liked or not."""
    telling: Known
    """Each user's rows of `pairs` that the model can learn from: those of liked, trained items."""
    new_items: np.ndarray
    trained_users: int
    peers: Peers | None = None

    @classmethod
    def of(cls, table: pa.Table, users: Vocabulary, items: Vocabulary, host: RankHost) -> Given:
        count, users, items = len(users), users.extended(table["user"]), items.extended(table["item"])
        pairs, liked = np.stack([users.codes(table["user"]), items.codes(table["item"])], 1), table["liked"].to_numpy()
        trained = (pairs[:, 1] < len(host.popularity)) & (host.popularity.take(pairs[:, 1], mode="clip") > 0)
        rows, fresh = np.flatnonzero(liked & trained), pairs[liked & ~trained]
        new_items, numbers = np.unique(fresh[:, 1], return_inverse=True)
        known, telling = Known(*pairs.T), Known(pairs[rows, 0], rows)
        given = cls(users, items, pairs, table["weight"].to_numpy(), known, telling, new_items, count)
        if not len(fresh):
            return given
        takers, places = np.unique(fresh[:, 0], return_inverse=True)
        peers = host.peers(given.histories(host, takers), np.stack([places, numbers], 1), len(new_items))
        return replace(given, peers=peers)

    def tells_of(self, users: np.ndarray) -> np.ndarray:
        return np.bincount(self.telling.pairs(users)[0], minlength=len(users)) > 0

    def histories(self, host: RankHost, users: np.ndarray) -> Histories:
        places, rows = self.telling.pairs(users)
        trained = np.where(users < self.trained_users, users, -1)
        return host.histories(trained, np.stack([places, self.pairs[rows, 1]], 1), self.weights[rows])

    def notes(self) -> list[str]:
        if not len(self.new_items):
            return []
        first = self.items.ids[int(self.new_items[0])].as_py()[:60]
        return [
            f"The given pairs have {counted(len(self.new_items), 'new item')}, such as {first!r}, "
            "scored by the trained items of their users."
        ]
