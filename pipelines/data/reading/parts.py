"""One file of a table, text or Parquet, read as blocks of the wanted columns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.reading.columns import place_columns
from pipelines.data.reading.layout import detect_layout, expected
from pipelines.data.reading.settings import Column, ReadSettings
from pipelines.data.reading.text import Records, TextFile, lists_to_pairs, split_records, triple_records
from pipelines.data.reading.values import BadCell, convert, shown_date_order

_PARQUET_BLOCK_ROWS = 1 << 20
_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

Cells = tuple[dict[str, pa.Array], np.ndarray]
"""A block's unconverted cells by wanted column, and its rows' numbers."""


class Part(ABC):
    """Holds no open file, so that it can be sent to a Ray task."""

    unit: str
    """What messages call a row's number."""
    names: tuple[str, ...]
    places: dict[str, int]
    kind = "table"
    doubt: str | None = None

    def __init__(self, file: Location, columns: Sequence[Column], settings: ReadSettings) -> None:
        self.file, self.columns, self.settings = file, tuple(columns), settings

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def estimated_rows(self) -> int: ...

    @abstractmethod
    def cells(self) -> Iterator[Cells]: ...

    def blocks(self) -> Iterator[pa.Table]:
        columns = [column for column in self.columns if column.name in self.places]
        settings = dict.fromkeys(self.places, self.settings)
        for column in columns:
            if column.kind == "time" and self.settings.date_order is None:
                order = shown_date_order(cells[column.name] for cells, _ in self.cells())
                settings[column.name] = self.settings.model_copy(update={"date_order": order})
        for cells, numbers in self.cells():
            try:
                block = {c.name: convert(cells[c.name], c, settings[c.name]) for c in columns}
            except BadCell as error:
                number = numbers[error.row]
                title = ", or set skip_lines if it is a title" if (self.unit, number) == ("line", 1) else ""
                raise UserError(f"{self.file.path}, {self.unit} {number}: {error}{title}.") from None
            yield pa.table(block)


def open_part(file: Location, root: str, columns: Sequence[Column], settings: ReadSettings, *, lists: bool) -> Part:
    try:
        with file.filesystem.open_input_stream(file.path, compression=None) as stream:
            start = stream.read(4)
    except OSError as error:
        raise UserError(f"{file.path} cannot be opened ({error}); check its permissions.") from None
    if start in _ARCHIVES:
        raise UserError(f"{file.path} is an archive or a workbook; unpack it, or save the sheet as CSV.")
    if start == b"\xfd7zX" or file.path.lower().endswith((".7z", ".tar", ".tar.gz", ".tgz", ".tar.bz2")):
        raise UserError(f"{file.path} is packed in a way that is not read; unpack it, or compress one file with gzip.")
    if start == b"PAR1" or file.path.lower().endswith(".parquet"):
        return ParquetPart(file, root, columns, settings)
    return TextPart(file, columns, settings, lists=lists)


class TextPart(Part):
    unit = "line"

    def __init__(self, file: Location, columns: Sequence[Column], settings: ReadSettings, *, lists: bool) -> None:
        super().__init__(file, columns, settings)
        self.layout = layout = detect_layout(file, columns, settings, lists=lists)
        self.names, self.kind, self.doubt = layout.names, layout.kind, layout.doubt
        where = f"{file.path}, line {layout.first_line - layout.header}"
        self.places = place_columns(where, self.names, columns, header=layout.header, guessed=settings.header is None)

    def describe(self) -> str:
        return self.layout.describe()

    def estimated_rows(self) -> int:
        with closing(TextFile(self.file, self.settings.encoding)) as text:
            top = text.take(1 << 16)
        return self.file.filesystem.get_file_info(self.file.path).size * top.count("\n") // len(top)

    def cells(self) -> Iterator[Cells]:
        with closing(TextFile(self.file, self.settings.encoding)) as text:
            while text.line < self.layout.first_line and text.take():
                pass
            blocks = triple_records(text) if self.kind == "ntriples" else split_records(text, self.layout.dialect)
            for records in blocks:
                records = lists_to_pairs(records) if self.kind == "lists" else self._checked(records)
                if len(records.lines):
                    yield {name: records.column(place) for name, place in self.places.items()}, records.lines

    def _checked(self, records: Records) -> Records:
        width, widths = len(self.names), records.widths
        wrong = widths < width
        if (widths > width).any():
            wrong |= records.filled_from(width)
        if wrong.any():
            row = int(wrong.argmax())
            what = ", ".join(self.names[:12]) if self.layout.header else expected(self.columns)
            cure = "skip_lines if it is a title" if records.lines[row] == self.layout.first_line else "separator"
            if not self.layout.dialect.quotes and any(f.startswith('"') for f in records.fields[row].as_py()):
                cure = "quotes=true"
            raise UserError(
                f"{self.file.path}, line {records.lines[row]}: expected {width} fields ({what}) but found "
                f"{widths[row]}, reading it as {self.describe()}; mend the line, or set {cure}."
            )
        if self.layout.header and width > 1:
            # Files that were joined end to end repeat their header.
            repeats = np.ones(len(widths), bool)
            for place, name in enumerate(self.names):
                if repeats.any():
                    cells = pc.utf8_trim(records.column(place), " \ufeff")
                    repeats &= pc.equal(cells, name).to_numpy(zero_copy_only=False)
            return records.where(~repeats)
        return records


class ParquetPart(Part):
    unit = "row"

    def __init__(self, file: Location, root: str, columns: Sequence[Column], settings: ReadSettings) -> None:
        super().__init__(file, columns, settings)
        with self._open() as parquet:
            stored = [name for name in parquet.schema_arrow.names if not name.startswith("__index_level_")]
        folders = (folder.partition("=") for folder in file.path[len(root) :].split("/")[:-1])
        self.partitions = {key: unquote(value) for key, sign, value in folders if sign and key not in stored}
        self.names = (*stored, *self.partitions)
        # A DataFrame without column names is stored with its positions as names.
        header = self.names != tuple(map(str, range(len(self.names))))
        self.places = place_columns(file.path, self.names, columns, header=header)

    def describe(self) -> str:
        return "Parquet"

    def estimated_rows(self) -> int:
        with self._open() as parquet:
            return parquet.metadata.num_rows

    def cells(self) -> Iterator[Cells]:
        own = {name: self.names[place] for name, place in self.places.items()}
        first = 1
        with self._open() as parquet:
            for batch in parquet.iter_batches(_PARQUET_BLOCK_ROWS, columns=[*{*own.values()} - {*self.partitions}]):
                for key, value in self.partitions.items():
                    cell = pa.scalar(None if value == "__HIVE_DEFAULT_PARTITION__" else value, pa.string())
                    batch = batch.append_column(key, pa.repeat(cell, len(batch)))
                yield {name: batch[stored] for name, stored in own.items()}, first + np.arange(len(batch))
                first += len(batch)

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            with self.file.filesystem.open_input_file(self.file.path) as stream:
                yield pq.ParquetFile(stream)
        except (pa.ArrowInvalid, OSError):
            raise UserError(f"{self.file.path} is not a whole Parquet file; write or copy it again.") from None
