"""From files of triples to a coded graph in three splits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

import geoselect
from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.buckets import Buckets, code_ids, read_blocks
from pipelines.data.coding import distinct_rows, keys_among, look_up, rows_of_keys, starts_of_runs, understood
from pipelines.data.crew import Crew
from pipelines.data.reading import Column, Source, find_splits, open_table
from pipelines.tasks.coded import SPLITS, Coded, counted
from pipelines.tasks.contract import Summary
from pipelines.tasks.link.columns import COLUMNS, doubts
from pipelines.tasks.link.holding_out import hold_out
from pipelines.tasks.link.kinds import type_codes
from pipelines.tasks.link.settings import GraphSettings, TripleSettings
from pipelines.tasks.prepared import crew_for, settle

SCHEMA = {"head": "entities", "relation": "relations", "tail": "entities"}
_DRIVERS_BYTES = 12
"""For each triple, while Ray Data prepares: the split's random order, its inverse, and the result."""
_OVERLAPS = (("valid", "train"), ("test", "train"), ("test", "valid"))


def open_triples(
    location: Location, settings: TripleSettings, trained: TripleSettings | None = None, more: Sequence[Column] = ()
) -> Source:
    return _open(location, [*(column.chosen(settings, trained) for column in COLUMNS), *more], settings)


def open_splits(data: Location, settings: GraphSettings) -> dict[str, Source]:
    prefixes = (settings.head_prefix or "", "", settings.tail_prefix or "")
    columns = [replace(column.chosen(settings), prefix=text) for column, text in zip(COLUMNS, prefixes, strict=True)]
    sources: dict[str, Source] = {}
    for split, location in find_splits(data).items():
        sources[split] = _open(location, columns, settings, next(iter(sources.values()), None))
    return sources


def _open(location: Location, columns: list[Column], settings: TripleSettings, like: Source | None = None) -> Source:
    source = open_table(location, columns, settings, like=like)
    if source.parts[0].counted and not settings.relation_column:
        raise UserError(
            f"{location.path} begins with its number of rows, as OpenKE's files do; set relation_column=3 "
            "tail_column=2 for their order of head, tail, relation, or relation_column=2 for head, relation, tail."
        )
    return source


def graph_of(data: Coded) -> geoselect.Graph:
    entities, relations, _ = data.sizes
    return geoselect.Graph(entities, relations, data.trained, data.validating, type_codes(data))


def read_false_triples(file: Location, data: Coded, trained: TripleSettings) -> tuple[np.ndarray, list[str]]:
    """The distinct ones whose ids the graph has, and warnings. The file shares the data's encoding."""
    source = open_triples(file, TripleSettings(encoding=trained.encoding), trained)
    table, warnings = source.read(), source.warnings
    rows = np.stack([look_up(table[name], data.ids[vocabulary]) for name, vocabulary in SCHEMA.items()], 1)
    if len(unknown := np.argwhere(rows < 0)):
        (row, column), strange = unknown[0].tolist(), (rows < 0).any(1)
        example = f"such as the {list(SCHEMA)[column]} {table[list(SCHEMA)[column]][row].as_py()[:60]!r}"
        if strange.all():
            raise UserError(
                f"{storage.show(file)}: every triple has an id that is not in the graph, {example}; "
                "spell the ids as in the training data, in the order head, relation, tail."
            )
        warnings.append(
            f"{storage.show(file)}: left out {counted(int(strange.sum()), 'triple')} with an id that is not in the "
            f"graph, {example}."
        )
        rows = rows[~strange]
    return distinct_rows(rows, data.sizes), warnings


