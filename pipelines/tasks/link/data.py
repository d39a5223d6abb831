"""From files of triples to a coded graph in three splits."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

import geoselect
from pipelines.base.progress import counted
from pipelines.base.storage import Location
from pipelines.data.buckets import Buckets
from pipelines.data.coding import keys_among, rows_of_keys, starts_of_runs
from pipelines.data.executor import DataExecutor
from pipelines.data.reading import Source
from pipelines.tasks.contract import Summary
from pipelines.tasks.link.holding_out import hold_out
from pipelines.tasks.link.kinds import type_codes
from pipelines.tasks.link.reading import read_graph
from pipelines.tasks.link.settings import GraphSettings
from pipelines.tasks.retrieval.coded import SPLITS, Coded
from pipelines.tasks.retrieval.prepared import executor_for, settle

SCHEMA = {"head": "entities", "relation": "relations", "tail": "entities"}
_DRIVERS_BYTES = 16
"""For each triple, while Ray Data prepares: the split's random order, its inverse, the mirrors and the result."""
_OVERLAPS = (("valid", "train"), ("test", "train"), ("test", "valid"))


def graph_of(data: Coded) -> geoselect.Graph:
    entities, relations, _ = data.sizes
    mirrors_together = data.drawn_by == "mirrors" and "valid" in data.drawn
    rows, contents = (data.trained, data.validating), (data.content("entities"), data.content("relations"))
    return geoselect.Graph(entities, relations, *rows, type_codes(data), mirrors_together, *contents)


def code_graph(
    sources: dict[str, Source], settings: GraphSettings, out: Location | None = None, parent: Coded | None = None
) -> tuple[Coded, Summary]:
    """With `out`, Ray Data does the work and writes the rows there as shards; the result then holds none."""
    with executor_for(sources, out, _DRIVERS_BYTES) as executor:
        rows = read_graph(executor, sources, SCHEMA, settings, parent)
        read, ids, buckets, notes, warnings = rows.read, rows.ids, rows.buckets, rows.notes, rows.warnings
        sizes, tables = [len(ids[vocabulary]) for vocabulary in SCHEMA.values()], read.tables
        if not buckets.count:
            return rows.only_aside(SCHEMA), Summary({})

        distinct = executor.map(lambda bucket: _drop_repeats(buckets, tables, bucket), range(buckets.count))
        executor.forget("dealt")
        lengths, duplicates = {table: [own[table] for own in distinct] for table in tables}, 0
        for table in tables:
            if repeats := read.rows(table) - (kept := sum(lengths[table])):
                found = f"{read.rows(table):,} read, {counted(repeats, 'duplicate')}, {kept:,} kept"
                warnings.append(f"{'Triples' if table == 'all' else table}: {found}.")
                duplicates += repeats

        whole, missing = "all" if "all" in tables else "train", [split for split in SPLITS[1:] if split not in tables]
        if missing:
            mirrored = hold_out(executor, f"distinct/{whole}", lengths[whole], sizes, missing, settings)
        settled = settle(
            executor, buckets.count, lambda b: _split(executor, tables, whole, missing, b), SCHEMA, sizes, out
        )
        if missing:
            taken = " and ".join(f"{settled.counts[split]:,} {split}" for split in missing)
            among = f"{sum(lengths[whole]):,} (split_seed={settings.split_seed})"
            notes.append(f"{taken} triples were held out at random from {among}.")
            if mirrored:
                subject = counted(mirrored, "triple mirrors", "triples mirror")
                notes.append(f"{subject} another, under the same relation or an inverse, and each stays in its split.")
        for (split, earlier), shared in zip(_OVERLAPS, np.sum(settled.remembered, axis=0).tolist(), strict=True):
            if shared:
                subject = counted(shared, f"{split} triple is", f"{split} triples are")
                warnings.append(f"{subject} also in {earlier}, which flatters the figures; remove the overlap.")
        for name, singular in (("entities", "entity"), ("relations", "relation")):
            if settled.unseen[name].any():
                warnings.append(
                    _unseen(executor, buckets.count, sizes, ids[name], settled.unseen[name], name, singular)
                )
    counts = {
        **{name: len(own) for name, own in ids.items()},
        **settled.counts,
        "duplicates": duplicates,
        "unseen_entities": int(settled.unseen["entities"].sum()),
    }
    drawn_by = ("mirrors" if settings.mirrors == "together" else "random") if missing else None
    coded = Coded(SCHEMA, ids, settled.splits, missing, rows.aside, uncoded_aside=rows.uncoded_aside, drawn_by=drawn_by)
    return coded, Summary(counts, notes, warnings)


def _drop_repeats(buckets: Buckets, tables: Sequence[str], bucket: int) -> dict[str, int]:
    lengths = {}
    for table in tables:
        keys = np.sort(buckets.rows(table, bucket)["key"].to_numpy())
        keys = keys[starts_of_runs(keys)]
        buckets.executor.put(f"distinct/{table}-{bucket}", {"key": keys})
        lengths[table] = len(keys)
    return lengths


def _split(
    executor: DataExecutor, tables: Sequence[str], whole: str, missing: list[str], bucket: int
) -> tuple[dict[str, np.ndarray], list[int]]:
    """The bucket's keys by split, and the size of each overlap."""
    keys = {table: executor.array(f"distinct/{table}-{bucket}") for table in tables}
    if missing:
        triples, drawn = keys.pop(whole), executor.array("drawn/splits", bucket)
        keys |= {split: triples[drawn == number] for number, split in enumerate(["train", *missing])}
    for split in SPLITS[1:]:
        executor.put(f"held/{split}-{bucket}", {"key": keys[split]})
    return keys, [int(keys_among(keys[split], keys[earlier]).sum()) for split, earlier in _OVERLAPS]


def _unseen(
    executor: DataExecutor,
    buckets: int,
    sizes: Sequence[int],
    ids: pa.Array,
    unseen: np.ndarray,
    name: str,
    singular: str,
) -> str:
    columns = [place for place, vocabulary in enumerate(SCHEMA.values()) if vocabulary == name]
    executor.put("held/unseen", {"unseen": unseen})

    def count(bucket: int) -> list[int]:
        held = (rows_of_keys(executor.array(f"held/{split}-{bucket}"), sizes) for split in SPLITS[1:])
        return [executor.array("held/unseen")[rows[:, columns]].any(axis=1).sum() for rows in held]

    valid, test = np.sum(executor.map(count, range(buckets)), axis=0)
    return (
        f"{counted(int(unseen.sum()), f'unseen {singular}', f'unseen {name}')} (not in train, such as "
        f"{ids[int(unseen.argmax())].as_py()[:60]!r}) in {valid:,} valid and {test:,} test triples; "
        "these triples still count."
    )
