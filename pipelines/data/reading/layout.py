"""Working out from the top of a text file how it is written. Values are never typed by what stands there."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.reading.columns import by_name, named_columns
from pipelines.data.reading.settings import SEPARATORS, Column, ReadSettings
from pipelines.data.reading.text import N_TRIPLE, Dialect, TextFile

_SAMPLE_CHARACTERS = 1 << 16
_TITLE_ROWS = 20
_REGULAR_SHARE = 0.9
"""Rows of a table are equally long but for mistakes; with fewer alike than this, they are lists."""
_WIDEST_PLAIN_TABLE = 4
"""User, item, rating and time."""
_OTHER_FORMATS = {
    r'\s*(\[\s*)?\{\s*"[^"]*"\s*:': "JSON; save it as CSV or Parquet",
    r"\s*(@prefix|@base|PREFIX|BASE)\s+(\S*:\s*)?<": "Turtle; convert it to N-Triples",
    r"\s*<(\?xml|rdf:RDF)\b": "XML; convert it to N-Triples or CSV",
}
"""How text begins that would fall into fields too, and give nonsense ids."""

Row = tuple[int, list[str]]
"""A line's number and its fields."""


@dataclass(frozen=True)
class Layout:
    """How one text file is written."""

    kind: Literal["table", "lists", "ntriples"]
    dialect: Dialect
    first_line: int
    """The first line after any title and header."""
    names: tuple[str, ...]
    """The header's names, or positions from 1. Every row has this many fields, not counting empty ones after."""
    header: bool = False
    doubt: str | None = None

    def describe(self) -> str:
        if self.kind == "ntriples":
            return "N-Triples"
        name = next((name for name, text in SEPARATORS.items() if text == self.dialect.separator), None)
        split = f"{name or repr(self.dialect.separator)}-separated" if self.dialect.separator else "one column"
        if self.kind == "lists":
            return f"{split} lists"
        return f"{split}, header on line {self.first_line - 1}" if self.header else f"{split}, no header"


def detect_layout(file: Location, columns: Sequence[Column], settings: ReadSettings, *, lists: bool) -> Layout:
    lines = _sample(file, settings)
    separator = SEPARATORS.get((settings.separator or "").lower(), settings.separator)
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?', lines[0][1], re.IGNORECASE)):
        separator, lines = separator or declared[1], lines[1:]
    if not lines:
        raise _empty(file, columns)

    statement = next((line for _, line in lines if not line.lstrip().startswith("#")), "")
    looks_like_triples = re.search(r"\.nt(\.\w+)?$", file.path.lower()) or re.match(N_TRIPLE, statement)
    if settings.layout == "ntriples" or (settings.layout is None and looks_like_triples):
        return Layout("ntriples", Dialect(" "), lines[0][0], ("1", "2", "3"))

    for opening, problem in _OTHER_FORMATS.items():
        if separator is None and re.match(opening, statement + lines[min(1, len(lines) - 1)][1]):
            raise UserError(f"{file.path} is {problem}.")

    needed = sum(column.required for column in columns) or 2
    if separator is None:
        separator = _separator(file.path, lines, columns, needed, settings)
    dialect = _dialect(separator, lines, settings)
    rows = _rows(lines, dialect)
    if not rows:
        raise _empty(file, columns)
    width, share = _usual_width(rows, needed)
    while len(rows) > 1 and rows[0][1][0].startswith("#") and len(rows[0][1]) != width:
        rows = rows[1:]

    named = None if settings.header is False else _named_header(rows, columns)
    may_be_lists = lists and settings.layout is None and separator == " " and named is None
    if settings.layout == "lists" or (may_be_lists and share < _REGULAR_SHARE):
        return Layout("lists", dialect, rows[0][0] + bool(settings.header), ("1", "2"))
    if may_be_lists and width > _WIDEST_PLAIN_TABLE:
        raise UserError(f"{file.path}: rows of {width} fields could be lists; set layout=lists or layout=table.")

    top = named if named is not None else _first_full_row(rows, width)
    if named is not None or settings.header or (settings.header is None and _heads(rows[top:], columns)):
        number, names = rows[top]
        return Layout("table", dialect, number + 1, tuple(names[: _extent(names)]), header=True)
    # A comment can have as many fields as a row. An id such as #tag has no space after its mark.
    while len(rows) > 1 and rows[0][1][0].partition(" ")[0] == "#" != rows[0][1][0]:
        rows = rows[1:]
    width = max(needed, min(width, max(_extent(fields) for _, fields in rows)))
    doubt = None
    if settings.header is None and _stands_out(rows):
        doubt = f"{file.path}: line {rows[0][0]} was read as data but may be a header; set header=true or header=false."
    return Layout("table", dialect, rows[0][0], tuple(str(i + 1) for i in range(width)), doubt=doubt)


