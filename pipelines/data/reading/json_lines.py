"""JSON Lines: an object on each line, whose keys name the columns."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa

from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.reading.archives import version_of
from pipelines.data.reading.parts import Cells, Part
from pipelines.data.reading.settings import Column, ReadSettings
from pipelines.data.reading.text import TextFile

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
"""Ids are text, so numbers stay as they are spelled."""
_surveys: dict[str, tuple[tuple[str, ...], int]] = {}


def is_json_lines(file: Location, settings: ReadSettings) -> bool:
    with closing(TextFile(file, settings.encoding)) as text:
        first = next(filter(str.strip, iter(text.take, "")), "")
    return settings.separator is None and bool(re.fullmatch(r'\s*\{\s*"[^"]*"\s*:.*\}\s*', first))


class JsonLinesPart(Part):
    unit = "line"

    def __init__(self, file: Location, columns: Sequence[Column], settings: ReadSettings) -> None:
        super().__init__(file, columns, settings)
        if (version := version_of(file)) not in _surveys:
            # A key such as `negated` may be only on the lines where it matters.
            keys, rows = dict[str, None](), 0
            for objects, _ in self._objects(small=False):
                keys |= {key: None for fields in objects for key in fields}
                rows += len(objects)
            _surveys[version] = tuple(keys), rows
        self._keys, self._rows = _surveys[version]
        self.place(file.path, self._keys)

    def describe(self) -> str:
        return "JSON Lines"

    def estimated_rows(self) -> int:
        return self._rows

    def cells(self, places: Mapping[str, int], *, small: bool = False) -> Iterator[Cells]:
        listing = {column.name for column in self.columns if column.separator}
        ids = {column.name for column in self.columns if column.kind == "id"} - listing
        for objects, numbers in self._objects(small=small):
            cells = {}
            for name, place in places.items():
                values = [fields.get(self._keys[place]) for fields in objects]
                if name in listing and all(isinstance(value, list) for value in values):
                    cells[name] = pa.array([list(map(_spelled, value)) for value in values], pa.list_(pa.string()))
                elif name in ids and (nested := [isinstance(value, list | dict) for value in values]).count(True):
                    raise UserError(
                        f"{self.file.path}, line {numbers[nested.index(True)]}: {self._keys[place]!r} holds several "
                        "values and not one id; save one object a row, or for lists of items set item_separator=,"
                    )
                else:
                    cells[name] = pa.array(map(_spelled, values), pa.string())
            yield cells, numbers

    def _objects(self, *, small: bool) -> Iterator[tuple[list[Any], np.ndarray]]:
        with closing(TextFile(self.file, self.settings.encoding, small=small)) as text:
            while (first := text.line) and (block := text.take(text.block)):
                lines = [(number, line) for number, line in enumerate(block.split("\n"), first) if line.strip()]
                if lines:
                    yield [self._object(*line) for line in lines], np.array([number for number, _ in lines])

    def _object(self, number: int, line: str) -> dict[str, Any]:
        try:
            if isinstance(fields := _DECODER.decode(line), dict):
                return fields
        except (ValueError, RecursionError):
            pass
        raise UserError(f"{self.file.path}, line {number}: expected one whole JSON object; mend the line.")


def _spelled(value: Any) -> str | None:
    """JSON can hold half of a character, which Arrow cannot."""
    text = value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text and text.encode(errors="replace").decode()
