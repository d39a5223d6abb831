"""Opening files of triples, and reading their rows."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.base.progress import counted
from pipelines.base.storage import Location
from pipelines.data.buckets import Buckets, Schema, code_ids, read_blocks
from pipelines.data.coding import distinct_rows, keys_among, look_up, mostly_among, row_keys, understood
from pipelines.data.executor import DataExecutor
from pipelines.data.reading import Column, Source, find_splits, open_table, refuse_misspelt
from pipelines.data.reading.further import LABEL, NEGATION, holding, refuse_shared_ids
from pipelines.tasks.link.columns import COLUMNS, EDGE_LIST, with_further_columns
from pipelines.tasks.link.misreading import refuse_misreading
from pipelines.tasks.link.read_settings import GraphReadSettings, TripleSettings
from pipelines.tasks.retrieval.coded import Coded
from pipelines.tasks.retrieval.rows import CodedRows, coded_aside, rows_aside

ABSENT = "absent"
"""As `relation_column`, it says that the rows are edges of the one relation `EDGE`."""
EDGE = "linked_to"


def open_triples(
    location: Location, settings: TripleSettings, trained: TripleSettings | None = None, more: Sequence[Column] = ()
) -> Source:
    """Only the triples, whatever else the rows hold: for questions, and not for facts."""
    return _open(location, [*(column.chosen(settings, trained) for column in COLUMNS), *more], settings)


def open_facts(
    location: Location, settings: TripleSettings, trained: TripleSettings, more: Sequence[Column] = ()
) -> Source:
    """Triples that a `trained` model is given, with the columns that say whether they hold."""
    settings = TripleSettings(**trained.for_other_files() | settings.model_dump(exclude_unset=True))
    return with_further_columns(open_triples(location, settings, trained, more), settings, trained)


def open_splits(data: Location, settings: GraphReadSettings) -> dict[str, Source]:
    prefixes = (settings.head_prefix or "", "", settings.tail_prefix or "")
    columns = [replace(column.chosen(settings), prefix=text) for column, text in zip(COLUMNS, prefixes, strict=True)]
    if settings.relation_column == ABSENT:
        del columns[1]
    elif not settings.relation_column:
        columns[1] = replace(columns[1], other_cure=f", {EDGE_LIST}")
    sources: dict[str, Source] = {}
    for split, location in find_splits(data).items():
        source = _open(location, columns, settings, next(iter(sources.values()), None))
        sources[split] = with_further_columns(source, settings, None)
    return sources


def _open(location: Location, columns: list[Column], settings: TripleSettings, like: Source | None = None) -> Source:
    source = open_table(location, columns, settings, like=like)
    if source.parts[0].counted and not settings.relation_column:
        raise UserError(
            f"{location.path} begins with its number of rows, as OpenKE's files do; set relation_column=3 "
            "tail_column=2 for their order of head, tail, relation, or relation_column=2 for head, relation, tail."
        )
    return source


def read_false_triples(file: Location, data: Coded, trained: TripleSettings) -> tuple[np.ndarray, list[str]]:
    """The distinct ones whose ids the graph has, and warnings. The file shares the data's encoding.

    Where a column says which of its triples hold, only the others are taken.
    """
    try:
        source = open_facts(file, TripleSettings(encoding=trained.encoding), trained)
        table, warnings = source.read(), source.warnings
    except UserError as error:
        if not re.search(r"set \w+_columns?", str(error)):
            raise
        raise UserError(
            f"{error} This file takes no settings, so give it the columns head, relation, tail and perhaps label."
        ) from None
    if {LABEL.name, NEGATION.name} & {*source.columns} and not len(table := holding(table)[1]):
        raise UserError(f"{storage.show(file)} marks every triple as true; give the false ones.")
    rows = np.stack([look_up(table[name], data.ids[vocabulary]) for name, vocabulary in data.schema.items()], 1)
    if len(unknown := np.argwhere(rows < 0)):
        (row, column), strange = unknown[0].tolist(), (rows < 0).any(1)
        example = f"such as the {list(data.schema)[column]} {table[list(data.schema)[column]][row].as_py()[:60]!r}"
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


def read_graph(
    executor: DataExecutor,
    sources: dict[str, Source],
    schema: Schema,
    settings: GraphReadSettings,
    parent: Coded | None = None,
) -> CodedRows:
    """False triples are set aside, but for the test file's. Those that are added to a `parent` may all be false."""

    def sift(split: str, block: pa.Table) -> tuple[pa.Table, pa.Table | None, int]:
        if settings.relation_column == ABSENT:
            block = block.append_column("relation", pa.repeat(EDGE, len(block)))
        true, false = holding(block)
        return true, None if split == "test" else false, len(false)

    refuse_shared_ids(list(sources.values()), settings, ["head", "tail"])
    read, false_counts = read_blocks(executor, sources, schema, sift)
    for split, source in sources.items():
        if not read.rows(split) and not (parent and read.aside):
            place = source.places.get(LABEL.name, source.places.get(NEGATION.name, 0))
            raise UserError(
                f"{source.location.path}: {source.called(place)} marks every triple as false; "
                f"set ignore_columns={place + 1} if it means something else."
            )
    ids, uses, buckets = code_ids(executor, read)
    first = sources[read.tables[0]]
    for name, spelled in ids.items():
        refuse_misspelt(first.location.path, spelled, name, settings.tidy_ids)
    if read.blocks and settings.check_columns:
        is_familiar = parent is not None and mostly_among(ids["relations"], parent.ids["relations"])
        refuse_misreading(first, settings, ids, uses, is_familiar=is_familiar)
    notes, warnings = understood(sources)
    if false_count := sum(map(sum, false_counts.values())):
        notes.append(f"Set aside {counted(false_count, 'triple')} marked as false.")
    aside, uncoded_aside = coded_aside(rows_aside(executor, read), read, ids)
    if aside is not None and len(aside):
        _refuse_contradictions(first, buckets, aside, [ids[vocabulary] for vocabulary in schema.values()])
    return CodedRows(read, ids, buckets, notes, warnings, aside, uncoded_aside)


def _refuse_contradictions(source: Source, buckets: Buckets, false: np.ndarray, ids: Sequence[pa.Array]) -> None:
    executor, sizes = buckets.executor, list(map(len, ids))
    executor.put("false/keys", {"key": row_keys(false, sizes)})

    def also_false(bucket: int) -> np.ndarray:
        keys = np.concatenate([piece["key"].to_numpy() for table in buckets.tables.values() for piece in table(bucket)])
        return np.unique(keys[keys_among(keys, executor.array("false/keys"))])

    if len(both := np.concatenate(executor.map(also_false, range(buckets.count)))):
        codes = np.unravel_index(both[0], sizes)
        example = tuple(spelled[int(code)].as_py()[:60] for spelled, code in zip(ids, codes, strict=True))
        raise UserError(
            f"{source.location.path}: {counted(len(both), 'triple is', 'triples are')} marked both true and false, "
            f"such as {example}; keep one of the two rows."
        )