def expected(columns: Sequence[Column]) -> str:
    return ", ".join(column.name for column in columns if column.required) or "fields"


def _empty(file: Location, columns: Sequence[Column]) -> UserError:
    return UserError(f"{file.path}, line 1: the file is empty; expected rows of {expected(columns)}.")


def _sample(file: Location, settings: ReadSettings) -> list[tuple[int, str]]:
    with closing(TextFile(file, settings.encoding)) as text:
        while text.line <= settings.skip_lines and text.take():
            pass
        lines: list[tuple[int, str]] = []
        while len(lines) <= _TITLE_ROWS:
            first = text.line
            if not (block := text.take(_SAMPLE_CHARACTERS)):
                break
            lines += [(first + i, line) for i, line in enumerate(block.split("\n")) if line.strip()]
    return lines


def _dialect(separator: str, lines: Sequence[tuple[int, str]], settings: ReadSettings) -> Dialect:
    quotes = settings.quotes
    if quotes is None:
        # Between tabs a quote is usually part of an id, unless the writer put all text in quotes.
        fields = [field.strip() for _, line in lines[-_TITLE_ROWS:] for field in line.split(separator or "\n")]
        worded = [field for field in fields if field and not _is_value(field)]
        all_quoted = bool(worded) and all(re.fullmatch(r'".*"', field) for field in worded)
        quotes = separator in (",", ";", "|") or all_quoted
    if not separator and quotes:
        return Dialect("\t", quotes=True)
    return Dialect(separator, quotes and len(separator) == 1)


def _rows(lines: Sequence[tuple[int, str]], dialect: Dialect) -> list[Row]:
    """The sample's records: a line break inside quotes does not start one."""
    rows: list[Row] = []
    pending: list[tuple[int, str]] = []
    opening, inside = re.compile(rf'(^|{re.escape(dialect.separator)}) *"'), False
    for number, line in lines:
        pending.append((number, line))
        if dialect.quotes and line.count('"') % 2:
            inside = not inside and bool(opening.search(line))
        if inside:
            continue
        rows.append((pending[0][0], dialect.split(" ".join(text for _, text in pending))))
        pending = []
    rows += [(number, dialect.split(line)) for number, line in pending[:1]]
    return [row for row in rows if any(row[1])]


def _usual_width(rows: Sequence[Row], needed: int) -> tuple[int, float]:
    """The commonest number of fields that is enough, and the share of rows that have it."""
    counts = Counter(len(fields) for _, fields in rows if len(fields) >= needed)
    width, count = counts.most_common(1)[0] if counts else (needed, 0)
    return width, count / max(len(rows), 1)


