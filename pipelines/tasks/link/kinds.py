"""The entities' types: reading them, and the entities of one."""

from __future__ import annotations

import difflib
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.coding import look_up
from pipelines.data.reading import Column, ReadSettings, open_table
from pipelines.tasks.coded import Coded, counted

_COLUMNS = (
    Column("entity", aliases=("id", "node", "item", "subject", "head", "name"), setting=""),
    Column("type", aliases=("entity type", "class", "category", "kind", "label", "object"), setting=""),
)


def with_types(data: Coded, file: Location, encoding: str) -> tuple[Coded, list[str]]:
    """The data with the file's types too, and warnings. Those of other entities stay, for an update."""
    source = open_table(file, _COLUMNS, ReadSettings(encoding=encoding))
    table, entities = source.read(), data.ids["entities"]
    if (look_up(entities, table["entity"].unique()) < 0).all():
        raise UserError(f"{storage.show(file)} has none of the graph's entities; give rows of entity and type.")
    table = table if data.types is None else pa.concat_tables([data.types, table])
    table = table.group_by(["entity", "type"]).aggregate([]).sort_by([("type", "ascending"), ("entity", "ascending")])
    lacking = int((look_up(entities, table["entity"].unique()) < 0).sum())
    warnings = [f"{counted(lacking, 'entity has', 'entities have')} no type."] * bool(lacking)
    return replace(data, types=table), source.warnings + warnings


def type_codes(data: Coded) -> np.ndarray:
    """Rows of an entity and a type."""
    if data.types is None:
        return np.empty((0, 2), np.int64)
    names = data.types["type"]
    pairs = np.stack([look_up(data.types["entity"], data.ids["entities"]), look_up(names, names.unique())], 1)
    return pairs[pairs[:, 0] >= 0]


def of_type(data: Coded, name: str, entities: pa.Array) -> np.ndarray:
    """Whether each of the entities has the type."""
    if data.types is None:
        raise UserError("This run has no types; train it with --set types=FILE, or list the entities in --allow.")
    members = data.types.filter(pc.field("type") == name)["entity"]
    if not len(members):
        close = difflib.get_close_matches(name, data.types["type"].unique().to_pylist(), n=1)
        cure = f"did you mean {close[0]!r}?" if close else "spell it as in the file of types."
        raise UserError(f"No entity has the type {name[:60]!r}; {cure}")
    return look_up(entities, members) >= 0