def code_graph(
    sources: dict[str, Source], settings: GraphSettings, out: Location | None = None
) -> tuple[Coded, Summary]:
    """With `out`, Ray Data does the work and writes the rows there as shards; the result then holds none."""
    with crew_for(sources, out, _DRIVERS_BYTES) as crew:
        read, _ = read_blocks(crew, sources, SCHEMA)
        ids, uses, buckets = code_ids(crew, read)
        sizes, tables = [len(ids[vocabulary]) for vocabulary in SCHEMA.values()], read.tables
        notes, warnings = understood(sources)
        warnings += doubts(sources[tables[0]], settings, ids["entities"], ids["relations"], uses)
        del uses

        distinct = crew.map(lambda bucket: _drop_repeats(buckets, tables, bucket), range(buckets.count))
        crew.forget("dealt")
        lengths, duplicates = {table: [own[table] for own in distinct] for table in tables}, 0
        for table in tables:
            if repeats := read.rows(table) - (kept := sum(lengths[table])):
                found = f"{read.rows(table):,} read, {counted(repeats, 'duplicate')}, {kept:,} kept"
                warnings.append(f"{'Triples' if table == 'all' else table}: {found}.")
                duplicates += repeats

        whole, missing = "all" if "all" in tables else "train", [split for split in SPLITS[1:] if split not in tables]
        if missing:
            hold_out(crew, f"distinct/{whole}", lengths[whole], sizes, missing, settings)
        settled = settle(crew, buckets.count, lambda b: _split(crew, tables, whole, missing, b), SCHEMA, sizes, out)
        if missing:
            taken = " and ".join(f"{settled.counts[split]:,} {split}" for split in missing)
            among = f"{sum(lengths[whole]):,} (split_seed={settings.split_seed})"
            notes.append(f"{taken} triples were held out at random from {among}.")
        for (split, earlier), shared in zip(_OVERLAPS, np.sum(settled.remembered, axis=0).tolist(), strict=True):
            if shared:
                subject = counted(shared, f"{split} triple is", f"{split} triples are")
                warnings.append(f"{subject} also in {earlier}, which flatters the figures; remove the overlap.")
        for name, singular in (("entities", "entity"), ("relations", "relation")):
            if settled.unseen[name].any():
                warnings.append(_unseen(crew, buckets.count, sizes, ids[name], settled.unseen[name], name, singular))
    counts = {
        **{name: len(own) for name, own in ids.items()},
        **settled.counts,
        "duplicates": duplicates,
        "unseen_entities": int(settled.unseen["entities"].sum()),
    }
    return Coded(SCHEMA, ids, settled.splits, missing), Summary(counts, notes, warnings)


def _drop_repeats(buckets: Buckets, tables: Sequence[str], bucket: int) -> dict[str, int]:
    lengths = {}
    for table in tables:
        keys = np.sort(buckets.rows(table, bucket)["key"].to_numpy())
        keys = keys[starts_of_runs(keys)]
        buckets.crew.put(f"distinct/{table}-{bucket}", {"key": keys})
        lengths[table] = len(keys)
    return lengths


def _split(
    crew: Crew, tables: Sequence[str], whole: str, missing: list[str], bucket: int
) -> tuple[dict[str, np.ndarray], list[int]]:
    """The bucket's keys by split, and the size of each overlap."""
    keys = {table: crew.array(f"distinct/{table}-{bucket}") for table in tables}
    if missing:
        triples, drawn = keys.pop(whole), crew.array("drawn/splits", bucket)
        keys |= {split: triples[drawn == number] for number, split in enumerate(["train", *missing])}
    for split in SPLITS[1:]:
        crew.put(f"held/{split}-{bucket}", {"key": keys[split]})
    return keys, [int(keys_among(keys[split], keys[earlier]).sum()) for split, earlier in _OVERLAPS]


def _unseen(
    crew: Crew, buckets: int, sizes: Sequence[int], ids: pa.Array, unseen: np.ndarray, name: str, singular: str
) -> str:
    columns = [place for place, vocabulary in enumerate(SCHEMA.values()) if vocabulary == name]
    crew.put("held/unseen", {"unseen": unseen})

    def count(bucket: int) -> list[int]:
        held = (rows_of_keys(crew.array(f"held/{split}-{bucket}"), sizes) for split in SPLITS[1:])
        return [crew.array("held/unseen")[rows[:, columns]].any(axis=1).sum() for rows in held]

    valid, test = np.sum(crew.map(count, range(buckets)), axis=0)
    return (
        f"{counted(int(unseen.sum()), f'unseen {singular}', f'unseen {name}')} (not in train, such as "
        f"{ids[int(unseen.argmax())].as_py()[:60]!r}) in {valid:,} valid and {test:,} test triples; "
        "these triples still count."
    )
