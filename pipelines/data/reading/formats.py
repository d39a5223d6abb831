"""The `Part` of each file format."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.reading import arrays
from pipelines.data.reading.columns import by_name
from pipelines.data.reading.converted import converted, is_convertible
from pipelines.data.reading.json_lines import JsonLinesPart, is_json_lines
from pipelines.data.reading.layout import detect_layout, expected
from pipelines.data.reading.parts import TOP_ROWS, Cells, Part, positions
from pipelines.data.reading.settings import Column, ReadSettings
from pipelines.data.reading.text import (
    Records,
    TextFile,
    counted_to_pairs,
    lists_to_pairs,
    split_records,
    triple_records,
)

_BLOCK_ROWS = 1 << 20
_CELL_NAMES = ("row", "column", "value")
_NOT_READ = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "an archive or a workbook; unpack it, or save the sheet as .xlsx or CSV",
    (b"\xfd7zX", b"7z\xbc\xaf", b"Rar!\x1a"): "packed in a way that is not read; unpack it, or compress it with gzip",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a pickle, which is never loaded; save it as Parquet or CSV",
    (b"\x89HDF", b"ARROW1", b"SQLite format 3"): "an HDF5, Feather or SQLite file; save the table as Parquet or CSV",
}
"""By first bytes: files that no setting of `encoding` would turn into text."""


def open_part(file: Location, root: str, columns: Sequence[Column], settings: ReadSettings, *, lists: bool) -> Part:
    try:
        with file.filesystem.open_input_stream(file.path, compression=None) as stream:
            start = stream.read(16)
    except OSError as error:
        raise UserError(f"{file.path} cannot be opened ({error}); check its permissions.") from None
    if is_convertible(file):
        file, settings = converted(file, settings)
        return _open_table_part(file, root, b"", columns, settings, lists=lists)
    if kind := arrays.array_format(file):
        return ArrayPart(file, kind, columns, settings)
    for starts, problem in _NOT_READ.items():
        if start.startswith(starts):
            raise UserError(f"{file.path} is {problem}.")
    return _open_table_part(file, root, start, columns, settings, lists=lists)


def _open_table_part(
    file: Location, root: str, start: bytes, columns: Sequence[Column], settings: ReadSettings, *, lists: bool
) -> Part:
    if settings.layout == "matrix":
        whole = settings.model_copy(update={"layout": "table", "header": True})
        return MatrixPart(_open_table_part(file, root, start, (), whole, lists=False), columns, settings)
    if start.startswith(b"PAR1") or file.path.lower().endswith(".parquet"):
        return ParquetPart(file, root, columns, settings, lists=lists)
    if is_json_lines(file, settings):
        return JsonLinesPart(file, columns, settings)
    return TextPart(file, columns, settings, lists=lists)


def _matrix_cure(names: Sequence[str], lists: bool) -> str:
    return ", or layout=matrix if there is a column for each item" * (lists and len(names) > 2)


class TextPart(Part):
    unit = "line"

    def __init__(self, file: Location, columns: Sequence[Column], settings: ReadSettings, *, lists: bool) -> None:
        super().__init__(file, columns, settings)
        self.layout = layout = detect_layout(file, columns, settings, lists=lists)
        self.header, self.kind, self.doubt = layout.header, layout.kind, layout.doubt
        self.counted, self._lists = layout.count is not None, lists
        self.is_csv = ".csv" in file.path.lower().rpartition("/")[2]
        cure = _matrix_cure(layout.names, lists and layout.header)
        cure += ", or header=false if that line is data" * (layout.header and settings.header is None)
        self.place(f"{file.path}, line {layout.first_line - layout.header}", layout.names, cure)

    def describe(self) -> str:
        return self.layout.describe()

    def estimated_rows(self) -> int:
        with closing(TextFile(self.file, self.settings.encoding)) as text:
            top = text.take(1 << 16)
        return self.file.filesystem.get_file_info(self.file.path).size * top.count("\n") // len(top)

    def cells(self, places: Mapping[str, int], *, small: bool = False) -> Iterator[Cells]:
        rows = 0
        with closing(TextFile(self.file, self.settings.encoding, small=small)) as text:
            while text.line < self.layout.first_line and text.take():
                pass
            blocks = triple_records(text) if self.kind == "ntriples" else split_records(text, self.layout.dialect)
            for records in blocks:
                if self.kind == "counted":
                    records = counted_to_pairs(self.file.path, records, self.layout.first_line)
                else:
                    records = lists_to_pairs(records) if self.kind == "lists" else self._checked(records)
                if len(records.lines):
                    rows += len(records.lines)
                    yield {name: records.column(place) for name, place in places.items()}, records.lines
        if self.layout.count not in (None, rows):
            line = self.layout.first_line - 1
            raise UserError(
                f"{self.file.path}, line {line}: this number, {self.layout.count}, is not that of the {rows:,} rows "
                f"below it; check that the file is whole, or set skip_lines={line}."
            )

    def _checked(self, records: Records) -> Records:
        width, widths = len(self.names), records.widths
        wrong = widths < (0 if self.settings.layout == "ragged" else width)
        if (widths > width).any() and self.settings.layout != "ragged":
            wrong |= records.filled_from(width)
        if wrong.any():
            raise self._misfit(records, int(wrong.argmax()))
        if self.named and width > 1:
            # Files that were joined end to end repeat their header.
            repeats = np.ones(len(widths), bool)
            for place, name in enumerate(self.names[self.layout.row_names :]):
                if repeats.any():
                    cells = pc.utf8_trim(records.column(place), " \ufeff")
                    repeats &= pc.equal(cells, name).to_numpy(zero_copy_only=False)
            return records.where(~repeats)
        return records

    def _misfit(self, records: Records, row: int) -> UserError:
        line, found, cure = records.lines[row], records.widths[row], "separator"
        if not self.layout.dialect.quotes and any(field.startswith('"') for field in records.fields[row].as_py()):
            cure = "quotes=true"
        elif line == self.layout.first_line and not self.header and found < len(self.names):
            cure = f"skip_lines={line} if it is a title"
        if max(2, sum(column.required for column in self.columns)) <= found < len(self.names):
            cure += ", or layout=ragged if rows may lack their last fields"
        if found == len(self.names) - 1:
            cure += "".join(column.other_cure for column in self.columns if column.required)
        if self._lists and not self.header:
            cure += ", or layout=lists if each line lists a user's items"
        what = ", ".join(self.names[:12]) if self.named else expected(self.columns)
        return UserError(
            f"{self.file.path}, line {line}: expected {len(self.names)} fields ({what}) but found {found}, "
            f"reading it as {self.describe()}; mend the line, or set {cure}."
        )


class ParquetPart(Part):
    def __init__(
        self, file: Location, root: str, columns: Sequence[Column], settings: ReadSettings, *, lists: bool
    ) -> None:
        super().__init__(file, columns, settings)
        with self._open() as parquet:
            stored = [name for name in parquet.schema_arrow.names if not name.startswith("__index_level_")]
        folders = (folder.partition("=") for folder in file.path[len(root) :].split("/")[:-1])
        self.partitions = {key: unquote(value) for key, sign, value in folders if sign and key not in stored}
        self.stored = (*stored, *self.partitions)
        self.place(file.path, self.stored, _matrix_cure(self.stored, lists))

    def describe(self) -> str:
        return "Parquet"

    def estimated_rows(self) -> int:
        with self._open() as parquet:
            return parquet.metadata.num_rows

    def cells(self, places: Mapping[str, int], *, small: bool = False) -> Iterator[Cells]:
        own = {name: self.stored[place] for name, place in places.items()}
        first, size = 1, TOP_ROWS if small else _BLOCK_ROWS
        with self._open() as parquet:
            for batch in parquet.iter_batches(size, columns=[*{*own.values()} - {*self.partitions}]):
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


class MatrixPart(Part):
    """A table with a column for each item, as a row for each cell that is neither empty nor 0."""

    kind = "matrix"

    def __init__(self, table: Part, columns: Sequence[Column], settings: ReadSettings) -> None:
        super().__init__(table.file, columns, settings)
        self.table, self.unit = table, table.unit
        self.labels = table.names if table.named else tuple(map(str, range(len(table.names))))
        # pandas stores its index in the last column of a Parquet file.
        named = by_name(self.labels, columns[:1]) if isinstance(table, ParquetPart) else {}
        self.ids = next(iter(named.values()), [0])[0] if table.named else None
        """The place of the rows' ids. Rows of an array have none, and are counted from 0."""
        self.place(self.file.path, _CELL_NAMES)

    def describe(self) -> str:
        return f"{self.table.describe()}; a matrix of {len(self.labels) - self.table.named:,} columns"

    def estimated_rows(self) -> int:
        return self.table.estimated_rows()

    def cells(self, places: Mapping[str, int], *, small: bool = False) -> Iterator[Cells]:
        others = [place for place in range(len(self.labels)) if place != self.ids]
        labels = pa.array([self.labels[place] for place in others], pa.string())
        passed = 0
        for cells, numbers in self.table.cells({str(place): place for place in range(len(self.labels))}, small=small):
            values = pa.concat_arrays([pa.array([], pa.string()), *(self.text(cells[str(place)]) for place in others)])
            blank = pc.match_substring_regex(values, r"(?i)^([-+]?0*[.,]?0*|nan?|null|false)$")
            rows, columns = np.nonzero(~blank.to_numpy(zero_copy_only=False).reshape(len(others), len(numbers)).T)
            if len(rows):
                found = (
                    pa.array(passed + rows) if self.ids is None else cells[str(self.ids)].take(rows),
                    labels.take(columns),
                    values.take(columns * len(numbers) + rows),
                )
                yield {name: found[place] for name, place in places.items()}, numbers[rows]
            passed += len(numbers)