def _separator(
    path: str, lines: Sequence[tuple[int, str]], columns: Sequence[Column], needed: int, settings: ReadSettings
) -> str:
    splits = {text: _rows(lines, _dialect(text, lines, settings)) for text in SEPARATORS.values()}
    shares = {text: _usual_width(rows, max(needed, 2))[1] for text, rows in splits.items() if text != " "}
    # Ids hold spaces more often than spaces separate them.
    if needed == 1 or max(shares.values()) >= 0.5:
        del splits[" "]
    for text, rows in splits.items():
        top = _named_header(rows, columns)
        if top is not None and len(rows[top][1]) > 1 and (text != " " or _usual_width(rows, needed)[1] > 0.5):
            return text
    if shares["\t"] >= 0.5:
        return "\t"
    best = [text for text, share in shares.items() if share == max(shares.values()) >= 0.5]
    if len(best) > 1 and "," in best:
        other = next(text for text in best if text != ",")
        with_commas = (field for _, fields in splits[other] for field in fields if "," in field)
        if all(re.fullmatch(r"[-+]?[\d.]+,\d+", field) for field in with_commas):
            best.remove(",")
    if len(best) > 1:
        names = [name for name, text in SEPARATORS.items() if text in best]
        raise UserError(f"{path}: both {names[0]} and {names[1]} could separate the fields; set separator to one.")
    if needed == 1:
        # In a list of ids, a comma here and there belongs to its id.
        return best[0] if best and shares[best[0]] >= _REGULAR_SHARE else ""
    if best:
        return best[0]
    # Nothing gives enough fields. Whatever is there at all makes the best message about the line that is short.
    return next((text for text in shares if all(text in line for _, line in lines[-2:])), " ")


def _named_header(rows: Sequence[Row], columns: Sequence[Column]) -> int | None:
    """The first row that names every required column."""
    required = [column for column in named_columns(columns) if column.required]
    if not required:
        return None
    for index, (_, fields) in enumerate(rows[:_TITLE_ROWS]):
        if len(by_name(fields, required)) == len(required):
            # Ids can happen to be such words. Then it, or what would be its title, shares cells with other rows.
            below = [row for _, row in rows[index + 1 :]]
            above = [row for _, row in rows[:index] if _extent(row) == _extent(fields)]
            is_data = bool(above and not below) or any(_recurs(row, [fields, *below]) for row in above)
            if all(len(cell) < 2 or _is_value(cell) for cell in fields):
                is_data = bool(above) or any(map(_is_value, fields)) or _recurs(fields, below)
            return None if is_data else index
    return None


def _first_full_row(rows: Sequence[Row], width: int) -> int:
    """The row under any title, which is one that fills fewer cells than the table has."""
    filled = min(width, Counter(_extent(fields) for _, fields in rows).most_common(1)[0][0])
    return next((i for i, (_, fields) in enumerate(rows[:_TITLE_ROWS]) if _extent(fields) >= filled), 0)


def _heads(rows: Sequence[Row], columns: Sequence[Column]) -> bool:
    """Whether the first row is a header, although it does not name every wanted column."""
    first, rest = rows[0][1], [fields for _, fields in rows[1:]]
    if any(column.pick and not column.pick.isdecimal() for column in columns):
        return True
    if any(_is_value(cell) for cell in first) or _recurs(first, rest):
        return False
    if not first[0] and all(first[1:]) and rest and all(fields[0].isdecimal() for fields in rest):
        return True  # pandas leaves its index without a name.
    if any(len(first[places[0]]) > 1 for places in by_name(first, columns).values()):
        return True
    return len(first) > 1 and not re.search(r"\d", "".join(first)) and _lacks_digits(first, rest)


def _stands_out(rows: Sequence[Row]) -> bool:
    """Whether a column is alike in all but its first cell, as the relations under an unknown header are."""
    first, rest = rows[0][1], [fields for _, fields in rows[1:] if len(fields) == len(rows[0][1])]
    if len(rest) < _TITLE_ROWS or any(map(_is_value, first)) or _recurs(first, rest):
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


def _is_value(cell: str) -> bool:
    """A number, a date or a query's blank, none of which names a column."""
    return bool(re.fullmatch(r"[-+]?\d[\d.,:/ eET+-]*|\?", cell))


def _extent(fields: Sequence[str]) -> int:
    return max((i + 1 for i, field in enumerate(fields) if field), default=0)
