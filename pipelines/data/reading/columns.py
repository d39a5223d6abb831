"""Finding the wanted columns among a table's own."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache

from pipelines.base.errors import UserError
from pipelines.data.reading.settings import Column


def by_name(names: Sequence[str], columns: Sequence[Column], *, plurals: bool = False) -> dict[str, list[int]]:
    """For each wanted column that a name fits, the places of the names that fit it best.

    `plurals` of the aliases are for a row that is known to be a header: as data, `targets` is a likely relation.
    """
    spellings = (str.strip, _plain, _stem)
    found: dict[str, list[int]] = {}
    for column in sorted(columns, key=lambda column: column.pick is None):
        taken = {places[0] for places in found.values()}
        usual = (column.name, *column.aliases)
        plural = [f"{name}s" for name in (usual if plurals else usual[:1]) if len(name) > 2]
        wanted = (column.pick,) if column.pick else (*usual, *plural)
        for name, spell in ((name, spell) for name in wanted for spell in spellings):
            places = [i for i, own in enumerate(names) if i not in taken and spell(own) == spell(name) != ""]
            if places:
                found[column.name] = places
                break
    return found


def named_columns(columns: Sequence[Column]) -> list[Column]:
    """The columns that the user has not picked by position."""
    return [column for column in columns if not (column.pick or "").isdecimal()]


def place_columns(
    where: str, names: Sequence[str], columns: Sequence[Column], *, header: bool, guessed: bool = False
) -> dict[str, int]:
    """Each wanted column's place among `names`, which are mere positions where there is no header.

    `guessed` says that the header was detected, and so might be data.
    """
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
        if len(matches) > 1:
            raise UserError(
                f"{where}: columns {matches[0] + 1} and {matches[1] + 1} could both be the {column.name}; "
                f"set {column.option} to the position of one."
            )
        if matches:
            places[column.name] = matches[0]
        elif column.required or column.pick:
            own = ", ".join(repr(name[:40]) for name in names[:20])
            among = f"among {own}" if header else f"among {len(names)} columns without a header"
            cure = f"set {column.option} to a name or position" if column.option else f"name it {column.name}"
            cure += ", or header=false if that line is data" * (header and guessed)
            raise UserError(f"{where}: no {column.pick or column.name!r} column {among}; {cure}.")
    for column in columns:
        if list(places.values()).count(places.get(column.name, -1)) > 1 and not column.pick:
            raise UserError(f"{where}: column {places[column.name] + 1} is wanted twice; set {column.option} too.")
    return places


@lru_cache(4096)
def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


@lru_cache(4096)
def _stem(name: str) -> str:
    """`userId`, `User name` and RecBole's `user_id:token` are all `user`."""
    return re.sub(r"(?<=.)(ids?|name)$", "", _plain(re.sub(r":(token|float)$|\s*\(.*\)$", "", name.strip())))
