"""A table in memory, as a part."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pipelines.base.errors import UserError
from pipelines.base.storage import Held
from pipelines.data.frames import as_table
from pipelines.data.reading.columns import by_name
from pipelines.data.reading.parts import Cells, Part
from pipelines.data.reading.settings import Column, ReadSettings


class Pairs(dict[Any, Any]):
    """A dict whose keys are ids, even those that are spelled like a column's name."""


class HeldPart(Part):
    def __init__(self, held: Held, columns: Sequence[Column], settings: ReadSettings) -> None:
        super().__init__(held, columns, settings)
        self._table = held.content if isinstance(held.content, pa.Table) else _of_dict(held.content, held.path, columns)
        self.place(held.path, [name for name in self._table.column_names if not name.startswith("__index_level_")])

    def describe(self) -> str:
        return "in memory"

    def estimated_rows(self) -> int:
        return len(self._table)

    def cells(self, places: Mapping[str, int], *, small: bool = False) -> Iterator[Cells]:
        if rows := len(self._table):
            own = {name: self._table.column(place).combine_chunks() for name, place in places.items()}
            yield own, np.arange(1, rows + 1)


def _of_dict(content: Mapping[Any, Any], name: str, columns: Sequence[Column]) -> pa.Table:
    """Keys that name a wanted column are columns. Where pairs are wanted, any others lead to their second ids."""
    required, keys = [column for column in columns if column.required], [str(key) for key in content]
    has_columns = not isinstance(content, Pairs) and len(keys) <= 64 and by_name(keys, required, plurals=True)
    if len(required) not in (1, 2) or has_columns:
        return as_table(content, name)
    if len(required) == 1:
        raise UserError(
            f"{name} is a dict without the key {required[0].name!r}; give a list of {required[0].name}s. "
            "What each user likes goes in given=."
        )
    lists = [own if isinstance(own, Collection) and not isinstance(own, str) else [own] for own in content.values()]
    if any(isinstance(own, Mapping) for own in lists):
        raise UserError(f"{name} is a dict of dicts; give each key a list of ids, or give a table.")
    pairs = [(key, each) for key, own in zip(content, lists, strict=True) for each in own]
    cells = zip(*pairs, strict=True) if pairs else ((), ())
    return pa.table([_cells(each, name) for each in cells], [column.pick or column.name for column in required])


def _cells(values: Sequence[Any], name: str) -> pa.Array | pa.ChunkedArray:
    if all(type(each) in (str, int) for each in values):
        return pa.array(map(str, values), pa.string())
    return as_table({name: values}, name)[name]
