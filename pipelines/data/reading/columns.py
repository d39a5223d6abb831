"""Finding the wanted columns among a table's own. Where names and cells leave two readings, neither is taken."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pipelines.base.errors import UserError
from pipelines.data.reading.settings import Beside, Column, Name

Look = Callable[[Sequence[int]], Iterator[pa.Table]]
"""From places to blocks of their cells, as text."""
_TELLING_ROWS = 10

_FEW_NAMES = 8


def by_name(names: Sequence[str], columns: Sequence[Column], *, plurals: bool = False) -> dict[str, list[int]]:
    """For each wanted column that a name fits, the places of the names that fit it best.

    `plurals` of the aliases are for a row that is known to be a header: as data, `targets` is a likely relation.
    """
    wanted = tuple((column.name, column.aliases, column.pick, column.preferred) for column in columns)
    found = (_fitting if len(names) <= _FEW_NAMES else _fitting.__wrapped__)(tuple(names), wanted, plurals)
    return {name: list(places) for name, places in found.items()}


@lru_cache(maxsize=256)
def _fitting(names: tuple[str, ...], wanted: tuple[Any, ...], plurals: bool) -> dict[str, list[int]]:
    """A server asks the same for every request."""
    columns = [Column(name, aliases=aliases, pick=pick, preferred=first) for name, aliases, pick, first in wanted]
    index: list[dict[str, list[int]]] = [{}, {}, {}, {}]
    for place, own in enumerate(names):
        for spelled, spelling in zip(index, _spellings(own), strict=True):
            spelled.setdefault(spelling, []).append(place)

    def fitting(name: Name, taken: set[int]) -> list[int]:
        if isinstance(name, Beside):
            return fitting(name.name, taken) if all(fitting(other, set()) for other in name.others) else []
        # A name such as :TYPE is a role, which a plain `type` does not have.
        for way in (0, 3) if name.startswith(":") else (0, 1, 2):
            if (spelling := _spellings(name)[way]) and (
                places := [place for place in index[way].get(spelling, ()) if place not in taken]
            ):
                return places
        return []

    found: dict[str, list[int]] = {}
    for column in sorted(columns, key=lambda column: column.pick is None):
        taken = {places[0] for places in found.values()}
        for equals in _ranks(column, plurals):
            if places := list(dict.fromkeys(place for name in equals for place in fitting(name, taken))):
                found[column.name] = places
                break
    return found


def _ranks(column: Column, plurals: bool) -> list[tuple[Name, ...]]:
    """Groups of equally likely names, the likeliest first."""
    if column.pick:
        return [(column.pick,)]
    usual = [each if isinstance(each, tuple) else (each,) for each in (column.name, *column.aliases)]
    plural = [
        tuple(f"{name}s" for name in equals if isinstance(name, str) and len(name) > 2)
        for equals in (usual if plurals else usual[:1])
    ]
    return [*((name,) for name in column.preferred), *usual, *plural]


def named_columns(columns: Sequence[Column]) -> list[Column]:
    """The columns that the user has not picked by position."""
    return [column for column in columns if not (column.pick or "").isdecimal()]


def place_columns(
    where: str, names: Sequence[str], columns: Sequence[Column], look: Look, *, header: bool, other_cure: str = ""
) -> dict[str, int]:
    """Each wanted column's place among `names`, which are mere positions where there is no header."""
    named = named_columns(columns)
    found = by_name(names, named, plurals=True) if header else {}
    # A header in words that we do not know is safe to read in order only if there is nothing else to choose.
    in_order = not header or (not found and len(names) <= len(columns))
    places: dict[str, int] = {}
    for order, column in enumerate(columns):
        matches = found.get(column.name, [])
        position = order if column.position is None else column.position
        if column.pick and column not in named:
            matches = [int(column.pick) - 1] if 0 < int(column.pick) <= len(names) else []
        elif in_order and not column.pick and position < len(names):
            matches = [position]
        coded = [place for place in matches if not _plain(names[place]).endswith("name")]
        if len(coded) == 1 and _plain(names[coded[0]]).endswith("id"):
            matches = coded  # As `reviewerID` beside `reviewerName`.
        if len({_spellings(names[place])[2] for place in matches}) == len(matches) > 1:
            matches = _plausible(matches, look)
        if len(matches) > 1:
            first, second = sorted(matches)[:2]
            cure = " or ".join(f"{column.option}={place + 1}" for place in (first, second))
            raise UserError(
                f"{where}: columns {first + 1} and {second + 1} could both be the {column.name} "
                f"({names[first][:40]!r}, {names[second][:40]!r}); {f'set {cure}' if column.option else 'rename one'}."
            )
        if matches:
            places[column.name] = matches[0]
        elif column.required or column.pick:
            own = ", ".join(repr(name[:40]) for name in names[:20])
            among = f"among {own}" if header else f"among {len(names)} columns without a header"
            cure = f"set {column.option} to a name or position" if column.option else f"name it {column.name}"
            cure += column.other_cure
            raise UserError(f"{where}: no {column.pick or column.name!r} column {among}; {cure}{other_cure}.")
    for column in columns:
        if list(places.values()).count(places.get(column.name, -1)) > 1 and not column.pick:
            raise UserError(f"{where}: column {places[column.name] + 1} is wanted twice; set {column.option} too.")
    return places


def _plausible(places: Sequence[int], look: Look) -> list[int]:
    """Of columns whose names fit equally well, those that their cells do not rule out.

    One that is empty, constant or different in every row gives way to one that is not. Columns that group the rows
    alike, such as a code and its name, are one reading.
    """
    rows, distinct = 0, pa.table({})
    for block in look(places):
        rows += len(block)
        distinct = pa.concat_tables([distinct, block] if len(distinct) else [block])
        distinct = distinct.group_by(distinct.column_names).aggregate([])
    if not rows:
        return list(places)
    counts = [pc.count_distinct(column).as_py() for column in distinct.columns]
    merits = [
        (count > 1 or column[0].as_py() != "", count < rows or rows < _TELLING_ROWS, count > 1)
        for count, column in zip(counts, distinct.columns, strict=True)
    ]
    best = [order for order, merit in enumerate(merits) if merit == max(merits)]
    together = len(distinct.group_by([distinct.column_names[order] for order in best]).aggregate([]))
    alike = together < rows and all(counts[order] == together for order in best)
    return [places[order] for order in best[: 1 if alike else None]]


@lru_cache(maxsize=4096)
def _spellings(name: str) -> tuple[str, str, str, str]:
    """From the strictest on: `userId`, `User name` and RecBole's `user_id:token` all have the stem `user`.

    The last is the role in a Neo4j header, such as `:START_ID` in `author:START_ID(Person)`.
    """
    bare = re.sub(r":(token|float)$|\s*\(.*\)$", "", name.strip())
    stem = re.sub(r"(?<=.)(ids?|name)$", "", _plain(bare))
    return name.strip(), _plain(name), stem, "".join(bare.upper().rpartition(":")[1:]) if ":" in bare else ""


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())
