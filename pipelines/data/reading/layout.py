"""Working out from the top of a text file how it is written. Values are never typed by what stands there."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Literal

from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.data.reading.columns import by_name, named_columns
from pipelines.data.reading.headers import (
    TITLE_ROWS,
    Row,
    extent,
    first_full_row,
    heads,
    is_value,
    named_header,
    stands_out,
)
from pipelines.data.reading.settings import SEPARATORS, Column, ReadSettings
from pipelines.data.reading.text import N_TRIPLE, Dialect, TextFile, uncommented

_SAMPLE_CHARACTERS = 1 << 16
_REGULAR_SHARE = 0.9
"""Rows of a table are equally long but for mistakes; with fewer alike than this, they are lists."""
_WIDEST_PLAIN_TABLE = 4
"""User, item, rating and time."""
_SPACED_FIELD = r'"[^"]*"(?!\S)|\S+'
_CSV_COLUMN = r'(?:(?:"(?:[^"]|"")*+"|[^",\n]*+)\n)*+(?:"(?:[^"]|"")*+)?'
"""One field a record, in quotes if it has a comma, a quote or a line break. A sample may end inside the last."""
_NEEDED_QUOTES = r'(?m)^"[^"]*(?:[,\n]|"")'
_OTHER_FORMATS = {
    r'\s*(\[\s*)?\{\s*"[^"]*"\s*:': "JSON; save it as JSON Lines, with one object a line, or as CSV",
    r"""\s*"?(\[\s*)?\{\s*u?'[^']*'\s*:""": "Python's dicts, printed; save them as CSV or Parquet",
    r"""\s*[\[(]\s*(["'].*?["']|-?\d+)\s*,.*[\])]""": "lists or tuples, printed; save them as CSV or Parquet",
    r"\W*version\W+https://git-lfs": "a Git LFS pointer, and holds no data; fetch the file with git lfs pull",
    r"(?i)\s*<(!doctype html|html)\b": "a web page; download the raw file instead",
    r"\s*(@prefix|@base|PREFIX|BASE)\s+(\S*:\s*)?<": "Turtle; let its name end in .ttl",
    r"\s*<(\?xml|rdf:RDF)\b": "XML; convert it to N-Triples or CSV",
}
"""How text begins that would fall into fields too, and give nonsense ids."""


@dataclass(frozen=True)
class Layout:
    """How one text file is written."""

    kind: Literal["table", "lists", "counted", "ntriples"]
    dialect: Dialect
    first_line: int
    """The first line after any title and header."""
    names: tuple[str, ...]
    """The header's names, or positions from 1. Every row has this many fields, not counting empty ones after."""
    header: bool = False
    doubt: str | None = None
    row_names: bool = False
    """Whether each row begins with a name for which the header has no field, as R writes them."""
    count: int | None = None
    """The number of rows, where the first line gives it."""

    def describe(self) -> str:
        if self.kind == "ntriples":
            return "N-Triples"
        name = next((name for name, text in SEPARATORS.items() if text == self.dialect.separator), None)
        split = f"{name or repr(self.dialect.separator)}-separated" if self.dialect.separator else "one column"
        if self.kind == "lists":
            return f"{split} lists"
        if self.kind == "counted":
            return f"{split} lists that start with their length; the users are the lines, counted from 0"
        header = f"header on line {self.first_line - 1}" if self.header else "no header"
        return f"{split}, {header}{', row names' * self.row_names}"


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
    if separator is None and settings.header is not False and (prose := _headed_prose(lines, columns)):
        separator, needed, lines = "", 1, prose
    elif separator is None:
        separator = _separator(file.path, lines, columns, needed, settings)
    dialect = replace(_dialect(separator, lines, settings), comments=settings.comments)
    rows = _rows(lines, dialect)
    if not rows:
        raise _empty(file, columns)
    width, share = _usual_width(rows, needed)
    while len(rows) > 1 and rows[0][1][0].startswith("#") and len(rows[0][1]) != width:
        rows = rows[1:]

    named = None if settings.header is False else named_header(rows, columns)
    if settings.layout == "counted" or (lists and settings.layout is None and _give_their_length(rows, 0)):
        return Layout("counted", dialect, rows[0][0], ("1", "2"))
    may_be_lists = lists and settings.layout is None and separator == " " and named is None
    if may_be_lists and _give_their_length(rows, 1):
        raise UserError(
            f"{file.path}: the second field of each line is its number of items; remove it, or set layout=lists if it "
            "is an item."
        )
    if may_be_lists and share < _REGULAR_SHARE and len({fields[0] for _, fields in rows}) < len(rows):
        raise UserError(
            f"{file.path}: the rows differ in length, but their first fields repeat; set layout=ragged if each is one "
            "pair with further fields, or layout=lists if each is a user and their items. A list needs its user first."
        )
    if settings.layout == "lists" or (may_be_lists and share < _REGULAR_SHARE):
        return Layout("lists", dialect, rows[0][0] + bool(settings.header), ("1", "2"))
    if may_be_lists and width > _WIDEST_PLAIN_TABLE:
        raise UserError(f"{file.path}: rows of {width} fields could be lists; set layout=lists or layout=table.")

    top = named if named is not None else first_full_row(rows, width)
    if named is not None or settings.header or (settings.header is None and heads(rows[top:], columns)):
        number, names = rows[top][0], tuple(rows[top][1][: extent(rows[top][1])])
        row_names = settings.layout != "ragged" and _has_row_names(file.path, rows[top:], columns, settings)
        return Layout("table", dialect, number + 1, ("",) * row_names + names, header=True, row_names=row_names)
    # A comment can have as many fields as a row. An id such as #tag has no space after its mark.
    while len(rows) > 1 and rows[0][1][0].partition(" ")[0] == "#" != rows[0][1][0]:
        rows = rows[1:]
    count, (number, first) = None, rows[0]
    if needed > 1 and len(rows) > 1 and rows[1][0] == number + 1 and extent(first) == 1 and first[0].isdecimal():
        count, rows = int(first[0]), rows[1:]
    widest = max(extent(fields) for _, fields in rows)
    width = max(needed, widest if settings.layout == "ragged" else min(width, widest))
    doubt = None
    if settings.header is None and stands_out(rows):
        doubt = f"{file.path}: line {rows[0][0]} was read as data but may be a header; set header=true or header=false."
    return Layout("table", dialect, rows[0][0], tuple(str(i + 1) for i in range(width)), doubt=doubt, count=count)


