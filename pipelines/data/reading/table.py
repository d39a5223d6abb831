"""A table of one or many files, read in this process or through Ray Data."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from pipelines.base.errors import UserError
from pipelines.base.storage import Held, Location
from pipelines.data.reading.folders import list_files
from pipelines.data.reading.layout import expected
from pipelines.data.reading.memory import HeldPart
from pipelines.data.reading.parts import Part, open_part
from pipelines.data.reading.settings import Column, ReadSettings

if TYPE_CHECKING:
    import ray.data

_MISTAKE = "__mistake__"


@dataclass(frozen=True)
class Source:
    """A table whose layout is known. Its rows are checked as they are read, and a mistake raises `UserError`."""

    location: Location
    parts: tuple[Part, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        """The wanted columns that the table has."""
        return tuple(self.parts[0].places)

    @property
    def size(self) -> int:
        """Bytes on disk."""
        if isinstance(self.location, Held):
            return 0
        return sum(info.size for info in self.location.filesystem.get_file_info([p.file.path for p in self.parts]))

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
        own = [f"column {text}" if text.isdecimal() else repr(text) for text in part.names]
        used = ", ".join(f"{wanted} from {own[place]}" for wanted, place in part.places.items())
        unused = [text for place, text in enumerate(own) if place not in part.places.values()]
        ignored = f"; not used: {', '.join(unused[:10])}{', ...' * (len(unused) > 10)}" if unused else ""
        return f"{name}: {count}{part.describe()}; {used}{ignored}"

    @property
    def warnings(self) -> list[str]:
        return [part.doubt for part in self.parts if part.doubt][:1]

    def blocks(self) -> Iterator[pa.Table]:
        """The rows in the files' order, a few megabytes at a time, without Ray."""
        rows = 0
        for part in self.parts:
            for block in part.blocks():
                rows += len(block)
                yield block
        if not rows:
            raise self._empty()

    def read(self) -> pa.Table:
        """All rows in the files' order, without Ray."""
        return pa.concat_tables(self.blocks())

    def dataset(self, transform: Callable[[pa.Table], pa.Table] | None = None) -> ray.data.Dataset:
        """All rows, checked and materialised by one streaming Ray task for each file, in no fixed order.

        `transform` runs on each block inside those tasks.
        """
        import ray.data

        parts = ray.put(self.parts)

        def read(batch: pa.Table) -> Iterator[pa.Table]:
            # A mistake travels as a row: raised here, it would reach the user wrapped in Ray's tracebacks.
            try:
                for index in batch["item"].to_pylist():
                    for block in ray.get(parts)[index].blocks():
                        block = transform(block) if transform else block
                        yield block.append_column(_MISTAKE, pa.nulls(len(block), pa.string()))
            except UserError as error:
                yield pa.table({_MISTAKE: [str(error)]})

        count = len(self.parts)
        rows = (
            ray.data.from_items(list(range(count)), override_num_blocks=count)
            .map_batches(read, batch_size=None, batch_format="pyarrow")
            .materialize()
        )
        if not rows.count():
            raise self._empty()
        mistakes = rows.map_batches(_mistakes, batch_size=None, batch_format="pyarrow").take_all()
        if mistakes:
            raise UserError(min(row[_MISTAKE] for row in mistakes))
        return rows.drop_columns([_MISTAKE])

    def _empty(self) -> UserError:
        return UserError(f"{self.location.path} has a header and no rows; expected {expected(self.parts[0].columns)}.")


def open_table(
    location: Location, columns: Sequence[Column], settings: ReadSettings | None = None, *, lists: bool = False
) -> Source:
    """Work out how a file, or a folder of parts, is written. With `lists`, `a b c` may stand for `a b` and `a c`."""
    if isinstance(location, Held):
        return Source(location, (HeldPart(location, columns, settings or ReadSettings()),))
    files = list_files(location)
    sizes = location.filesystem.get_file_info([file.path for file in files])
    # Spark and the like write empty parts.
    files = [file for file, info in zip(files, sizes, strict=True) if info.size] or files[:1]
    parts = tuple(open_part(file, location.path, columns, settings or ReadSettings(), lists=lists) for file in files)
    for part in parts:
        if part.places.keys() != parts[0].places.keys():
            raise UserError(f"{part.file.path} has other columns than {parts[0].file.path}; give all parts the same.")
    return Source(location, parts)


def column_names(
    location: Location, settings: ReadSettings | None = None, hints: Sequence[Column] = ()
) -> tuple[str, ...]:
    """A table's header, or `"1", "2", ...` if it has none. Optional `hints` help to recognise a header."""
    return open_table(location, hints, settings).parts[0].names


def _mistakes(block: pa.Table) -> pa.Table:
    return block.select([_MISTAKE]).drop_null()
