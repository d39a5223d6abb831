"""A table that gives ids their names."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from pipelines.base.storage import Location
from pipelines.data.reading.settings import Column, ReadSettings
from pipelines.data.reading.table import open_table

_THINGS = ("entity", "item", "movie", "product", "node")
_COLUMNS = (
    Column("id", aliases=(*(f"{thing} id" for thing in _THINGS), *_THINGS, "code", "sku"), setting=""),
    Column("name", "text", aliases=(*(f"{thing} name" for thing in _THINGS), "label", "title"), setting=""),
)


def read_names(location: Location, settings: ReadSettings) -> tuple[pa.Table, Sequence[str]]:
    """Columns `id` and `name`, and warnings."""
    source = open_table(location, _COLUMNS, settings)
    return source.read(), source.warnings
