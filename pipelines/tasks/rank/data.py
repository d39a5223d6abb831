"""From files of interactions to coded user-item pairs in three splits."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import geoselect
from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.coding import code_ids, look_up, read_blocks, row_keys, rows_among, starts_of_runs, understood
from pipelines.data.reading import Source, find_splits, open_table
from pipelines.tasks.coded import SPLITS, Coded, counted
from pipelines.tasks.contract import Summary
from pipelines.tasks.rank.columns import ITEM, RATING, STRENGTH, TIME, USER, VERDICT, dislikes, doubts
from pipelines.tasks.rank.holding_out import HOW, hold_out
from pipelines.tasks.rank.settings import InteractionSettings

SCHEMA = {"user": "users", "item": "items"}
MOVIELENS_FILES = ("u.data", "ratings.dat", "ratings.csv")


def open_splits(data: Location, settings: InteractionSettings) -> dict[str, Source]:
    files = find_splits(data, MOVIELENS_FILES)
    sources: dict[str, Source] = {}
    for split, location in files.items():
        columns, rated = [USER, replace(ITEM, separator=settings.item_separator)], settings.min_rating is not None
        if weighed := rated or settings.weighting != "equal":
            columns.append(RATING if rated else replace(STRENGTH, required=not sources))
        # Times matter only in the file that is to be split or trained on.
        if settings.split != "random" and not sources:
            columns.append(replace(TIME, required=len(files) < len(SPLITS)))
        columns = [column.chosen(settings) for column in columns]
        source = open_table(location, columns, settings, lists=True, like=next(iter(sources.values()), None))
        sources[split] = source if weighed else source.watching(VERDICT, settings.rating_column)
        if source.parts[0].kind == "lists":
            # Held-out lists of equal length would pass for a table.
            settings = settings.model_copy(update={"layout": "lists"})
    return sources


def code_interactions(
    sources: dict[str, Source], settings: InteractionSettings, *, on_ray: bool
) -> tuple[Coded, Summary]:
    tables = read_blocks(sources, on_ray=on_ray)
    notes, warnings = understood(sources)
    first, read = next(iter(sources)), sum(map(len, tables.values()))
    warnings += dislikes(sources, tables)
    low = []
    if settings.min_rating is not None:
        below = pc.field("rating") < settings.min_rating
        low = [table.filter(below) for split, table in tables.items() if split != "test"]
        unrated = sum(table["rating"].null_count for table in tables.values())
        tables = {split: _liked(table, sources[split], settings.min_rating) for split, table in tables.items()}
        dropped = read - unrated - sum(map(len, tables.values()))
        notes.append(f"Left out {counted(dropped, 'row')} with a rating below {settings.min_rating:g}.")
        warnings += [f"Left out {counted(unrated, 'row')} with no rating."] * bool(unrated)
    if settings.weighting != "equal":
        before = sum(map(len, tables.values()))
        tables = {split: _strong(table, sources[split]) for split, table in tables.items()}
        if dropped := before - sum(map(len, tables.values())):
            warnings.append(f"Left out {counted(dropped, 'row')} with a strength of 0 or less.")
    users, user_codes = code_ids(tables, ["user"])
    items, item_codes = code_ids(tables, ["item"])
    sizes = [len(users), len(items)]
    warnings += doubts(sources[first], settings, users, items, user_codes[first][:, 0])
    aside = np.concatenate([_known_pairs(table, users, items) for table in low]) if low else None

    splits, values = {}, {}
    for split, table in tables.items():
        pairs = np.hstack([user_codes[split], item_codes[split]])
        splits[split], values[split] = _merge_repeats(pairs, table, sizes)
    repeats = sum(map(len, tables.values())) - sum(map(len, splits.values()))
    if repeats:
        warnings.append(f"Merged {counted(repeats, 'duplicate')} of a user-item pair into the first.")
    for split, earlier in (("valid", "train"), ("test", "train"), ("test", "valid")):
        if split in splits and earlier in splits:
            leaked = rows_among(splits[split], splits[earlier], sizes)
            splits[split], values[split] = splits[split][~leaked], values[split][~leaked]
            if leaked.any():
                subject = counted(int(leaked.sum()), f"{split} pair is", f"{split} pairs are")
                warnings.append(f"{subject} also in {earlier}, and left out of {split}: seen items are never ranked.")

    if missing := [split for split in SPLITS[1:] if split not in splits]:
        whole = "all" if "all" in splits else "train"
        pairs, own = splits.pop(whole), values.pop(whole)
        for split, chosen in hold_out(pairs[:, 0], np.nan_to_num(own[:, 0]), missing, settings).items():
            splits[split], values[split] = pairs[chosen], own[chosen]
        taken = " and ".join(f"{len(splits[split]):,} {split}" for split in missing)
        seeded = f" (split_seed={settings.split_seed})" * (settings.split != "moment")
        notes.append(f"{taken} pairs were held out {HOW[settings.split]}{seeded}.")

    ids = {"users": users, "items": items}
    coded = Coded(SCHEMA, ids, {split: splits[split] for split in SPLITS}, missing, aside, _details(values, settings))
    unseen = {name: int((coded.seen(name) == 0).sum()) for name in coded.ids}
    for name, count in unseen.items():
        if count:
            warnings.append(f"{counted(count, f'unseen {name[:-1]}')} (held out, and not in train); they still count.")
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
        **{f"unseen_{name}": count for name, count in unseen.items()},
    }
    return coded, Summary(counts, notes, warnings)


def interactions(data: Coded) -> geoselect.Interactions:
    """The training and validation pairs, for the library."""
    train, details = data.trained, data.details or pa.table({})
    given = {f"{name}s": details[name][: len(train)].to_numpy() for name in details.column_names}
    return geoselect.Interactions(data.sizes[0], data.sizes[1], train, data.validating, **given)


def _liked(table: pa.Table, source: Source, least: float) -> pa.Table:
    liked = table.filter(pc.greater_equal(table["rating"], least))
    if not len(liked):
        highest = pc.max(table["rating"]).as_py()
        cure = "rating_column to another column" if highest is None else f"min_rating to {highest:g} or less"
        raise UserError(f"{source.location.path} has no rating of {least:g} or more; set {cure}.")
    return liked


def _strong(table: pa.Table, source: Source) -> pa.Table:
    strong = table.filter(pc.field("rating") > 0) if "rating" in table.column_names else table
    if not len(strong):
        raise UserError(f"{source.location.path} has no strength above 0; set rating_column to another column.")
    return strong


def _known_pairs(table: pa.Table, users: pa.Array, items: pa.Array) -> np.ndarray:
    """The codes of the rows whose user and item both have one."""
    pairs = np.stack([look_up(table["user"], users), look_up(table["item"], items)], axis=1)
    return pairs[(pairs >= 0).all(axis=1)]


def _merge_repeats(pairs: np.ndarray, table: pa.Table, sizes: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct pairs in sorted order, and [n, 2] each one's earliest time and summed rating, or NaN."""
    keys = row_keys(pairs, sizes)
    order = np.argsort(keys)
    starts = np.flatnonzero(starts_of_runs(keys[order]))
    values = np.full((len(starts), 2), np.nan)
    for place, (name, merge) in enumerate((("time", np.minimum), ("rating", np.add))):
        if name in table.column_names:
            values[:, place] = merge.reduceat(table[name].to_numpy()[order], starts)
    return pairs[order[starts]], values


def _details(values: dict[str, np.ndarray], settings: InteractionSettings) -> pa.Table | None:
    """Held-out files count as later than train. If they have no strengths, their pairs weigh the median."""
    (times, strengths), columns = np.concatenate([values[split] for split in SPLITS]).T, {}
    if not np.isnan(times).all():
        columns["time"] = np.nan_to_num(times, nan=np.nextafter(np.nanmax(times), np.inf))
    if settings.weighting != "equal":
        weights = np.nan_to_num(strengths, nan=np.median(values["train"][:, 1]))
        columns["weight"] = np.log1p(weights) if settings.weighting == "log" else weights
    return pa.table(columns) if columns else None
