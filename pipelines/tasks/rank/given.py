"""Pairs that are known now and were not in training."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from geoselect.rank.newcomers import Histories, Peers, RankFoldIn
from geoselect.ranking import Known
from pipelines.base.progress import counted
from pipelines.base.storage import Held, Location
from pipelines.data.reading import refuse_misspelt
from pipelines.data.reading.memory import Pairs
from pipelines.data.vocabulary import Vocabulary
from pipelines.tasks.contract import Request
from pipelines.tasks.rank.ratings import histogram
from pipelines.tasks.rank.read_settings import AskingSettings, InteractionReadSettings
from pipelines.tasks.rank.reading import open_interactions
from pipelines.tasks.rank.settings import Settings
from pipelines.tasks.rank.sifting import neutral_of, refuse_mixed_times, sift, sifting_report

_FOR_QUERIES_ALONE = {"separator", "header", "skip_lines", "quotes"}
_PLAIN = re.compile(r"\w[\w-]{0,99}", re.ASCII)
_OF_THE_RUN = {"min_rating", "low_ratings", "weighting", "event_weights"}


def are_plain(ids: Iterable[object]) -> bool:
    """Whether reading would leave them all as they are, which spares a small request the time that it takes."""
    return all(type(each) is str and _PLAIN.fullmatch(each) for each in ids)


def _plain_likes(given: Location, weight: float) -> pa.Table | None:
    lists = given.content if isinstance(given, Held) and isinstance(given.content, Pairs) else {}
    if not lists or not all(type(own) is list and own and are_plain([user, *own]) for user, own in lists.items()):
        return None
    users, items = zip(*((user, item) for user, own in lists.items() for item in own), strict=True)
    ids = {"user": pa.array(users, pa.string()), "item": pa.array(items, pa.string())}
    return pa.table(ids | {"liked": np.ones(len(items), bool), "weight": np.full(len(items), weight)})


def read_given(
    file: Location, request: Request, trained: Settings, neutral: float | None, items: pa.Array
) -> tuple[pa.Table, list[str]]:
    """Rows of `user`, `item`, whether it is `liked`, its `weight` and any `time`, the oldest like first; and warnings.

    They are read as the run's data was, whose `neutral` rating holds for them too.
    """
    weight = 1.0 if trained.weighting == "equal" else np.nan
    if not request.reading and not trained.item_type_column and (plain := _plain_likes(file, weight)):
        return plain, []
    asked = request.settings(AskingSettings).model_dump(exclude=_FOR_QUERIES_ALONE, exclude_unset=True)
    reading = InteractionReadSettings(**trained.model_dump(include=_OF_THE_RUN) | trained.for_other_files() | asked)
    source = open_interactions(file, reading, trained.split, trained=trained, items=items)
    blocks = list(source.stream())
    table = pa.concat_tables(blocks) if blocks else pa.table(dict.fromkeys(("user", "item"), pa.array([], pa.string())))
    for name in ("user", "item"):
        refuse_misspelt(file.path, table[name].unique(), f"{name}s", reading.tidy_ids)
    if neutral is None and "rating" in table.column_names:
        neutral = neutral_of(source, reading, histogram(table["rating"]))
    likes, dislikes, tally = sift(source, table, reading, neutral)
    refuse_mixed_times(source, tally.time_units)
    likes = likes.sort_by("time") if "time" in likes.column_names else likes
    weights = np.full(len(likes), weight)
    weights = likes["rating"].to_numpy() if "rating" in likes.column_names else weights
    weights = np.log1p(weights) if trained.weighting == "log" else weights
    pairs = pa.concat_tables([likes.select(["user", "item"]), dislikes.drop_columns("blank")])
    pairs = pairs.append_column("liked", pa.array(np.arange(len(pairs)) < len(likes)))
    pairs = pairs.append_column("weight", pa.array(np.pad(weights, (0, len(dislikes)))))
    if "time" in likes.column_names:
        pairs = pairs.append_column("time", pa.array(np.pad(likes["time"].to_numpy(), (0, len(dislikes)))))
    return pairs, source.warnings + sifting_report([tally], reading, neutral)[1]


@dataclass(frozen=True)
class Given:
    """The given pairs under codes that go on from the model's."""

    users: Vocabulary
    items: Vocabulary
    pairs: np.ndarray
    weights: np.ndarray
    times: np.ndarray | None
    known: Known
    """Each user's items that are no answers: the disliked ones and, unless users come back to items, the liked."""
    telling: Known
    """Each user's rows of `pairs` that the model can learn from: those of liked items that it has placed."""
    new_items: np.ndarray
    trained_users: int
    peers: Peers | None = None

    @classmethod
    def of(cls, table: pa.Table, users: Vocabulary, items: Vocabulary, fold_in: RankFoldIn, repeats: bool) -> Given:
        count, users, items = len(users), users.extended(table["user"]), items.extended(table["item"])
        pairs, liked = np.stack([users.codes(table["user"]), items.codes(table["item"])], 1), table["liked"].to_numpy()
        trained = np.isin(pairs[:, 1], np.flatnonzero(fold_in.placed))
        rows, fresh = np.flatnonzero(liked & trained), pairs[liked & ~trained]
        new_items, numbers = np.unique(fresh[:, 1], return_inverse=True)
        known, telling = Known(*pairs[~(liked & repeats)].T), Known(pairs[rows, 0], rows)
        times = table["time"].to_numpy() if "time" in table.column_names else None
        given = cls(users, items, pairs, table["weight"].to_numpy(), times, known, telling, new_items, count)
        if not len(fresh):
            return given
        takers, places = np.unique(fresh[:, 0], return_inverse=True)
        peers = fold_in.peers(given.histories(fold_in, takers), np.stack([places, numbers], 1), len(new_items))
        return replace(given, peers=peers)

    def tells_of(self, users: np.ndarray) -> np.ndarray:
        return np.bincount(self.telling.pairs(users)[0], minlength=len(users)) > 0

    def histories(self, fold_in: RankFoldIn, users: np.ndarray) -> Histories:
        places, rows = self.telling.pairs(users)
        trained = np.where(users < self.trained_users, users, -1)
        pairs, times = np.stack([places, self.pairs[rows, 1]], 1), None if self.times is None else self.times[rows]
        return fold_in.histories(trained, pairs, self.weights[rows], times)

    def notes(self) -> list[str]:
        if not len(self.new_items):
            return []
        first = self.items.ids[int(self.new_items[0])].as_py()[:60]
        return [
            f"The given pairs have {counted(len(self.new_items), 'new item')}, such as {first!r}, "
            "scored by the trained items of their users."
        ]
