"""From files of interactions to coded user-item pairs in three splits."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

import geoselect
from pipelines.base.progress import counted
from pipelines.base.storage import Location
from pipelines.data.executor import DataExecutor
from pipelines.data.reading import Source
from pipelines.tasks.contract import Summary
from pipelines.tasks.rank.holding_out import HOW, Draw, hold_out
from pipelines.tasks.rank.reading import read_interactions
from pipelines.tasks.rank.repeats import MERGES, OVERLAPS, Log
from pipelines.tasks.rank.settings import InteractionSettings
from pipelines.tasks.retrieval.coded import SPLITS, TIMED, Coded
from pipelines.tasks.retrieval.prepared import executor_for, settle

SCHEMA = {"user": "users", "item": "items"}
_DRIVERS_BYTES = 48
"""For each pair, while Ray Data prepares: its time, its turn and its weight, in memory and as Parquet."""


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

        whole, missing = "all" if "all" in tables else "train", [split for split in SPLITS[1:] if split not in tables]
        is_timed = "time" in sources[whole].columns
        log = Log(buckets, tables, sizes[1], is_ordered=is_timed or settings.split == "last")
        come_back, said = (bool(parent.repeats), []) if parent else log.come_back(whole, settings.repeats)
        notes += said
        merged = executor.map(lambda bucket: log.merge(bucket, come_back), range(buckets.count))
        executor.forget("dealt")
        if repeats := sum(map(read.rows, tables)) - sum(sum(lengths.values()) for lengths, _ in merged):
            warnings.append(f"Merged {counted(repeats, 'duplicate')} of a user-item pair into the first.")
        for (split, earlier), leaked in zip(OVERLAPS, np.sum([own for _, own in merged], 0).tolist(), strict=True):
            if leaked:
                subject = counted(leaked, f"{split} pair is", f"{split} pairs are")
                warnings.append(f"{subject} also in {earlier}, and left out of {split}: seen items are never ranked.")

        lengths, draw = [own[whole] for own, _ in merged], None
        if missing:
            pairs_of, earlier_split = partial(log.users_and_times, whole), parent.drawn_by if parent else None
            draw = hold_out(executor, lengths, pairs_of, missing, settings, is_timed=is_timed, parents=earlier_split)
        settled = settle(
            executor, buckets.count, lambda b: _split(executor, tables, whole, draw, sizes, b), SCHEMA, sizes, out
        )
        executor.forget("distinct", "drawn")
        is_ordered = log.is_ordered and (not draw or draw.split in TIMED)
        details = _details(executor, buckets.count, settled.counts, settings, is_ordered, is_update=bool(parent))
    if draw:
        taken = " and ".join(f"{settled.counts[split]:,} {split}" for split in missing)
        seed = f", split_seed={settings.split_seed}" * (draw.split not in ("moment", "last"))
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
    if sated := sum(settled.remembered) * (not come_back):
        warnings.append(f"{counted(sated, 'user has', 'users have')} seen every item.")
    counts = {
        **{name: len(own) for name, own in ids.items()},
        "interactions": sum(settled.counts.values()),
        **settled.counts,
        "duplicates": repeats,
        "users_with_every_item": sated,
        **{f"unseen_{name}": count for name, count in unseen.items()},
        **({"ordered": True, "repeats": come_back} if is_ordered else {}),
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
        repeats=come_back or None,
    )
    return coded, Summary(counts, notes, warnings)


def in_order(data: Coded, splits: Sequence[str]) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """The splits' pairs, weights and times. A user's equal times keep the order of the splits and files."""
    pairs, weights, times = data.joined(splits), data.detail("weight", splits), data.detail("time", splits)
    if (turns := data.detail("turn", splits)) is None or times is None:
        return pairs, weights, times
    places = np.repeat(range(len(splits)), [len(data.splits[split]) for split in splits])
    order = np.lexsort((turns, places, times, pairs[:, 0]))
    return pairs[order], None if weights is None else weights[order], times[order]


def interactions(data: Coded) -> geoselect.Interactions:
    """The training and validation pairs, for the library. Once the test is taken in, every query is of today."""
    pairs, weights, times = in_order(data, ("train", *data.refitted))
    return geoselect.Interactions(
        users=len(data.ids["users"]),
        items=len(data.ids["items"]),
        train=pairs,
        valid=data.validating,
        weights=weights,
        times=times,
        content=data.content("items"),
        user_content=data.content("users"),
        repeats=bool(data.repeats),
        asked_at_the_end=data.drawn_by == "moment" or "test" in data.refitted,
    )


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
        executor.put(f"details/{split}-{bucket}", {name: own[name] for name in MERGES if name in own.schema.names})
    keys = {split: own["key"].to_numpy() for split, own in splits.items()}
    _, counts = np.unique(np.concatenate(list(keys.values())) // sizes[1], return_counts=True)
    return keys, int((counts == sizes[1]).sum())


def _details(
    executor: DataExecutor,
    buckets: int,
    counts: dict[str, int],
    settings: InteractionSettings,
    is_ordered: bool,
    *,
    is_update: bool,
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

    columns: dict[str, np.ndarray] = {}
    if is_ordered:
        columns["turn"], times = gathered("turn").astype(np.int32), gathered("time")
        if not (lacking := np.isnan(times)).all():
            times[lacking] = np.nextafter(np.nanmax(times), np.inf)
            columns["time"] = times
        elif not is_update:
            columns["time"] = np.zeros(len(times))
    if settings.weighting != "equal":
        weights = gathered("rating")
        if (lacking := np.isnan(weights)).any():
            weights[lacking] = np.median(weights[: counts["train"]])
        columns["weight"] = np.log1p(weights, out=weights) if settings.weighting == "log" else weights
    return pa.table(columns) if columns else None
