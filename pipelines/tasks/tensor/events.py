"""Event tables joined on a key, as sample x code x code: a cell counts the sample's keys that have all its codes."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse
from pyarrow.fs import FileType

from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.coding import look_up
from pipelines.data.reading import Column, open_table
from pipelines.tasks.tensor.corpus import Baskets, Corpus, distinct_names, encode, per_sample
from pipelines.tasks.tensor.settings import TensorData, listed

EICU = {
    "events": "diagnosis.icd9code,medication.drugname",
    "key_column": "patientunitstayid",
    "sample_column": "patient.uniquepid",
    "outcome": "428,I50",
}
"""The defaults for a folder of eICU tables: patients, labelled by heart failure in ICD-9 or ICD-10."""


def _stem(name: str) -> str:
    return name.partition(".")[0].casefold()


def is_eicu(folder: Location) -> bool:
    return {"patient", "diagnosis", "medication"} <= set(map(_stem, storage.names(folder)))


def _resolved(folder: Location, settings: TensorData) -> TensorData:
    if storage.kind(folder) != FileType.Directory:
        raise UserError(f"{folder.path} is not a folder; give the folder that holds the event tables.")
    if settings.events is None and is_eicu(folder):
        unset = {name: value for name, value in EICU.items() if getattr(settings, name) is None}
        if settings.label_column or settings.labels:
            unset.pop("outcome", None)
        settings = settings.model_copy(update=unset)
    if not all("." in event for event in listed(settings.events) or [""]) or not settings.key_column:
        raise UserError(
            "Event tables need events=TABLE.COLUMN,TABLE.COLUMN and key_column, the column that joins them."
        )
    if settings.outcome and settings.label_column:
        raise UserError("Both outcome and label_column would give the classes; set only one.")
    return settings


def _wanted(settings: TensorData) -> dict[str, list[Column]]:
    """By table, the columns to read: the key, `code0` and so on for the modes, and `sample`, `label` and `group`."""
    events = listed(settings.events)
    picks = {f"code{mode}": (event, "events") for mode, event in enumerate(events)}
    for name in ("sample", "label", "group"):
        if pick := getattr(settings, f"{name}_column"):
            picks[name] = (pick if "." in pick else f"{_stem(events[0])}.{pick}", f"{name}_column")
    tables: dict[str, list[Column]] = {}
    for name, (pick, setting) in picks.items():
        column = Column(name, pick=pick.partition(".")[2], setting=setting, blank=name != "sample")
        tables.setdefault(_stem(pick), [Column("key", pick=settings.key_column, blank=True)])
        if name != "sample" or pick.partition(".")[2].casefold() != (settings.key_column or "").casefold():
            tables[_stem(pick)].append(column)
    return tables


def _find(folder: Location, table: str) -> Location:
    names = storage.names(folder)
    found = [name for name in names if _stem(name) == table]
    if len(found) != 1:
        raise UserError(
            f"{folder.path} has {len(found)} tables named {table} among {', '.join(names[:10])}; "
            "name each as TABLE.COLUMN, by its file's name without the ending."
        )
    return storage.child(folder, found[0])


def event_tables(folder: Location, settings: TensorData) -> list[Location]:
    return [_find(folder, table) for table in _wanted(_resolved(folder, settings))]


def read_events(folder: Location, settings: TensorData) -> Corpus:
    settings = _resolved(folder, settings)
    sources = [open_table(_find(folder, name), columns, settings) for name, columns in _wanted(settings).items()]
    tables = [source.read().filter(pc.field("key").is_valid()) for source in sources]
    notes, warnings = [source.note for source in sources], [text for source in sources for text in source.warnings]

    def having(column: str) -> pa.Table | None:
        return next((table for table in tables if column in table.column_names), None)

    _, keys = encode(pa.chunked_array([chunk for table in tables for chunk in table["key"].chunks], pa.string()))
    owner = keys
    if (table := having("sample")) is not None:
        owner = per_sample(look_up(table["key"], keys), table["sample"], keys, "sample", kind="Key")
    cases = None
    if settings.outcome:
        # A cell may list several codes, such as "428.0, I50.9".
        pattern = rf"(^|[,;|]\s*)({'|'.join(map(re.escape, listed(settings.outcome)))})"
        told = pc.match_substring_regex(tables[0]["code0"], pattern, ignore_case=True).fill_null(False)
        cases, tables[0] = tables[0]["key"].filter(told), tables[0].filter(pc.invert(told))
        notes.append(f"{len(cases):,} rows have the outcome {settings.outcome} and are left out of the tensor")

    events, tokens, labels = listed(settings.events), [], []
    for name in (f"code{mode}" for mode in range(len(events))):
        rows = next(table for table in tables if name in table.column_names).select(["key", name]).drop_null()
        codes, names = encode(rows[name])
        cells = np.ones(len(rows)), (look_up(rows["key"], keys), codes)
        tokens.append(scipy.sparse.csr_array(cells, shape=(len(keys), len(names))).sign())
        labels.append(names)
    # Decided after the outcome's rows are gone, so that being a sample at all says nothing about the class.
    joined = np.all([np.diff(matrix.indptr) > 0 for matrix in tokens], axis=0)
    owned = owner.is_valid().to_numpy(zero_copy_only=False)
    if (joined & ~owned).any():
        warnings.append(f"{(joined & ~owned).sum():,} keys have events but no sample, and were left out.")
    baskets = np.flatnonzero(joined & owned)
    if not len(baskets):
        raise UserError(f"No {settings.key_column} has a code in every table of events; check key_column.")
    owners, samples = encode(owner.take(baskets))
    notes.append(
        f"{len(baskets):,} of {len(keys):,} keys have a code in every table; they make {len(samples):,} samples"
    )

    def by_sample(column: str) -> pa.Array | None:
        if (rows := having(column)) is None:
            return None
        return per_sample(look_up(owner.take(look_up(rows["key"], keys)), samples), rows[column], samples, column)

    corpus = Corpus(
        "events",
        distinct_names(["sample", *(event.partition(".")[0] for event in events)]),
        [samples, *labels],
        Baskets(owners, len(samples), [matrix[baskets] for matrix in tokens], by_tfidf=False),
        by_sample("label"),
        by_sample("group"),
        notes,
        warnings,
    )
    if cases is None:
        return corpus
    is_case = pc.is_in(samples, value_set=owner.take(look_up(cases, keys)))
    return replace(corpus, classes=pc.if_else(is_case, "outcome", "no outcome"), positive="outcome")
