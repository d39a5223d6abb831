"""One file of a table, read as blocks of the wanted columns, whatever its format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.reading.columns import by_name, place_columns
from pipelines.data.reading.settings import SEPARATORS, Column, ReadSettings
from pipelines.data.reading.spelling import all_protected, has_protected, unprotected
from pipelines.data.reading.values import BadCell, convert, shown_date_order, shown_decimal

Cells = tuple[dict[str, pa.Array], np.ndarray]
"""A block's unconverted cells by wanted column, and its rows' numbers."""
TOP_ROWS = 1024


class Part(ABC):
    """Holds no open file, so that it can be sent to a Ray task."""

    unit = "row"
    """What messages call a row's number."""
    names: tuple[str, ...]
    """The header's, or positions from 1."""
    places: dict[str, int]
    header = True
    """Whether a row of the file names or numbers the columns."""
    kind = "table"
    counted = False
    """Whether the file begins with its number of rows."""
    is_csv = False
    doubt: str | None = None

    def __init__(self, file: Location, columns: Sequence[Column], settings: ReadSettings) -> None:
        self.file, self.columns, self.settings = file, tuple(columns), settings

    @property
    def named(self) -> bool:
        return self.names != positions(len(self.names))

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def estimated_rows(self) -> int: ...

    @abstractmethod
    def cells(self, places: Mapping[str, int], *, small: bool = False) -> Iterator[Cells]:
        """`small` blocks are for a look at the top."""

    def place(self, where: str, names: Sequence[str], other_cure: str = "") -> None:
        """Find the wanted columns. pandas names columns by their positions from 0 if they have no names."""
        self.names = positions(len(names)) if list(names) == [str(i) for i in range(len(names))] else tuple(names)
        self.places = place_columns(
            where, self.names, self.columns, self.look, header=self.named, other_cure=other_cure
        )

    @property
    def by_position(self) -> bool:
        """Whether only their places say which columns hold the ids."""
        ids = [column for column in self.columns if column.required and column.kind == "id"]
        is_named = self.named and by_name(self.names, ids, plurals=True)
        return self.kind == "table" and not is_named and not any(column.pick for column in ids)

    def look(self, places: Sequence[int], *, small: bool = False) -> Iterator[pa.Table]:
        """Blocks of the columns at `places`, as trimmed text."""
        for cells, _ in self.cells({str(place): place for place in places}, small=small):
            yield pa.table({name: self.text(column) for name, column in cells.items()})

    def text(self, cells: pa.Array) -> pa.Array:
        """Empty for cells that have no spelling, such as lists."""
        try:
            return pc.utf8_trim_whitespace(convert(cells, Column("cell", "text"), self.settings))
        except BadCell:
            return pa.repeat("", len(cells))

    @cached_property
    def _protects_ids(self) -> bool:
        ids = [column.name for column in self.columns if column.kind == "id" and column.name in self.places]
        return all_protected(self.look([self.places[name] for name in ids]))

    def blocks(self) -> Iterator[pa.Table]:
        return (block for block, _ in self.numbered_blocks())

    def numbered_blocks(self, *, small: bool = False) -> Generator[tuple[pa.Table, np.ndarray]]:
        columns = [column for column in self.columns if column.name in self.places]
        settings = dict.fromkeys(self.places, self.settings)
        marked = set(self.places if self.settings.decimal else ())
        for column in columns:
            if column.kind == "time" and self.settings.date_order is None:
                order = shown_date_order(cells[column.name] for cells, _ in self.cells(self.places, small=small))
                settings[column.name] = self.settings.model_copy(update={"date_order": order})
        for cells, numbers in self.cells(self.places, small=small):
            for column in columns:
                if column.separator:
                    cells, numbers = _one_a_row(cells, numbers, column, self.text(cells[column.name]))
            block = {}
            for column in columns:
                name = column.name
                if column.kind == "number" and name not in marked and _has_commas(cells[name]):
                    marked.add(name)
                    texts = (text.column(0) for text in self.look([self.places[name]], small=small))
                    settings[name] = self.settings.model_copy(update={"decimal": shown_decimal(texts)})
                if column.kind == "id" and self.is_csv and has_protected(cells[name]) and self._protects_ids:
                    cells[name] = unprotected(cells[name])
                try:
                    block[name] = convert(cells[name], column, settings[name])
                except BadCell as error:
                    number = numbers[error.row]
                    title = ", or set skip_lines=1 if it is a title" if (self.unit, number) == ("line", 1) else ""
                    where = f"{self.file.path}, {self.unit} {number}"
                    raise UserError(f"{where}: {error}{column.other_cure}{title}.") from None
            for column in columns:
                if column.type_of:
                    types = pc.utf8_trim_whitespace(block.pop(column.name))
                    block[column.type_of] = pc.binary_join_element_wise(types, block[column.type_of], "/")
            yield pa.table(block), numbers


def _has_commas(cells: pa.Array) -> bool:
    return pa.types.is_string(cells.type) and bool(pc.any(pc.match_substring(cells, ",")).as_py())


def positions(count: int) -> tuple[str, ...]:
    return tuple(str(place + 1) for place in range(count))


def _one_a_row(cells: dict[str, pa.Array], numbers: np.ndarray, column: Column, text: pa.Array) -> Cells:
    """A row for each of the ids that a cell lists, bare or as Python prints a list."""
    if not (pa.types.is_list((lists := cells[column.name]).type) or pa.types.is_large_list(lists.type)):
        bare = pc.replace_substring_regex(text, r"^[\[{](.*)[\]}]$", r"\1")
        lists = pc.split_pattern(bare, SEPARATORS.get(column.separator or "", column.separator))
    ids, rows = lists.flatten(), pc.list_parent_indices(lists)
    if pa.types.is_string(ids.type):
        ids = pc.replace_substring_regex(pc.utf8_trim_whitespace(ids), r"""^(?:'(.*)'|"(.*)")$""", r"\1\2")
        filled = pc.not_equal(ids, "")
        ids, rows = ids.filter(filled), rows.filter(filled)
    return {name: own.take(rows) for name, own in cells.items()} | {column.name: ids}, numbers[rows.to_numpy()]
