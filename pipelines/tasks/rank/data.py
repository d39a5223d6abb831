"""From files of interactions to coded user-item pairs in three splits."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

import geoselect
from pipelines.base.progress import counted
from pipelines.base.storage import Location
from pipelines.data.buckets import Buckets
from pipelines.data.coding import keys_among, starts_of_runs
from pipelines.data.executor import DataExecutor
from pipelines.data.reading import Source
from pipelines.tasks.contract import Summary
from pipelines.tasks.rank.holding_out import HOW, Draw, hold_out
from pipelines.tasks.rank.reading import read_interactions
from pipelines.tasks.rank.settings import InteractionSettings
from pipelines.tasks.retrieval.coded import SPLITS, TIMED, Coded
from pipelines.tasks.retrieval.prepared import executor_for, settle

SCHEMA = {"user": "users", "item": "items"}
_DRIVERS_BYTES = 40
"""For each pair, while Ray Data prepares: its time and its weight, in memory and as Parquet."""
_OVERLAPS = (("valid", "train"), ("test", "train"), ("test", "valid"))
_MERGES = {"time": np.minimum, "rating": np.add}


def code_interactions(
    sources: dict[str, Source], settings: InteractionSettings, out: Location | None = None, parent: Coded | None = None
) -> tuple[Coded, Summary]:
    """With `out`, Ray Data does the work and writes the pairs there as shards; the result then holds none."""
    with executor_for(sources, out, _DRIVERS_BYTES) as executor:
        rows = read_interactions(executor, sources, SCHEMA, settings, parent)
        read, ids, buckets, notes, warnings = rows.read, rows.ids, rows.buckets, rows.notes, rows.warnings
        sizes, tables = [len(ids["users"]), len(ids["items"])], read.tables
        if not buckets.count:
            return rows.only_aside(SCHEMA), Summary({})

        merged = executor.map(lambda bucket: _merge_repeats(buckets, tables, bucket), range(buckets.count))
        executor.forget("dealt")
        if repeats := sum(map(read.rows, tables)) - sum(sum(lengths.values()) for lengths, _ in merged):
            warnings.append(f"Merged {counted(repeats, 'duplicate')} of a user-item pair into the first.")
        for (split, earlier), leaked in zip(_OVERLAPS, np.sum([own for _, own in merged], 0).tolist(), strict=True):
            if leaked:
                subject = counted(leaked, f"{split} pair is", f"{split} pairs are")
                warnings.append(f"{subject} also in {earlier}, and left out of {split}: seen items are never ranked.")

        whole, missing = "all" if "all" in tables else "train", [split for split in SPLITS[1:] if split not in tables]
        lengths, draw = [own[whole] for own, _ in merged], None
        if missing:
            pairs_of = partial(_users_and_times, executor, whole, sizes[1])
            is_timed, earlier_split = "time" in sources[whole].columns, parent.drawn_by if parent else None
            draw = hold_out(executor, lengths, pairs_of, missing, settings, is_timed=is_timed, parents=earlier_split)
        settled = settle(
            executor, buckets.count, lambda b: _split(executor, tables, whole, draw, sizes, b), SCHEMA, sizes, out
        )
        executor.forget("distinct", "drawn")
        details = _details(executor, buckets.count, settled.counts, settings, timed=not draw or draw.split in TIMED)
    if draw:
        taken = " and ".join(f"{settled.counts[split]:,} {split}" for split in missing)
        seed = f", split_seed={settings.split_seed}" * (draw.split != "moment")
        reason = f", since {draw.reason}" * bool(draw.reason)
        notes.append(f"{taken} pairs were held out {HOW[draw.split]} (split={draw.split}{seed}){reason}.")
    unseen = {name: int(own.sum()) for name, own in settled.unseen.items()}
    newcomers_apart = settings.newcomers == "apart"
    for name, count in unseen.items():
        if count:
            fate = "`evaluate` gives their figures apart" if name == "users" and newcomers_apart else "they still count"
            # After a moment, new users and items are to be expected.
            said = notes if draw and draw.split == "moment" else warnings
            said.append(f"{counted(count, f'unseen {name[:-1]}')} (held out, and not in train); {fate}.")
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
    coded = Coded(
        SCHEMA,
        ids,
        settled.splits,
        missing,
        rows.aside,
        details,
        uncoded_aside=rows.uncoded_aside,
        neutral_rating=rows.neutral_rating,
        drawn_by=draw.split if draw else None,
        newcomers_apart=newcomers_apart,
    )
    return coded, Summary(counts, notes, warnings)


def interactions(data: Coded) -> geoselect.Interactions:
    """The training and validation pairs, for the library."""
    weights, times = map(data.trained_detail, ("weight", "time"))
    (users, items), contents = data.sizes, (data.content("items"), data.content("users"))
    return geoselect.Interactions(users, items, data.trained, data.validating, weights, times, *contents)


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
        buckets.executor.put(f"distinct/{table}-{bucket}", columns)
    return lengths, overlaps


def _users_and_times(executor: DataExecutor, table: str, items: int, bucket: int) -> tuple[np.ndarray, np.ndarray]:
    pairs = executor.get(f"distinct/{table}-{bucket}")
    users = pairs["key"].to_numpy() // items
    times = np.nan_to_num(pairs["time"].to_numpy()) if "time" in pairs.schema.names else np.zeros(len(pairs))
    return users - users[:1], times


def _split(
    executor: DataExecutor, tables: Sequence[str], whole: str, draw: Draw | None, sizes: Sequence[int], bucket: int
) -> tuple[dict[str, np.ndarray], int]:
    """The bucket's keys by split, and how many of its users have seen every item."""
    splits = {table: executor.get(f"distinct/{table}-{bucket}") for table in tables}
    if draw is not None:
        pairs = splits.pop(whole)
        places = draw.places(bucket)
        splits |= {split: pairs.filter(places == place) for place, split in enumerate(SPLITS) if split not in splits}
    for split, own in splits.items():
        executor.put(f"details/{split}-{bucket}", {name: own[name] for name in _MERGES if name in own.schema.names})
    keys = {split: own["key"].to_numpy() for split, own in splits.items()}
    _, counts = np.unique(np.concatenate(list(keys.values())) // sizes[1], return_counts=True)
    return keys, int((counts == sizes[1]).sum())


def _details(
    executor: DataExecutor, buckets: int, counts: dict[str, int], settings: InteractionSettings, *, timed: bool
) -> pa.Table | None:
    """Held-out files count as later than train. If they have no strengths, their pairs weigh the median."""

    def gathered(name: str) -> np.ndarray:
        column = np.full(sum(counts.values()), np.nan)
        for place, split in enumerate(SPLITS):
            start = sum(counts[earlier] for earlier in SPLITS[:place])
            for bucket in range(buckets):
                if name in (piece := executor.get(f"details/{split}-{bucket}")).schema.names:
                    column[start : start + len(piece)] = piece[name].to_numpy()
                    start += len(piece)
        return column

    columns = {}
    if timed and "time" in executor.get("details/train-0").schema.names:
        times = gathered("time")
        times[np.isnan(times)] = np.nextafter(np.nanmax(times), np.inf)
        columns["time"] = times
    if settings.weighting != "equal":
        weights = gathered("rating")
        if (lacking := np.isnan(weights)).any():
            weights[lacking] = np.median(weights[: counts["train"]])
        columns["weight"] = np.log1p(weights, out=weights) if settings.weighting == "log" else weights
    return pa.table(columns) if columns else None
