"""The names that an interaction's columns go by, and what shows in the result if they were taken wrongly."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.data.coding import TELLING_ROWS, counts_rows
from pipelines.data.reading import Column, Source, look_alikes
from pipelines.data.reading.settings import SEPARATORS
from pipelines.data.reading.values import NO_NUMBER
from pipelines.tasks.coded import counted
from pipelines.tasks.rank.settings import InteractionSettings

USER = Column("user", aliases=("uid", ("customer", "client", "member", "visitor", "reviewer", "patient"), "account",
                               "session", "subject", "row", "u"))  # fmt: skip
ITEM = Column("item", aliases=("iid", ("movie", "product", "sku", "asin", "article", "book", "isbn", "song", "track"),
                               ("artist", "game", "video", "business"), "stock code", "code", "column",
                               "i"))  # fmt: skip
_VALUES, _VERDICTS = ("score", "stars", "overall", "value", "weight", "count"), ("label", "liked", "like", "clicked")
RATING = Column("rating", "number", aliases=(*_VALUES, *_VERDICTS), position=2, blank=True)
STRENGTH = replace(RATING, aliases=("weight", "strength", *_VALUES, "quantity", "plays", "clicks"), blank=False)
TIME = Column("time", "time", aliases=("timestamp", "datetime", "date", "ts", "t", "created at"), position=3)
VERDICT = replace(RATING, name="verdict", preferred=("rating",))
"""The ratings where no setting asks for them."""
_LONGEST_SCALE = 21
"""A third column without a name is taken for ratings if it has at most so many values."""


@dataclass(frozen=True)
class Verdicts:
    """What a block's ratings say, where no setting asks for them."""

    spellings: frozenset[str]
    """Enough of them to tell a scale from other numbers."""
    low: int = 0
    unrated: int = 0
    least: tuple[float, ...] = ()
    """The least rating, and the least above 0, as far as there are any."""


def verdicts(cells: pa.ChunkedArray, *, named: bool) -> Verdicts:
    texts, counts = pc.value_counts(cells).flatten()
    spellings = frozenset(texts[: _LONGEST_SCALE + 1].to_pylist())
    if not named and len(texts) > _LONGEST_SCALE:
        return Verdicts(spellings)
    ratings, unrated = Counter[float](), 0
    for text, count in zip(texts.to_pylist(), counts.to_pylist(), strict=True):
        unrated += count * bool(missing := re.match(NO_NUMBER, text))
        with suppress(ValueError):
            ratings[float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))] += count * (not missing)
    ratings = +ratings
    low = sum(count for rating, count in ratings.items() if rating <= 0)
    likes = [rating for rating in ratings if rating > 0]
    return Verdicts(spellings, low, unrated, tuple(min(own) for own in (list(ratings), likes) if own))


def dislikes(sources: Mapping[str, Source], blocks: Mapping[str, Sequence[Verdicts]]) -> list[str]:
    """A warning, if rows that count as likes are rated 0, below or not at all."""
    for split, own in blocks.items():
        source, ratings = sources[split], [rating for block in own for rating in block.least]
        if not source.parts[0].named and len({text for block in own for text in block.spellings}) > _LONGEST_SCALE:
            continue
        low, unrated = sum(block.low for block in own), sum(block.unrated for block in own)
        if (likes := [rating for rating in ratings if rating > 0]) and (low or unrated):
            found = [f"{counted(low, 'row')} rated 0 or less"] * bool(low)
            found += [f"{counted(unrated, 'row')} with no rating"] * bool(unrated)
            keep = "" if unrated else f", or min_rating={min(ratings):.15g} to keep them"
            return [
                f"{source.location.path}: {' and '.join(found)} in "
                f"{source.called(source.parts[0].places[VERDICT.name])} would count as likes; "
                f"set min_rating={min(likes):.15g} to leave them out{keep}."
            ]
    return []


def doubts(
    source: Source, settings: InteractionSettings, users: pa.Array, items: pa.Array, uses: np.ndarray
) -> list[str]:
    """Warnings on a table that has `uses` rows of each user."""
    found = look_alikes(users, "users") + look_alikes(items, "items")
    if source.parts[0].kind != "table":
        return found
    alone = uses.sum() >= TELLING_ROWS and uses.max() == 1
    if not settings.item_separator and (listing := _listing(items, alone)):
        return [*found, listing]
    if not alone or not source.unused or settings.user_column or settings.min_rating is not None:
        return found
    place, cures = source.places["user"], []
    if counts_rows(users.filter(uses > 0), int(uses.sum())):
        picks = "user_column" if source.parts[0].named else "user_column=2 item_column=3"
        cures.append(f"{picks} if that only numbers the rows")
    if not source.parts[0].named:
        cures += ["layout=matrix if there is a column for each item", "layout=lists if each row lists a user's items"]
    cure = ", or ".join(cures) or "user_column to the users' column"
    return [*found, f"Every user, from {source.called(place)}, has one row, so nothing can be held out; set {cure}."]


def _listing(items: pa.Array, alone: bool) -> str | None:
    """Cells that list items are many combinations of few pieces. `alone` says that each user has one row."""
    for name in ("comma", "semicolon", "pipe", "space")[: 4 if alone else 3]:
        if len(listing := items.filter(pc.match_substring(items, SEPARATORS[name]))) * 2 <= len(items):
            continue
        pieces = pc.utf8_trim(pc.split_pattern(items, SEPARATORS[name]).flatten(), " []{}'\"")
        distinct = pc.count_distinct(pieces).as_py()
        are_many = len(items) >= TELLING_ROWS and len(items) > 2 * distinct
        if are_many or len(pieces) >= (1.5 if alone else 3) * distinct:
            return (
                f"Items such as {listing[0].as_py()[:60]!r} look like lists of several items; "
                f"if they are, set item_separator={name}."
            )
    return None