class ArrayPart(Part):
    """An array's rows, or its nonzeros with their indices."""

    def __init__(self, file: Location, kind: str, columns: Sequence[Column], settings: ReadSettings) -> None:
        super().__init__(file, columns, settings)
        self.format, array = kind, arrays.load_array(file, kind, settings)
        self.shape = array.shape
        self.is_rows = arrays.holds_rows(array, settings)
        self.header, self.unit = not self.is_rows, "row" if self.is_rows else "entry"
        self.rows = len(array) if self.is_rows else len(arrays.nonzeros(file, array)[1])
        cell_names = _CELL_NAMES if array.ndim == 2 else (*(f"mode{m}" for m in positions(array.ndim)), "value")
        self.place(file.path, positions(array.shape[1]) if self.is_rows else cell_names)

    def describe(self) -> str:
        how = "" if self.is_rows else f", its nonzeros, counted from {arrays.first_index(self.format)}"
        return f"{arrays.FORMATS[self.format]} array of {' x '.join(f'{size:,}' for size in self.shape)}{how}"

    def estimated_rows(self) -> int:
        return self.rows

    def cells(self, places: Mapping[str, int], *, small: bool = False) -> Iterator[Cells]:
        array, size = arrays.load_array(self.file, self.format, self.settings), TOP_ROWS if small else _BLOCK_ROWS
        if self.is_rows:
            columns = list(array.astype(array.dtype.newbyteorder("="), copy=False).T)
        else:
            indices, values = arrays.nonzeros(self.file, array)
            columns = [*(index + arrays.first_index(self.format) for index in indices), values]
        for start in range(0, self.rows, size):
            cells = {name: pa.array(columns[place][start : start + size]) for name, place in places.items()}
            yield cells, 1 + np.arange(start, min(start + size, self.rows))
