"""A side table: its first column holds ids, and each other one text, a category, a list of tags, or numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.reading.columns import by_name
from pipelines.data.reading.settings import Column, ReadSettings
from pipelines.data.reading.table import Source, open_table
from pipelines.data.reading.values import NO_NUMBER, NUMBER, TIME, BadCell, convert, shown_date_order, shown_decimal

KINDS = ("text", "category", "tags", "number", "ignore")
_ID = Column(
    "id", aliases=("entity", "item", "user", "relation", "movie", "product", "node", "sku", "code"), setting=""
)
_HEADINGS = ("name", "title", "label", "text", "description", "type", "category", "tags", "genres", "brand", "price")
_CURRENCY = r"^[$€£¥] ?| ?[$€£¥%]$"
_LISTING = r"[|;]|^[\[{].*[\]}]$"
_TAGS = pa.list_(pa.string())
_MOST_WORDS, _NEARLY_ALL = 6, 0.9
"""A category or a tag has at most so many words on average."""


@dataclass(frozen=True)
class Features:
    table: pa.Table
    """A row for each distinct `id`, in sorted order. The other columns are named `KIND:NAME`, and a gap is null."""
    note: str
    warnings: Sequence[str]
    keys: Sequence[str]
    """The names and the positions by which `kinds` can choose a column."""


def read_features(
    location: Location, settings: ReadSettings, known: pa.Array, kinds: Mapping[str, str], like: Sequence[str] = ()
) -> Features:
    """`kinds` are the user's, by a column's name or position. With `like`, it takes the columns of those names."""
    earlier = [name for column in like if not (name := column.partition(":")[2])[-1:].isdecimal()]
    header = Column("id", aliases=(*_ID.aliases, *_HEADINGS, *earlier), setting="", required=False, known=known)
    source = open_table(location, [header], settings)
    names, warnings = source.parts[0].names, list(source.warnings)
    first = int(len(names) > 2 and names[0] in ("", "Unnamed: 0") and _is_index(source, known))
    places = _places(source, first, like) if like else {names[at]: at for at in range(first + 1, len(names))}
    if not places or (len(places) < len(names) - first - 1 and not like):
        raise UserError(f"{location.path} needs a column of ids and then others, each with a name of its own; mend it.")
    lacking = [repr(column.partition(":")[2]) for column in like if column not in places]
    if lacking and (others := [name for at, name in enumerate(names) if at > first and at not in places.values()]):
        warnings.append(f"{location.path} lacks {', '.join(lacking)}; its {others[0]!r} is not used.")
    cells, lines = _cells(source, [first, *places.values()])
    columns, notes = {}, []
    for place, (name, own) in enumerate(zip(["id", *places], cells, strict=True)):
        try:
            if not place:
                columns["id"] = convert(own, _ID, settings)
                continue
            kind, _, name = name.partition(":") if like else (kinds.get(name.casefold(), ""), "", name)
            kind = kind or kinds.get(str(first + place + 1)) or _kind(own)
            if kind != "ignore":
                columns[f"{kind}:{name}"] = _converted(own, kind, name, settings)
        except BadCell as error:
            raise UserError(f"{location.path}, {source.parts[0].unit} {lines[error.row]}: {error}.") from None
        notes.append(f"{source.called(list(places.values())[place - 1])} {_SAID[kind]}")
    table = pa.table(columns).filter(columns["id"].is_valid())
    note = f"{location.path.rstrip('/').rpartition('/')[2]}: {source.parts[0].describe()}; {', '.join(notes)}"
    keys = [*map(str.casefold, names), *map(str, range(1, len(names) + 1))]
    return Features(merged(table, location.path), note, warnings, keys)


def _is_index(source: Source, known: pa.Array) -> bool:
    """pandas saves its row numbers as a first column without a name, but also the ids if they are its index."""
    if by_name(source.parts[0].names[1:2], [_ID]):
        return True
    first, second = _cells(source, [0, 1])[0]
    is_numbered = (
        first.type == second.type == pa.string()
        and _share(first, r"^\d+$") == 1
        and len(second.unique()) == len(second)
    )
    return is_numbered and (pc.mean(pc.is_in(second, known.cast(pa.string()))).as_py() or 0) > 0.5


_SAID = {
    "text": "as text",
    "category": "as a category",
    "tags": "as tags",
    "number": "as numbers",
    "ignore": "not used",
}


def _places(source: Source, first: int, like: Sequence[str]) -> dict[str, int]:
    """By the names of an earlier table's columns. Those of one without a header are positions."""
    names = [name.strip().casefold() for name in source.parts[0].names]
    wanted = {column: column.partition(":")[2].strip().casefold() for column in like}
    found = {column: names.index(name, first + 1) for column, name in wanted.items() if name in names[first + 1 :]}
    if (
        not found
        and len(names) - first - 1 == len(like)
        and not (source.parts[0].named and not like[0][-1].isdecimal())
    ):
        return {column: first + 1 + place for place, column in enumerate(like)}
    if not found:
        listed = ", ".join(map(repr, wanted.values()))
        raise UserError(f"{source.location.path} has none of the run's columns ({listed}); name its columns so.")
    return found


