"""A side table as a run keeps it, and as the library's `Content`."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.base.conditions import parsed
from pipelines.base.errors import UserError
from pipelines.data import encoders
from pipelines.data.coding import look_up
from pipelines.data.reading.features import merged

if TYPE_CHECKING:
    from geoselect import Content

TYPES = "types:type"
"""The column that the setting `types` gives."""
_NAMED = re.compile(r"((?:[^\s,:]+\s+){0,5}[^\s,:]+)\s*[,:]\s+(.*)", re.DOTALL)
_MOST_NAME_WORDS = 6


@dataclass(frozen=True, eq=False)
class Side:
    table: pa.Table
    """`id`; whether a file of features has `listed` it; its text's `vector`; and columns named `KIND:NAME`."""
    _made: list[tuple[pa.Array, Content]] = field(default_factory=list)

    @staticmethod
    def of_types(pairs: pa.Table) -> Side:
        """From rows of an `entity` and a `type`."""
        types = pc.split_pattern(pairs["type"].cast(pa.string()), "\0")
        table = merged(pa.table({"id": pairs["entity"].cast(pa.string()), TYPES: types}), "types")
        return Side(table.append_column("listed", pa.repeat(False, len(table))))

    @property
    def encoder(self) -> str | None:
        return (self.table.schema.metadata or {}).get(b"encoder", b"").decode() or None

    def columns(self, *kinds: str) -> list[str]:
        return [name for name in self.table.column_names if ":" in name and name.partition(":")[0] in kinds]

    @property
    def features(self) -> list[str]:
        return self.columns("text", "category", "tags", "number")

    def texts(self) -> list[str]:
        """What is encoded of each row."""
        return [", ".join(filter(None, cells)) for cells in self._text_cells()]

    def _text_cells(self) -> Iterator[Sequence[str | None]]:
        columns = [self.table[name].to_pylist() for name in self.columns("text")]
        return zip(*columns, strict=True) if columns else iter([()] * len(self.table))

    def vectors(self) -> np.ndarray:
        if "vector" not in self.table.column_names:
            return np.empty((len(self.table), 0), np.float16)
        column = self.table["vector"].combine_chunks()
        rows = np.zeros((len(column), column.type.list_size), np.float16)
        rows[column.is_valid().to_numpy(False)] = column.flatten().to_numpy().reshape(-1, rows.shape[1])
        return rows

    def encoded(self, vectors: np.ndarray, encoder: str) -> Side:
        """With its texts' vectors, if it has any. The scale of its numbers is settled too, for later rows."""
        table, notes = self.table, {"encoder": encoder}
        if vectors.shape[1]:
            table = table.append_column("vector", pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1]))
        for name in self.columns("number"):
            values = table[name].drop_null().to_numpy()
            middle = float(np.median(values)) if len(values) else 0.0
            notes[name] = f"{middle!r} {float(np.abs(values - middle).sum() / max(1, len(values))) or 1.0!r}"
        return Side(table.replace_schema_metadata(notes))

    def beside(self, texts: Sequence[str]) -> np.ndarray:
        """The vectors of other texts, in the space of its own."""
        return encoders.encode_beside(texts, self.encoder or "", self.texts(), self.vectors())

    def with_rows(self, rows: pa.Table, space: Side | None = None) -> Side:
        """With rows that have some of its own columns, and replace those of their ids. `space` encodes their texts."""
        added = Side(rows.append_column("listed", pa.repeat(True, len(rows))))
        whole = pa.concat_tables([self.table[:0], added.table], promote_options="default")
        return self.overlaid(added.encoded((space or self).beside(Side(whole).texts()), ""), self.features)

    def overlaid(self, other: Side, replaced: Sequence[str] = ()) -> Side:
        """The other's columns for its ids; of its own `replaced` ones, those ids keep none."""
        ids = pa.concat_arrays([side.table["id"].combine_chunks() for side in (self, other)]).unique().sort()
        ours, theirs = (pc.index_in(ids, side.table["id"]) for side in (self, other))
        is_theirs, columns = theirs.is_valid().to_numpy(False), {"id": ids}
        for name in dict.fromkeys([*self.table.column_names[1:], *other.table.column_names[1:]]):
            if name not in other.table.column_names:
                columns[name] = self.table[name].take(pc.if_else(is_theirs & (name in replaced), None, ours))
            elif name not in self.table.column_names:
                columns[name] = other.table[name].take(theirs)
            else:
                own = self.table[name]
                both = pa.chunked_array([*own.chunks, *other.table[name].cast(own.type).chunks], own.type)
                columns[name] = both.take(pc.coalesce(pc.add(theirs, len(own)).cast(ours.type), ours))
        listed = (side.table["listed"].take(at).fill_null(False) for side, at in ((self, ours), (other, theirs)))
        notes = {**(other.table.schema.metadata or {}), **(self.table.schema.metadata or {})}
        return Side(pa.table(columns | {"listed": pc.or_(*listed)}).replace_schema_metadata(notes))

    def tags(self) -> pa.Table:
        """Rows of an `id`, a `column` and a `tag`, from every column of categories, tags or types."""
        parts = [pa.table(dict.fromkeys(("id", "column", "tag"), pa.array([], pa.string())))]
        for name in self.columns("category", "tags", "types"):
            lists = self.table[name].combine_chunks()
            ids, tags = self.table["id"].take(pc.list_parent_indices(lists)), lists.flatten()
            parts.append(pa.table({"id": ids, "column": pa.repeat(name.partition(":")[2], len(tags)), "tag": tags}))
        return pa.concat_tables(parts)

    def meeting(self, condition: str) -> pa.Array:
        """The ids whose rows meet it. A list equals each of its values, in any case; an empty cell meets none."""
        name, compare, text = parsed(condition, "category=shoes or 'price<20'")
        columns = {column.partition(":")[2].casefold(): column for column in (*self.features, *self.columns("types"))}
        if (column := columns.get(name.casefold())) is None:
            raise UserError(f"The side table has no column {name[:60]!r}; it has {', '.join(columns)}.")
        cells = self.table[column].combine_chunks()
        if column.startswith("number:"):
            try:
                value = float({"true": 1, "false": 0}.get(text.lower(), text))
            except ValueError:
                raise UserError(f"--where {condition[:80]}: {name} holds numbers; compare it with one.") from None
            return self.table["id"].filter(compare(values := cells.to_numpy(False), value) & ~np.isnan(values))
        if compare not in (operator.eq, operator.ne):
            raise UserError(f"--where {condition[:80]}: {name} holds no numbers; use = or !=.")
        is_list, has = not column.startswith("text:"), np.zeros((2, len(cells)), bool)
        owners = pc.list_parent_indices(cells).to_numpy() if is_list else np.flatnonzero(cells.is_valid())
        values = cells.flatten() if is_list else cells.drop_null()
        has[0, owners] = has[1, owners[pc.equal(pc.utf8_lower(values), text.lower()).to_numpy(False)]] = True
        return self.table["id"].filter(has[0] & compare(has[1], True))

    def content(self, ids: pa.Array) -> Content | None:
        """A row for each of the ids. None where it holds types alone."""
        if not self.features:
            return None
        if not (self._made and self._made[0][0].equals(ids)):
            places = look_up(ids, self.table["id"].combine_chunks())
            self._made[:] = [(ids, Side(self.table.take(pa.array(places, mask=places < 0)))._content())]
        return self._made[0][1]

    def _content(self) -> Content:
        from geoselect import Content

        tags: list[list[str]] = [[] for _ in range(len(self.table))]
        for name in self.columns("category", "tags", "types"):
            for own, more in zip(tags, self.table[name].to_pylist(), strict=True):
                own += [f"{name.partition(':')[2]}={tag.casefold()}" for tag in more or ()]
        numbers = np.empty((len(self.table), len(self.columns("number"))), np.float32)
        for column, name in zip(numbers.T, self.columns("number"), strict=True):
            middle, spread = map(float, self.table.schema.metadata[name.encode()].split())
            column[:] = np.arcsinh((self.table[name].to_numpy() - middle) / spread)
        names, descriptions = zip(*map(_name_and_description, self._text_cells()), strict=True)
        listed = self.table["listed"].fill_null(False).to_numpy()
        return Content.of(
            listed, names=names, descriptions=descriptions, vectors=self.vectors(), tags=tags, numbers=numbers
        )


def _name_and_description(cells: Sequence[str | None]) -> tuple[str, str]:
    """Of several texts, the first is the name. A single one may begin with a name, or be no more than that."""
    first, *others = [cell or "" for cell in cells] or [""]
    if others:
        return first, " ".join(others)
    if parts := _NAMED.fullmatch(first):
        return parts[1], parts[2]
    return (first, "") if len(first.split()) <= _MOST_NAME_WORDS else ("", first)
