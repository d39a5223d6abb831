"""Which kind of data DATA is, and every file that goes with it."""

from __future__ import annotations

import re
from dataclasses import replace

from pyarrow.fs import FileType

from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.base.storage import Held, Location
from pipelines.data.coding import look_up
from pipelines.data.reading import (
    Column,
    ReadSettings,
    arrays,
    is_archive,
    is_unpacked,
    list_files,
    open_table,
    side_file,
    unpacked,
)
from pipelines.tasks.tensor import coordinates, documents, events, numbered
from pipelines.tasks.tensor.classes import CLASS, GROUP
from pipelines.tasks.tensor.corpus import Corpus, per_sample
from pipelines.tasks.tensor.settings import TensorData, listed

_ENDINGS = {"documents": r"\.zip", "tns": r"\.tns(\.\w+)?", "mtx": r"\.mtx(\.\w+)?", "array": arrays.ENDING}
NUMBERED = ("tns", "mtx", "array")
"""The sources whose indices are their own labels."""
_SAMPLE = Column("sample", aliases=("id", "document", "patient", "name"))


def _by_ending(name: str) -> str | None:
    return next((source for source, ending in _ENDINGS.items() if re.search(f"{ending}$", name.lower())), None)


def find_source(data: Location, settings: TensorData) -> tuple[str, Location]:
    """The kind of data, and the file or folder that holds it."""
    source = settings.source or ("events" if settings.events else "documents" if settings.text_column else None)
    if is_archive(data) and not _zips_documents(data, source, settings):
        data = unpacked(data)
    if storage.kind(data) != FileType.Directory:
        return source or _file_kind(data, settings), data
    if source == "events" or (source is None and events.is_eicu(data)):
        return "events", data
    names = storage.names(data)
    for kind in [source] if source else ("documents", "tns", "mtx"):
        found = [name for name in names if _by_ending(name) == kind]
        if len(found) > 1:
            raise UserError(f"{data.path} holds {', '.join(found[:5])}; give the path of one.")
        if found:
            return find_source(storage.child(data, found[0]), settings)
    if source:
        return source, data
    if len(documents.document_files(data)) > 1:
        return "documents", data
    if len(held := list_files(data)) == 1 and arrays.array_format(held[0]):
        return find_source(held[0], settings)
    files = [file.path.rpartition("/")[2].lower() for file in held]
    if len(files) > 1 and not all(name.endswith((".parquet", ".pq")) or name.startswith("part") for name in files):
        raise UserError(
            f"{data.path} holds {', '.join(names[:6])}; give the path of one table, "
            "or set events=TABLE.COLUMN,TABLE.COLUMN and key_column to join several."
        )
    return _table_kind(data, settings), data


def _zips_documents(archive: Location, source: str | None, settings: TensorData) -> bool:
    """Such an archive is read without unpacking it."""
    if _by_ending(archive.path) != "documents" or source not in (None, "documents") or settings.text_column:
        return False
    return len(documents.zipped_documents(archive)) > (source is None)


def _file_kind(file: Location, settings: TensorData) -> str:
    kind = _by_ending(file.path)
    if kind is None and storage.exists(file) and (found := arrays.array_format(file)):
        kind = "mtx" if found == "mtx" else "array"
    if kind is None and not isinstance(file, Held) and numbered.is_sptensor(file, settings):
        kind = "tns"
    return "table" if kind == "array" and settings.layout == "table" else kind or _table_kind(file, settings)


def _table_kind(table: Location, settings: TensorData) -> str:
    if settings.modes or settings.value_column:
        return "table"
    hints = [replace(column, required=False, position=10**6) for column in (documents.TEXT, coordinates.VALUE, CLASS)]
    found = open_table(table, hints, settings).columns
    return "documents" if "text" in found and "value" not in found else "table"


def is_text_files(location: Location, settings: TensorData) -> bool:
    """Whether documents are whole files, rather than the rows of a table."""
    if storage.kind(location) != FileType.Directory:
        lone = settings.source == "documents" and not settings.text_column and location.path.lower().endswith(".txt")
        return lone or _by_ending(location.path) == "documents"
    return not settings.text_column and bool(documents.document_files(location))


