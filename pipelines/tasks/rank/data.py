"""From files of interactions to coded user-item pairs in three splits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

import geoselect
from pipelines.base.storage import Location
from pipelines.data.buckets import Buckets, code_ids
from pipelines.data.coding import keys_among, rows_of_keys, starts_of_runs, understood
from pipelines.data.crew import Crew
from pipelines.data.reading import Source, find_splits, open_table
from pipelines.tasks.coded import SPLITS, Coded, counted
from pipelines.tasks.contract import Summary
from pipelines.tasks.prepared import crew_for, settle
from pipelines.tasks.rank.columns import ITEM, RATING, STRENGTH, TIME, USER, VERDICT, doubts
from pipelines.tasks.rank.holding_out import HOW, Draw, hold_out
from pipelines.tasks.rank.settings import InteractionSettings
from pipelines.tasks.rank.sifting import read_liked

SCHEMA = {"user": "users", "item": "items"}
MOVIELENS_FILES = ("u.data", "ratings.dat", "ratings.csv")
_DRIVERS_BYTES = 40
"""For each pair, while Ray Data prepares: its time and its weight, in memory and as Parquet."""
_OVERLAPS = (("valid", "train"), ("test", "train"), ("test", "valid"))
_MERGES = {"time": np.minimum, "rating": np.add}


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
    sources: dict[str, Source], settings: InteractionSettings, out: Location | None = None
) -> tuple[Coded, Summary]:
    """With `out`, Ray Data does the work and writes the pairs there as shards; the result then holds none."""
    with crew_for(sources, out, _DRIVERS_BYTES) as crew:
        read, own_notes, own_warnings = read_liked(crew, sources, SCHEMA, settings)
        ids, uses, buckets = code_ids(crew, read)
        sizes, tables = [len(ids["users"]), len(ids["items"])], read.tables
        notes, warnings = understood(sources)
        notes += own_notes
        warnings += own_warnings + doubts(sources[tables[0]], settings, ids["users"], ids["items"], uses["user"])
        del uses

        merged = crew.map(lambda bucket: _merge_repeats(buckets, tables, bucket), range(buckets.count))
        aside = None if settings.min_rating is None else rows_of_keys(buckets.aside(), sizes)
        crew.forget("dealt")
        if repeats := sum(map(read.rows, tables)) - sum(sum(lengths.values()) for lengths, _ in merged):
            warnings.append(f"Merged {counted(repeats, 'duplicate')} of a user-item pair into the first.")
        for (split, earlier), leaked in zip(_OVERLAPS, np.sum([own for _, own in merged], 0).tolist(), strict=True):
            if leaked:
                subject = counted(leaked, f"{split} pair is", f"{split} pairs are")
                warnings.append(f"{subject} also in {earlier}, and left out of {split}: seen items are never ranked.")

        whole, missing = "all" if "all" in tables else "train", [split for split in SPLITS[1:] if split not in tables]
        lengths, draw = [own[whole] for own, _ in merged], None
        if missing:
            draw = hold_out(crew, lengths, lambda b: _times(crew.get(f"distinct/{whole}-{b}")), missing, settings)
        settled = settle(crew, buckets.count, lambda b: _split(crew, tables, whole, draw, sizes, b), SCHEMA, sizes, out)
        crew.forget("distinct", "drawn")
        details = _details(crew, buckets.count, settled.counts, settings)
    if missing:
        taken = " and ".join(f"{settled.counts[split]:,} {split}" for split in missing)
        seeded = f" (split_seed={settings.split_seed})" * (settings.split != "moment")
        notes.append(f"{taken} pairs were held out {HOW[settings.split]}{seeded}.")
    unseen = {name: int(own.sum()) for name, own in settled.unseen.items()}
    for name, count in unseen.items():
        if count:
            warnings.append(f"{counted(count, f'unseen {name[:-1]}')} (held out, and not in train); they still count.")
    if sated := sum(settled.remembered):
        warnings.append(f"{counted(sated, 'user has', 'users have')} seen every item.")
    counts = {
        **{name: len(own) for name, own in ids.items()},
        "interactions": sum(settled.counts.values()),
        **settled.counts,
        "duplicates": repeats,
        "users_with_every_item": sated,
        **{f"unseen_{name}": count for name, count in unseen.items()},
    }
    return Coded(SCHEMA, ids, settled.splits, missing, aside, details), Summary(counts, notes, warnings)


def interactions(data: Coded) -> geoselect.Interactions:
    """The training and validation pairs, for the library."""
    train, details = data.trained, data.details or pa.table({})
    given = {f"{name}s": details[name][: len(train)].to_numpy() for name in details.column_names}
    return geoselect.Interactions(data.sizes[0], data.sizes[1], train, data.validating, **given)


def _merge_repeats(buckets: Buckets, tables: Sequence[str], bucket: int) -> tuple[dict[str, int], list[int]]:
    """Keep the distinct pairs in sorted order, with their earliest time and summed rating, but no earlier table's.

    Gives how many are distinct in each table, and the size of each overlap.
    """
    merged = {}
    for table in tables:
        rows = buckets.rows(table, bucket)
        keys = rows["key"].to_numpy()
        order = np.argsort(keys, kind="stable")
        starts = np.flatnonzero(starts_of_runs(keys[order]))
        given = (name for name in _MERGES if name in rows.column_names)
        values = {name: _MERGES[name].reduceat(rows[name].to_numpy()[order], starts) for name in given}
        merged[table] = {"key": keys[order[starts]], **values}
    lengths, overlaps = {table: len(own["key"]) for table, own in merged.items()}, [0] * len(_OVERLAPS)
    for place, (split, earlier) in enumerate(_OVERLAPS):
        if split in merged and earlier in merged:
            leaked = keys_among(merged[split]["key"], merged[earlier]["key"])
            merged[split] = {name: column[~leaked] for name, column in merged[split].items()}
            overlaps[place] = int(leaked.sum())
    for table, columns in merged.items():
        buckets.crew.put(f"distinct/{table}-{bucket}", columns)
    return lengths, overlaps


def _times(pairs: pa.RecordBatch) -> np.ndarray:
    return np.nan_to_num(pairs["time"].to_numpy()) if "time" in pairs.schema.names else np.zeros(len(pairs))


def _split(
    crew: Crew, tables: Sequence[str], whole: str, draw: Draw | None, sizes: Sequence[int], bucket: int
) -> tuple[dict[str, np.ndarray], int]:
    """The bucket's keys by split, and how many of its users have seen every item."""
    splits = {table: crew.get(f"distinct/{table}-{bucket}") for table in tables}
    if draw is not None:
        pairs = splits.pop(whole)
        drawn = draw(bucket, pairs["key"].to_numpy() // sizes[1], _times(pairs))
        splits |= {split: pairs.filter(chosen) for split, chosen in drawn.items()}
    for split, own in splits.items():
        crew.put(f"details/{split}-{bucket}", {name: own[name] for name in _MERGES if name in own.schema.names})
    keys = {split: own["key"].to_numpy() for split, own in splits.items()}
    _, counts = np.unique(np.concatenate(list(keys.values())) // sizes[1], return_counts=True)
    return keys, int((counts == sizes[1]).sum())


def _details(crew: Crew, buckets: int, counts: dict[str, int], settings: InteractionSettings) -> pa.Table | None:
    """Held-out files count as later than train. If they have no strengths, their pairs weigh the median."""

    def gathered(name: str) -> np.ndarray:
        column = np.full(sum(counts.values()), np.nan)
        for place, split in enumerate(SPLITS):
            start = sum(counts[earlier] for earlier in SPLITS[:place])
            for bucket in range(buckets):
                if name in (piece := crew.get(f"details/{split}-{bucket}")).schema.names:
                    column[start : start + len(piece)] = piece[name].to_numpy()
                    start += len(piece)
        return column

    columns = {}
    if "time" in crew.get("details/train-0").schema.names:
        times = gathered("time")
        times[np.isnan(times)] = np.nextafter(np.nanmax(times), np.inf)
        columns["time"] = times
    if settings.weighting != "equal":
        weights = gathered("rating")
        if (lacking := np.isnan(weights)).any():
            weights[lacking] = np.median(weights[: counts["train"]])
        columns["weight"] = np.log1p(weights, out=weights) if settings.weighting == "log" else weights
    return pa.table(columns) if columns else None
