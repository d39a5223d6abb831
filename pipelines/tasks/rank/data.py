"""From files of interactions to coded user-item pairs in three splits."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.coding import code_ids, look_up, read_blocks, row_keys, rows_among, starts_of_runs
from pipelines.data.reading import Column, Source, find_splits, open_table
from pipelines.tasks.coded import SPLITS, Coded, counted
from pipelines.tasks.contract import Summary

if TYPE_CHECKING:
    from pipelines.tasks.rank.settings import InteractionSettings

SCHEMA = {"user": "users", "item": "items"}
MOVIELENS_FILES = ("u.data", "ratings.dat", "ratings.csv")
USER = Column("user", aliases=("uid", "customer", "client", "member", "visitor", "reviewer", "patient", "account",
                               "session", "row", "u"))  # fmt: skip
ITEM = Column("item", aliases=("iid", "movie", "product", "sku", "asin", "article", "book", "isbn", "song", "track",
                               "artist", "game", "video", "business", "stock code", "code", "column", "i"))  # fmt: skip
_RATING = Column("rating", "number", aliases=("score", "stars", "overall", "value", "weight", "count"), position=2)
_TIME = Column("time", "time", aliases=("timestamp", "datetime", "date", "ts", "t", "created at"), position=3)


def open_splits(data: Location, settings: InteractionSettings) -> dict[str, Source]:
    files = find_splits(data, MOVIELENS_FILES)
    sources: dict[str, Source] = {}
    for split, location in files.items():
        columns = [USER, ITEM] + [_RATING] * (settings.min_rating is not None)
        # Times matter only in the file that is to be split.
        columns += [_TIME] * (settings.split == "time" and not sources and len(files) < len(SPLITS))
        columns = [column.chosen(settings) for column in columns]
        sources[split] = source = open_table(location, columns, settings, lists=True)
        if source.parts[0].kind == "lists":
            # Held-out lists of equal length would pass for a table.
            settings = settings.model_copy(update={"layout": "lists"})
    return sources


def code_interactions(
    sources: dict[str, Source], settings: InteractionSettings, *, on_ray: bool
) -> tuple[Coded, Summary]:
    tables = read_blocks(sources, on_ray=on_ray)
    notes = [source.note for source in sources.values()]
    warnings = [warning for source in sources.values() for warning in source.warnings]
    low = []
    if settings.min_rating is not None:
        below = pc.field("rating") < settings.min_rating
        low = [table.filter(below) for split, table in tables.items() if split != "test"]
        before = sum(map(len, tables.values()))
        tables = {split: _liked(table, sources[split], settings.min_rating) for split, table in tables.items()}
        dropped = before - sum(map(len, tables.values()))
        notes.append(f"Left out {counted(dropped, 'row')} with a rating below {settings.min_rating:g}.")
    users, user_codes = code_ids(tables, ["user"])
    items, item_codes = code_ids(tables, ["item"])
    sizes = [len(users), len(items)]
    aside = np.concatenate([_known_pairs(table, users, items) for table in low]) if low else None

    splits, times = {}, {}
    for split, table in tables.items():
        pairs = np.hstack([user_codes[split], item_codes[split]])
        time = table["time"].to_numpy() if "time" in table.column_names else np.zeros(len(pairs))
        splits[split], times[split] = _merge_repeats(pairs, time, sizes)
    repeats = sum(map(len, tables.values())) - sum(map(len, splits.values()))
    if repeats:
        warnings.append(f"Merged {counted(repeats, 'duplicate')} of a user-item pair into the first.")
    for split, earlier in (("valid", "train"), ("test", "train"), ("test", "valid")):
        if split in splits and earlier in splits:
            leaked = rows_among(splits[split], splits[earlier], sizes)
            splits[split] = splits[split][~leaked]
            if leaked.any():
                subject = counted(int(leaked.sum()), f"{split} pair is", f"{split} pairs are")
                warnings.append(f"{subject} also in {earlier}, and left out of {split}: seen items are never ranked.")

    if missing := [split for split in SPLITS[1:] if split not in splits]:
        whole = "all" if "all" in splits else "train"
        splits |= _hold_out(splits.pop(whole), times[whole], missing, settings)
        taken = " and ".join(f"{len(splits[split]):,} {split}" for split in missing)
        how = "as each user's latest" if settings.split == "time" else "at random from each user's"
        notes.append(f"{taken} pairs were held out {how} (split_seed={settings.split_seed}).")

    coded = Coded(SCHEMA, {"users": users, "items": items}, {s: splits[s] for s in SPLITS}, missing, aside)
    for name in coded.ids:
        if unseen := int((coded.seen(name) == 0).sum()):
            warnings.append(f"{counted(unseen, f'unseen {name[:-1]}')} (held out, and not in train); they still count.")
    sated = int((np.bincount(coded.joined(SPLITS)[:, 0]) == len(items)).sum())
    if sated:
        warnings.append(f"{counted(sated, 'user has', 'users have')} seen every item.")
    counts = {
        "users": len(users),
        "items": len(items),
        "interactions": sum(map(len, coded.splits.values())),
        **{split: len(rows) for split, rows in coded.splits.items()},
        "duplicates": repeats,
        "users_with_every_item": sated,
    }
    return coded, Summary(counts, notes, warnings)


def _liked(table: pa.Table, source: Source, least: float) -> pa.Table:
    liked = table.filter(pc.greater_equal(table["rating"], least))
    if not len(liked):
        highest = pc.max(table["rating"]).as_py()
        raise UserError(
            f"{source.location.path} has no rating of {least:g} or more; set min_rating to {highest:g} or less."
        )
    return liked


def _known_pairs(table: pa.Table, users: pa.Array, items: pa.Array) -> np.ndarray:
    """The codes of the rows whose user and item both have one."""
    pairs = np.stack([look_up(table["user"], users), look_up(table["item"], items)], axis=1)
    return pairs[(pairs >= 0).all(axis=1)]


def _merge_repeats(pairs: np.ndarray, times: np.ndarray, sizes: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct pairs in sorted order, each with its earliest time."""
    keys = row_keys(pairs, sizes)
    order = np.argsort(keys)
    starts = np.flatnonzero(starts_of_runs(keys[order]))
    return pairs[order[starts]], np.minimum.reduceat(times[order], starts)


def _hold_out(
    pairs: np.ndarray, times: np.ndarray, splits: list[str], settings: InteractionSettings
) -> dict[str, np.ndarray]:
    """Draw the missing splits from the end of each user's pairs, ordered by time and, among equal times, at random."""
    users = pairs[:, 0]
    order = np.lexsort((np.random.default_rng(settings.split_seed).permutation(len(pairs)), times, users))
    counts = np.bincount(users)
    from_end = np.empty(len(pairs), np.int64)
    from_end[order] = np.cumsum(counts)[users] - 1 - np.arange(len(pairs))

    shares = {"test": settings.test_share, "valid": settings.valid_share}
    whole = 1 - sum(share for split, share in shares.items() if split not in splits)
    held_out, taken = {}, np.zeros_like(counts)
    for split in (split for split in shares if split in splits):
        wanted = np.floor(counts * shares[split] / whole + 0.5 + 1e-9).astype(np.int64)
        until = np.minimum(taken + wanted, counts - 1)
        held_out[split] = pairs[(from_end >= taken[users]) & (from_end < until[users])]
        taken = until
    return {"train": pairs[from_end >= taken[users]], **held_out}
