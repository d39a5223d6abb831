"""The entities' types, which are the tags of their side table: reading them, and the entities of one."""

from __future__ import annotations

import difflib
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.base.progress import counted
from pipelines.base.storage import Location
from pipelines.data.coding import look_up
from pipelines.data.reading import Column, ReadSettings, open_table
from pipelines.tasks.retrieval.coded import Coded
from pipelines.tasks.retrieval.sides import TYPES, Side

_COLUMNS = (
    Column("entity", aliases=("id", "node", "item", "subject", "head", "name"), setting=""),
    Column("type", aliases=("entity type", "class", "category", "kind", "label", "object"), setting=""),
)


def with_types(data: Coded, file: Location, encoding: str) -> tuple[Coded, list[str]]:
    """The data with the file's types too, and warnings. Those of other entities stay, for an update."""
    source = open_table(file, _COLUMNS, ReadSettings(encoding=encoding))
    pairs, entities, side = source.read(), data.ids["entities"], data.sides.get("entities")
    if (look_up(entities, pairs["entity"].unique()) < 0).all():
        raise UserError(f"{storage.show(file)} has none of the graph's entities; give rows of entity and type.")
    if side and TYPES in side.table.column_names:
        earlier = Side(side.table.select(["id", TYPES])).tags().select(["id", "tag"])
        pairs = pa.concat_tables([earlier.rename_columns(pairs.column_names), pairs])
    lacking = int((look_up(entities, pairs["entity"].unique()) < 0).sum())
    warnings = [f"{counted(lacking, 'entity has', 'entities have')} no type."] * bool(lacking)
    side = side.overlaid(Side.of_types(pairs)) if side else Side.of_types(pairs)
    return replace(data, sides={**data.sides, "entities": side}), source.warnings + warnings


def type_codes(data: Coded) -> np.ndarray:
    """Rows of an entity and a type."""
    if "entities" not in data.sides:
        return np.empty((0, 2), np.int64)
    tags = data.sides["entities"].tags()
    names = pc.binary_join_element_wise(tags["column"], tags["tag"], "=")
    pairs = np.stack([look_up(tags["id"], data.ids["entities"]), look_up(names, names.unique().sort())], 1)
    return pairs[pairs[:, 0] >= 0]


def of_type(data: Coded, name: str, entities: pa.Array) -> np.ndarray:
    """Whether each of the entities has the type."""
    if "entities" not in data.sides or not len(tags := data.sides["entities"].tags()):
        raise UserError("This run has no types; train it with --set types=FILE, or list the entities in --allow.")
    members = tags.filter(pc.field("tag") == name)["id"]
    if not len(members):
        close = difflib.get_close_matches(name, tags["tag"].unique().to_pylist(), n=1)
        cure = f"did you mean {close[0]!r}?" if close else "spell it as in the file of types."
        raise UserError(f"No entity has the type {name[:60]!r}; {cure}")
    return look_up(entities, members) >= 0