def side_reading(settings: TensorData) -> ReadSettings:
    """A side file shares the data's encoding and decimal mark. The rest is worked out from the file."""
    return ReadSettings(encoding=settings.encoding, decimal=settings.decimal)


def files_by_mode(data: Location, settings: TensorData, setting: str) -> list[tuple[str, Location]]:
    """The `MODE=FILE` pairs of a setting."""
    pairs = [item.partition("=") for item in listed(getattr(settings, setting))]
    pairs = [pair for pair in pairs if pair[1] or setting != "features"]
    if not all(mode and name for mode, _, name in pairs):
        raise UserError(f"{setting}={getattr(settings, setting)} must be MODE=FILE pairs, such as 2=words.csv.")
    return [(mode.strip(), side_file(data, name.strip(), setting)) for mode, _, name in pairs]


def _ignores_classes(settings: TensorData) -> bool:
    return (settings.labels or "").lower() == "none"


def input_files(data: Location, settings: TensorData) -> list[Location]:
    source, location = find_source(data, settings)
    if is_unpacked(location):
        roots = [data] if is_archive(data) else [storage.child(data, location.path.partition("/")[0])]
    elif source == "events":
        roots = events.event_tables(location, settings)
    elif source == "documents" and location.path == data.path and is_text_files(location, settings):
        roots = documents.document_files(location) or [location]
    else:
        roots = [location]
    if settings.labels and not _ignores_classes(settings):
        roots.append(side_file(data, settings.labels, "labels"))
    roots += [side_file(data, settings.context, "context")] if settings.context else []
    roots += [
        file
        for setting in ("cost_matrices", "embeddings", "features")
        for _, file in files_by_mode(data, settings, setting)
    ]
    return [file for root in roots for file in list_files(root)]


def read_corpus(
    data: Location, settings: TensorData, *, keep_repeats: bool = False, scratch: Location | None = None
) -> Corpus:
    """With a `scratch` folder that every node reaches, Ray Data reads a large table of cells and keeps it there."""
    source, location = find_source(data, settings)
    own = settings
    if settings.labels:  # The columns of classes and groups are then in that file.
        own = settings.model_copy(update={"label_column": None, "group_column": None})
    if source == "documents":
        read = documents.read_folder if is_text_files(location, own) else documents.read_table
        corpus = read(location, own, keep_repeats=keep_repeats)
    elif source == "events":
        corpus = events.read_events(location, own)
    else:
        readers = {"tns": numbered.read_tns, "table": coordinates.read_coordinates}
        corpus = readers.get(source, numbered.read_array)(location, own, scratch)
    if _ignores_classes(settings):
        return replace(corpus, classes=None, groups=None)
    return _with_labels(corpus, side_file(data, settings.labels, "labels"), settings) if settings.labels else corpus


def _with_labels(corpus: Corpus, file: Location, settings: TensorData) -> Corpus:
    sample = replace(_SAMPLE, aliases=(corpus.modes[0], *_SAMPLE.aliases))
    if corpus.source != "events":
        sample = sample.chosen(settings)
    columns = [sample, replace(CLASS, required=True).chosen(settings), GROUP.chosen(settings)]
    source = open_table(file, columns, side_reading(settings))
    table = source.read()
    rows = look_up(table["sample"], corpus.labels[0])
    if (rows < 0).all():
        raise UserError(
            f"{file.path} names none of the samples: it has {table['sample'][0].as_py()!r} where the data has "
            f"{corpus.labels[0][0].as_py()!r}; set sample_column, or put the samples first in modes."
        )
    warnings = [f"{(rows < 0).sum():,} rows of {file.path} name no sample of the data."] * bool((rows < 0).any())
    groups = per_sample(rows, table["group"], corpus.labels[0], "group") if "group" in source.columns else None
    return replace(
        corpus,
        classes=per_sample(rows, table["label"], corpus.labels[0], "label"),
        positive=None,
        groups=groups,
        notes=[*corpus.notes, source.note],
        warnings=[*corpus.warnings, *source.warnings, *warnings],
    )