def _cells(source: Source, places: Sequence[int]) -> tuple[list[pa.Array], np.ndarray]:
    """The columns as lists, as numbers or as trimmed text; and the rows' numbers."""
    for place in places:
        source = source.adding(Column(str(place), "text"), place)
    blocks = [block for part in source.parts for block in part.cells({str(at): part.places[str(at)] for at in places})]
    if not blocks:
        raise source.empty()

    def plain(cells: pa.Array) -> pa.Array:
        if pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type):
            return (
                pa.nulls(len(cells), pa.string()) if pa.types.is_floating(cells.type.value_type) else cells.cast(_TAGS)
            )
        return cells.cast(pa.float64()) if pa.types.is_floating(cells.type) else source.parts[0].text(cells)

    columns = [pa.concat_arrays([plain(cells[str(place)]) for cells, _ in blocks]) for place in places]
    return columns, np.concatenate([numbers for _, numbers in blocks])


def _share(cells: pa.Array, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(cells, pattern)).as_py() or 0.0


def _filled(cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(cells, NO_NUMBER), None, cells)


def _kind(cells: pa.Array) -> str:
    if not pa.types.is_string(cells.type):
        return "tags" if cells.type == _TAGS else "number"
    cells = _filled(cells).drop_null()
    if not len(cells) or _share(cells, r"^(https?://|www\.)\S+$") > _NEARLY_ALL:
        return "ignore"
    # A few cells that are no numbers are mistakes, which the conversion names.
    if max(_share(pc.replace_substring_regex(cells, _CURRENCY, ""), NUMBER), _share(cells, TIME)) > _NEARLY_ALL:
        return "number"
    for kind, values in (("tags", _tags(cells).flatten()), ("category", cells)):
        is_short = (pc.mean(pc.count_substring(values, " ")).as_py() or 0) < _MOST_WORDS
        repeats = len(values.unique()) <= len(values) * (0.6 if kind == "tags" else 0.5)
        if is_short and repeats and (kind == "category" or _share(cells, _LISTING) >= 0.1):
            return kind
    return "text"


def _tags(cells: pa.Array) -> pa.Array:
    """Parted by | or ;, or else by commas; bare, or as Python prints a list."""
    bare = pc.replace_substring_regex(cells, r"^[\[{](.*)[\]}]$", r"\1")
    return _tidied(pc.split_pattern_regex(bare, "[|;]" if _share(bare, "[|;]") else ","))


def _tidied(lists: pa.Array) -> pa.Array:
    tags = pc.utf8_trim(lists.flatten(), " '\"")
    kept = pc.fill_null(pc.not_equal(tags, ""), False)
    counts = np.bincount(pc.list_parent_indices(lists).filter(kept), minlength=len(lists))
    return pa.ListArray.from_arrays(np.append(0, counts.cumsum()), tags.filter(kept), _TAGS)


def _converted(cells: pa.Array, kind: str, name: str, settings: ReadSettings) -> pa.Array:
    if cells.type == _TAGS and kind != "tags":
        raise BadCell(0, f"{name!r} holds lists; set feature_kinds={name}:tags")
    if kind == "number":
        return _numbers(cells, name, settings)
    if cells.type == _TAGS:
        return _tidied(cells)
    cells = convert(cells, Column(name, "text"), settings)
    if kind == "category":  # NA may be North America.
        return _tidied(pc.split_pattern(cells, "\0"))
    return _tags(_filled(cells)) if kind == "tags" else _filled(cells)


def _numbers(cells: pa.Array, name: str, settings: ReadSettings) -> pa.Array:
    if not pa.types.is_string(cells.type):
        return pc.if_else(pc.is_finite(cells), cells, None)
    cells = pc.replace_substring_regex(_filled(cells), _CURRENCY, "")
    is_date = _share(cells, TIME) > _NEARLY_ALL and _share(cells, r"^[\d.]+$") < 1 - _NEARLY_ALL
    is_date |= _share(cells, r"^\d+\.\d+\.\d{4}$") > _NEARLY_ALL
    shown = {"decimal": shown_decimal([cells]), "date_order": shown_date_order([cells])}
    settings = settings.model_copy(update={key: getattr(settings, key) or value for key, value in shown.items()})
    try:
        return convert(cells, Column(name, "time" if is_date else "number", blank=True, setting="?"), settings)
    except BadCell as error:
        raise BadCell(error.row, str(error).replace("? to another column", f"feature_kinds={name}:category")) from None


def merged(table: pa.Table, where: str) -> pa.Table:
    """One row for each id: its rows' tags together, and their distinct texts one after another."""
    if len(table["id"].unique()) == len(table):
        return table.sort_by("id")
    ids = table["id"].unique().sort()
    owners, columns = pc.index_in(table["id"], ids).to_numpy(), {"id": ids}
    for name in table.column_names[1:]:
        column = table[name].combine_chunks()
        rows, values = (
            (pc.list_parent_indices(column), column.flatten()) if column.type == _TAGS else (slice(None), column)
        )
        pairs = pa.table(
            {"owner": owners[rows if isinstance(rows, slice) else rows.to_numpy()], "value": values}
        ).drop_null()
        pairs = pairs.group_by(["owner", "value"], use_threads=False).aggregate([]).sort_by("owner").combine_chunks()
        counts = np.bincount(pairs["owner"].to_numpy(), minlength=len(ids))
        lists = pa.ListArray.from_arrays(np.append(0, counts.cumsum()), pairs["value"].combine_chunks())
        if column.type == _TAGS:
            columns[name] = lists
        elif pa.types.is_string(column.type):
            columns[name] = pc.if_else(counts > 0, pc.binary_join(lists, ". "), None)
        elif counts.max() > 1:
            twice = ids[int(counts.argmax())].as_py()[:60]
            raise UserError(f"{where}: {twice!r} has several numbers under {name.partition(':')[2]!r}; keep one row.")
        else:
            columns[name] = pairs["value"].take(pa.array(counts.cumsum() - 1, mask=counts == 0))
    return pa.table(columns)
