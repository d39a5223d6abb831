"""Opening files of interactions, and reading their rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.buckets import Schema, code_ids
from pipelines.data.coding import TELLING_ROWS, counts_rows, mostly_among, understood
from pipelines.data.executor import DataExecutor
from pipelines.data.reading import Source, find_splits, open_table, refuse_misspelt
from pipelines.data.reading.further import refuse_shared_ids
from pipelines.data.reading.settings import SEPARATORS
from pipelines.tasks.rank.columns import ITEM, RATING, STRENGTH, TIME, USER, with_further_columns
from pipelines.tasks.rank.read_settings import InteractionReadSettings
from pipelines.tasks.rank.settings import InteractionSettings
from pipelines.tasks.rank.sifting import read_liked, sifting_report
from pipelines.tasks.retrieval.coded import SPLITS, TIMED, Coded
from pipelines.tasks.retrieval.rows import CodedRows, coded_aside, rows_aside

MOVIELENS_FILES = ("u.data", "ratings.dat", "ratings.csv")


def open_splits(data: Location, settings: InteractionSettings) -> dict[str, Source]:
    files = find_splits(data, MOVIELENS_FILES)
    sources: dict[str, Source] = {}
    for split, location in files.items():
        first = next(iter(sources.values()), None)
        sources[split] = source = open_interactions(location, settings, settings.split, like=first)
        needs_times = not first and settings.split in ("time", "moment") and len(files) < len(SPLITS)
        if needs_times and "time" not in source.columns:
            raise UserError(f"{location.path} has no 'time' column to split by; set time_column, or split=random.")
        if source.parts[0].kind in ("lists", "counted"):
            # Held-out lists of equal length would pass for a table.
            settings = settings.model_copy(update={"layout": source.parts[0].kind})
    return sources


def open_interactions(
    location: Location,
    settings: InteractionReadSettings,
    split: str,
    *,
    like: Source | None = None,
    trained: InteractionReadSettings | None = None,
    items: pa.Array | None = None,
) -> Source:
    """A table to train on; a held-out one, `like` that; or pairs that are given to a model `trained` on `items`."""
    columns = [USER, replace(ITEM, separator=settings.item_separator, known=items)]
    if settings.min_rating is not None:
        columns.append(replace(RATING, required=not trained))
    elif settings.weighting != "equal" and not settings.event_weights:
        columns.append(replace(STRENGTH, required=not (like or trained)))
    # Times matter only in the file that is to be split or trained on.
    timed = split != "random" and not like
    if split in TIMED and not like:
        columns.append(replace(TIME, required=False))
    source = open_table(location, [c.chosen(settings, trained) for c in columns], settings, lists=True, like=like)
    return with_further_columns(source, settings, trained, timed=timed, like=like)


def read_interactions(
    executor: DataExecutor,
    sources: dict[str, Source],
    schema: Schema,
    settings: InteractionSettings,
    parent: Coded | None = None,
) -> CodedRows:
    """Rows that are added to a `parent` are read by its neutral rating, and may all be dislikes."""
    refuse_shared_ids(list(sources.values()), settings, ["item"])
    read, tallies, neutral = read_liked(executor, sources, schema, settings, parent)
    ids, uses, buckets = code_ids(executor, read)
    first = sources[read.tables[0]]
    for name, spelled in ids.items():
        refuse_misspelt(first.location.path, spelled, name, settings.tidy_ids)
    is_familiar = parent is not None and mostly_among(ids["items"], parent.ids["items"])
    if read.blocks and settings.check_columns and first.parts[0].kind == "table" and not is_familiar:
        _refuse_misreading(first, settings, ids["users"], ids["items"], uses["user"])
    notes, warnings = understood(sources)
    sifting_notes, sifting_warnings = sifting_report(tallies, settings, neutral)
    dislikes = rows_aside(executor, read)
    if dislikes and not parent and _lists_every_pair(dislikes, ids, sum(map(read.rows, sources))):
        dislikes = dislikes.filter(~pc.field("blank"))
        sifting_notes.append("Every user has a row for every item, so a rating that is 0 or empty means not seen.")
    aside = coded_aside(dislikes, read, ids)
    return CodedRows(read, ids, buckets, notes + sifting_notes, warnings + sifting_warnings, *aside, neutral)


def _lists_every_pair(dislikes: pa.Table, ids: dict[str, pa.Array], likes: int) -> bool:
    """As a melted matrix does. If its empty cells counted as known, nothing would be left to recommend."""
    users, items = (pa.chunked_array([ids[f"{name}s"], *dislikes[name].chunks]).unique() for name in ("user", "item"))
    return len(users) > 1 and likes + len(dislikes) == len(users) * len(items)


def _refuse_misreading(
    source: Source, settings: InteractionSettings, users: pa.Array, items: pa.Array, uses: np.ndarray
) -> None:
    """What only all the rows can show, of a table that has `uses` rows of each user."""
    part, place = source.parts[0], source.places["user"]
    alone = uses.sum() >= TELLING_ROWS and uses.max() == 1
    if not settings.item_separator and not settings.item_column and (listing := _listing(items, alone)):
        raise UserError(f"{source.location.path}: {listing}, or item_column={source.places['item'] + 1} if not.")
    if not alone or settings.user_column or len(part.names) == 2:
        return
    if part.by_position:
        cure = (
            "user_column=2 item_column=3 if that only numbers the rows, layout=matrix if there is a column for each "
            "item, layout=lists if each row lists a user's items"
        )
    elif source.unused and counts_rows(users.filter(uses > 0), int(uses.sum())):
        cure = f"user_column={source.unused[0] + 1} or another column if that only numbers the rows"
    else:
        return
    raise UserError(
        f"{source.location.path}: every user, from {source.called(place)}, has one row; "
        f"set {cure}, or user_column={place + 1} if those are the users."
    )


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
                f"items such as {listing[0].as_py()[:60]!r} look like lists of several items; "
                f"if they are, set item_separator={name}"
            )
    return None
