"""Whether a row at the top of a text file names the columns."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from pipelines.data.reading.columns import by_name, named_columns
from pipelines.data.reading.settings import Column

TITLE_ROWS = 20
_NUMBERED_NAME = r"[^\W\d]\D{2,}\d{1,2}\D*"
"""Such as `icd9_code`."""
Row = tuple[int, list[str]]
"""A line's number and its fields."""


def named_header(rows: Sequence[Row], columns: Sequence[Column]) -> int | None:
    """The first row that names every required column."""
    required = [column for column in named_columns(columns) if column.required]
    if not required:
        return None
    for index, (_, fields) in enumerate(rows[:TITLE_ROWS]):
        if len(by_name(fields, required)) == len(required):
            # Ids can happen to be such words. Then it, or what would be its title, shares cells with other rows.
            below = [row for _, row in rows[index + 1 :]]
            above = [row for _, row in rows[:index] if extent(row) == extent(fields)]
            is_data = bool(above and not below) or any(_recurs(row, [fields, *below]) for row in above)
            if all(len(cell) < 2 or is_value(cell) for cell in fields):
                is_data = bool(above) or any(map(is_value, fields)) or _recurs(fields, below)
            return None if is_data else index
    return None


def first_full_row(rows: Sequence[Row], width: int) -> int:
    """The row under any title, which is one that fills fewer cells than the table has."""
    filled = min(width, Counter(extent(fields) for _, fields in rows).most_common(1)[0][0])
    return next((i for i, (_, fields) in enumerate(rows[:TITLE_ROWS]) if extent(fields) >= filled), 0)


def heads(rows: Sequence[Row], columns: Sequence[Column]) -> bool:
    """Whether the first row is a header, although it does not name every wanted column."""
    first, rest = rows[0][1], [fields for _, fields in rows[1:]]
    if any(column.pick and not column.pick.isdecimal() for column in columns):
        return True
    if _counts_columns(first, rest):
        return True
    if any(map(is_value, first)):
        # Above a matrix the items' ids may be numbers, and the corner is empty or names the rows.
        corner = not first[0] or (len(first[0]) > 1 and bool(by_name(first[:1], named_columns(columns[:1]))))
        return corner and len(set(first)) == len(first) > 3 and bool(rest) and all(row[0] != first[0] for row in rest)
    if _recurs(first, rest) or any(map(_is_known, first, columns)):
        return False
    if not first[0] and all(first[1:]) and rest and all(fields[0].isdecimal() for fields in rest):
        return True  # pandas leaves its index without a name.
    if any(len(first[places[0]]) > 1 for places in by_name(first, columns).values()):
        return True
    names = (
        not re.search(r"\d", cell) or (re.fullmatch(_NUMBERED_NAME, cell) and _is_unlike(cell, place, rest))
        for place, cell in enumerate(first)
    )
    return len(first) > 1 and all(names) and _lacks_digits(first, rest)


def _is_known(cell: str, column: Column) -> bool:
    return column.known is not None and column.known.index(cell).as_py() >= 0 and not by_name([cell], [column])


def _counts_columns(first: Sequence[str], rest: Sequence[Sequence[str]]) -> bool:
    """Whether it is `0,1,2` above words, or `V1,V2,V3` above other shapes: what programs call unnamed columns."""
    skipped = int(not first[0])
    cells, stem = list(first[skipped:]), first[skipped:][0].rstrip("0123456789") if len(first) > 1 else ""
    starts = (0, 1) if stem else (0,)
    if len(cells) < 2 or not rest or all(cells != [f"{stem}{s + i}" for i in range(len(cells))] for s in starts):
        return False
    if stem:
        return all(_is_unlike(cell, place, rest) for place, cell in enumerate(cells, skipped))
    below = ([row[place] for row in rest if place < len(row)] for place in range(skipped, len(first)))
    return any(column and not any(map(is_value, column)) and any(column) for column in below)


def _is_unlike(cell: str, place: int, rest: Sequence[Sequence[str]]) -> bool:
    """Whether no cell below is the same but for its digits."""
    shape = re.sub(r"\d+", "0", cell)
    return all(re.sub(r"\d+", "0", row[place]) != shape for row in rest if place < len(row))


def stands_out(rows: Sequence[Row]) -> bool:
    """Whether a column is alike in all but its first cell, as the relations under an unknown header are."""
    first, rest = rows[0][1], [fields for _, fields in rows[1:] if len(fields) == len(rows[0][1])]
    if len(rest) < TITLE_ROWS or any(map(is_value, first)) or _recurs(first, rest):
        return False
    return _lacks_digits(first, rest) or any(min(Counter(column).values()) > 1 for column in zip(*rest, strict=True))


def _lacks_digits(first: Sequence[str], rest: Sequence[Sequence[str]]) -> bool:
    """Whether some cell is a word where all the cells below it have digits."""
    for place, cell in enumerate(first):
        below = [fields[place] for fields in rest if place < len(fields) and fields[place]]
        if re.fullmatch(r"\D*[^\W\d]\D*", cell) and len(below) > 1 and all(re.search(r"\d", text) for text in below):
            return True
    return False


def _recurs(first: Sequence[str], rest: Sequence[Sequence[str]]) -> bool:
    cells = set(first) - {""}
    return any(cells.intersection(fields) for fields in rest if fields != first)


def is_value(cell: str) -> bool:
    """A number, a date or a query's blank, none of which names a column."""
    return bool(re.fullmatch(r"[-+]?\d[\d.,:/ eET+-]*|\?", cell))


def extent(fields: Sequence[str]) -> int:
    return max((i + 1 for i, field in enumerate(fields) if field), default=0)
