"""A table of one or many files, read in blocks."""

from __future__ import annotations

import copy
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.base.errors import UserError
from pipelines.base.storage import Held, Location
from pipelines.data.reading.archives import unpacked
from pipelines.data.reading.folders import list_files
from pipelines.data.reading.formats import open_part
from pipelines.data.reading.layout import expected
from pipelines.data.reading.memory import HeldPart
from pipelines.data.reading.parts import Part
from pipelines.data.reading.settings import Beside, Column, ReadSettings

_SHOWN_ROWS = 3


@dataclass(frozen=True)
class Source:
    """A table whose layout is known. Its rows are checked as they are read, and a mistake raises `UserError`."""

    location: Location
    parts: tuple[Part, ...]
    skipped: Counter[str] = field(default_factory=Counter, compare=False)
    """How many rows `complete` has left out, by the column that was empty."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The wanted columns that the table has."""
        return tuple(self.parts[0].places)

    @property
    def size(self) -> int:
        """Bytes on disk."""
        if isinstance(self.location, Held):
            return 0
        return sum(part.file.filesystem.get_file_info(part.file.path).size for part in self.parts)

    @property
    def estimated_rows(self) -> int:
        """Known without reading the rows: exact for Parquet, and too low for lists and compressed text."""
        return sum(part.estimated_rows() for part in self.parts)

    @property
    def note(self) -> str:
        """How the table was understood, in one line."""
        part = self.parts[0]
        name = self.location.path.rstrip("/").rpartition("/")[2]
        count = f"{len(self.parts)} files, " if len(self.parts) > 1 else ""
        if part.kind != "table":
            return f"{name}: {count}{part.describe()}"
        used = ", ".join(f"{wanted} from {self.called(place)}" for wanted, place in self.places.items())
        unused = [self.called(place) for place in self.unused]
        ignored = f"; not used: {', '.join(unused[:10])}{', ...' * (len(unused) > 10)}" if unused else ""
        return f"{name}: {count}{part.describe()}; {used}{ignored}"

    @property
    def examples(self) -> list[str]:
        """The first rows as they are understood, each in an indented line."""
        part, lines = self.parts[0], list[str]()
        kinds = {column.name: column.kind for column in part.columns}
        with closing(part.numbered_blocks(small=True)) as blocks:
            for block, numbers in blocks:
                for row, number in zip(block[: _SHOWN_ROWS - len(lines)].to_pylist(), numbers, strict=False):
                    cells = ", ".join(f"{name} {_shown(value, kinds[name])}" for name, value in row.items())
                    lines.append(f"  {part.unit} {number}: {cells}")
                if len(lines) == _SHOWN_ROWS:
                    break
        return lines

    def top(self) -> list[tuple[pa.Table, np.ndarray]]:
        """The first small block with its rows' numbers, if there is one."""
        with closing(self.parts[0].numbered_blocks(small=True)) as blocks:
            return list(itertools.islice(blocks, 1))

    @property
    def places(self) -> dict[str, int]:
        """Where each column that is used stands, from 0."""
        return self.parts[0].places

    @property
    def unused(self) -> list[int]:
        return sorted(set(range(len(self.parts[0].names))) - set(self.places.values()))

    def called(self, place: int) -> str:
        """A column, for messages."""
        part = self.parts[0]
        return repr(part.names[place]) if part.named and part.names[place] else f"column {place + 1}"

    @property
    def doubt(self) -> str | None:
        """That a first row may be a header."""
        return next((part.doubt for part in self.parts if part.doubt), None)

    @property
    def warnings(self) -> list[str]:
        """Complete once the rows have been read."""
        skipped = [
            f"{self.location.path}: left out {count:,} {'row' if count == 1 else 'rows'} with an empty {name}."
            for name in (column.name for column in self.parts[0].columns)
            if (count := self.skipped[name])
        ]
        return [self.doubt, *skipped] if self.doubt else skipped

    def adding(self, column: Column, place: int) -> Source:
        """The same table with one more column: the first part's at `place`, and the others' of the same name."""
        parts = list(map(copy.copy, self.parts))
        for part in parts:
            part.columns = (*(other for other in part.columns if other.name != column.name), column)
            part.places = {**part.places, column.name: self._place_in(part, place)}
        return Source(self.location, tuple(parts))

    def look(self, places: Sequence[int]) -> Iterator[pa.Table]:
        """Blocks of the columns at the first part's `places`, as text, each named by that place."""
        places = list(dict.fromkeys(places))
        for part in self.parts:
            for block in part.look([self._place_in(part, place) for place in places]):
                yield block.rename_columns(list(map(str, places)))

    def _place_in(self, part: Part, place: int) -> int:
        first = self.parts[0]
        if part.names == first.names:
            return place
        for name in (name for name in first.places if first.places[name] == place and name in part.places):
            return part.places[name]
        if first.names[place] not in part.names:
            raise _other_columns(part, first)
        return part.names.index(first.names[place])

    def complete(self, block: pa.Table) -> pa.Table:
        """Without the rows that `skip_empty` leaves out, which are counted for `warnings`."""
        for column in self.parts[0].columns:
            if (
                column.kind == "id"
                and not column.blank
                and column.name in self.places
                and block[column.name].null_count
            ):
                self.skipped[column.name] += block[column.name].null_count
                block = block.filter(pc.is_valid(block[column.name]))
        return block

    def cut(self, count: int) -> list[Source]:
        """At most `count` tables of whole files, which follow each other and can be read apart."""
        count = min(max(count, 1), len(self.parts))
        edges = (len(self.parts) * step // count for step in range(count + 1))
        return [Source(self.location, self.parts[start:end]) for start, end in itertools.pairwise(edges)]

    def stream(self) -> Iterator[pa.Table]:
        """The rows in the files' order, a few megabytes at a time. There may be none."""
        self.skipped.clear()
        for part in self.parts:
            yield from filter(len, map(self.complete, part.blocks()))

    def gathered(self, most_rows: int, most_bytes: float = math.inf) -> Iterator[pa.Table]:
        """As `stream`, in tables that end once they reach either size."""
        waiting, rows, size = [], 0, 0
        for block in self.stream():
            waiting.append(block)
            rows, size = rows + len(block), size + block.nbytes
            if rows >= most_rows or size >= most_bytes:
                yield pa.concat_tables(waiting)
                waiting, rows, size = [], 0, 0
        if waiting:
            yield pa.concat_tables(waiting)

    def blocks(self) -> Iterator[pa.Table]:
        """As `stream`, but a table without rows is a mistake."""
        rows = 0
        for block in self.stream():
            rows += len(block)
            yield block
        if not rows:
            raise self.empty()

    def read(self) -> pa.Table:
        """All rows in the files' order."""
        return pa.concat_tables(self.blocks())

    def empty(self) -> UserError:
        lacks = "only rows with an empty id" if self.skipped else "a header and no rows"
        return UserError(f"{self.location.path} has {lacks}; expected {expected(self.parts[0].columns)}.")


def open_table(
    location: Location,
    columns: Sequence[Column],
    settings: ReadSettings | None = None,
    *,
    lists: bool = False,
    like: Source | None = None,
) -> Source:
    """Work out how a file, an archive or a folder of parts is written.

    With `lists`, `a b c` may stand for `a b` and `a c`. Columns that are named as in the table `like` mean the same.
    """
    if isinstance(location, Held):
        return Source(location, (HeldPart(location, columns, settings or ReadSettings()),))
    files = list_files(location := unpacked(location))
    sizes = location.filesystem.get_file_info([file.path for file in files])
    # Spark and the like write empty parts.
    files = [file for file, info in zip(files, sizes, strict=True) if info.size] or files[:1]
    parts: list[Part] = []
    for file in files:
        wanted = _as_in(parts[0] if parts else like.parts[0] if like else None, columns)
        parts.append(open_part(file, location.path, wanted, settings or ReadSettings(), lists=lists))
    for part in parts:
        if part.places.keys() != parts[0].places.keys():
            raise _other_columns(part, parts[0])
    return Source(location, tuple(parts))


def _other_columns(part: Part, first: Part) -> UserError:
    return UserError(f"{part.file.path} has other columns than {first.file.path}; give all parts the same.")


def _as_in(earlier: Part | None, columns: Sequence[Column]) -> list[Column]:
    """Of two names that fit, a later file's cells must not choose the other one."""
    if earlier is None or not earlier.named:
        return list(columns)
    names = tuple(filter(None, earlier.names))
    return [
        replace(column, preferred=(Beside(earlier.names[earlier.places[column.name]], names), *column.preferred))
        if column.name in earlier.places
        else column
        for column in columns
    ]


def _shown(value: str | float | None, kind: str) -> str:
    if isinstance(value, str):
        return repr(value if len(value) <= 40 else f"{value[:37]}...")
    if kind == "flag":
        return "yes" if value else "no"
    if value is not None and kind == "time" and 1e8 < value < 1e10:
        return datetime.fromtimestamp(value, UTC).strftime("%Y-%m-%d %H:%M:%S")
    return "empty" if value is None else f"{value:.12g}"


def column_names(location: Location, settings: ReadSettings) -> tuple[str, ...]:
    """A table's header, or `"1", "2", ...` if it has none."""
    return open_table(location, (), settings).parts[0].names