def _headed_prose(lines: list[tuple[int, str]], columns: Sequence[Column]) -> list[tuple[int, str]]:
    """The lines from a header on that names a column of text and no other. Their commas and spaces separate nothing."""
    prose = [column for column in named_columns(columns) if column.kind == "text"]
    if any(column.required for column in columns if column not in prose):
        return []
    rows = [[field.strip('" ') for field in re.split(r"[,;|\t]", line)] for _, line in lines[:TITLE_ROWS]]
    top = next((index for index, row in enumerate(rows) if len(row) == 1 and by_name(row, prose)), None)
    # It may be the title of a wider table, or a line of one of its texts.
    if top is None or any(len(row) > 1 and by_name(row, columns) for row in rows[: top + 2]):
        return []
    return lines[top:]


def _give_their_length(rows: Sequence[Row], place: int) -> bool:
    """Whether the field at `place` counts those after it. Users 1, 2 and 3 with that many items are no such sign."""
    lengths = [extent(fields) - place - 1 for _, fields in rows]
    are_counts = all(row[place : place + 1] == [str(length)] for (_, row), length in zip(rows, lengths, strict=True))
    return are_counts and len(set(lengths)) > 1 and lengths != sorted(set(lengths))


def _has_row_names(path: str, rows: Sequence[Row], columns: Sequence[Column], settings: ReadSettings) -> bool:
    """Of a header and the rows below it. With one field more in each row, either the first or the last has no name."""
    (number, names), below = rows[0], [fields for _, fields in rows[1:]]
    width = extent(names)
    if not names[0] or any(len(row) <= width for row in below) or max(map(extent, below), default=0) != width + 1:
        return False
    if settings.row_names:
        return True
    named = by_name(names, named_columns(columns))
    picks = [f"{c.option}={named.get(c.name, [i])[0] + 1}" for i, c in enumerate(columns) if c.required and c.option]
    last = f", or skip_lines={number} header=false {' '.join(picks)} if the last has no name" * bool(picks)
    raise UserError(
        f"{path}, line {number}: the header names {width} columns and the rows have {width + 1}; "
        f"set row_names=true if the first holds R's row names{last}, or add the missing name."
    )


def expected(columns: Sequence[Column]) -> str:
    return ", ".join(column.name for column in columns if column.required) or "fields"


def _empty(file: Location, columns: Sequence[Column]) -> UserError:
    return UserError(f"{file.path}, line 1: the file is empty; expected rows of {expected(columns)}.")


def _sample(file: Location, settings: ReadSettings) -> list[tuple[int, str]]:
    with closing(TextFile(file, settings.encoding)) as text:
        while text.line <= settings.skip_lines and text.take():
            pass
        lines: list[tuple[int, str]] = []
        while len(lines) <= TITLE_ROWS:
            first = text.line
            if not (block := text.take(_SAMPLE_CHARACTERS)):
                break
            block = uncommented(block, settings.comments)
            lines += [(first + i, line) for i, line in enumerate(block.split("\n")) if line.strip()]
    return lines


def _dialect(separator: str, lines: Sequence[tuple[int, str]], settings: ReadSettings) -> Dialect:
    quotes = settings.quotes
    if not separator and quotes is not False:
        text = "".join(f"{line}\n" for _, line in lines)
        if re.search(_NEEDED_QUOTES, text) and re.fullmatch(_CSV_COLUMN, text):
            return Dialect(",", quotes=True)
    if quotes is None:
        # Between tabs a quote is usually part of an id, unless the writer put all text in quotes.
        last = [line for _, line in lines[-TITLE_ROWS:]]
        splits = (
            re.findall(_SPACED_FIELD, line) if separator == " " else line.split(separator or "\n") for line in last
        )
        fields = [field.strip() for split in splits for field in split]
        worded = [field for field in fields if field not in ("", "NA", "TRUE", "FALSE") and not is_value(field)]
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
        top = named_header(rows, columns)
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
