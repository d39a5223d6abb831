"""Cells into ids, numbers and times."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.data.reading.settings import Column, ReadSettings
from pipelines.data.reading.spelling import tidied

NO_NUMBER = r"(?i)^(|nan?|#?n/a|null|none|\\n)$"
"""How programs write that a number is missing."""
NUMBER = r"^[-+\x{2212}]?[.,]?\d[\d.,' ]*([eE][-+]?\d+)?$"
"""A number in any of the usual spellings."""
TRUE = r"(?i)^(\+?1([.,]0*)?|\+|true|t|yes|y|pos(itive)?|liked?|up|correct)$"
FALSE = r"(?i)^((0|[-\x{2212}]1)([.,]0*)?|-|false|f|no|n|neg(ative)?|disliked?|down|incorrect)$"
TIME = (
    r"(?i)^([3-9]\d{8}|[12]\d{9})(\d{3}){0,3}(\.\d+)?$|^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{6})?$"
    r"|^\d{4}[./-]\d\d?[./-]\d\d?([ T]|$)|^\d\d?[./-] ?\d\d?[./-] ?\d\d(\d\d)?([ ,]|$)"
    r"|^([a-z]+,? )?(\d\d?[ -])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?[ .,-]+\d"
)
"""What looks like a time: seconds since 1970 from about 1980 on, or a finer unit; `20240131`; or a date."""
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_DAY_AND_MONTH = (
    r"^(?:(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* *)?"
    r"(?P<a>\d{1,2})[./ -] ?(?P<b>\d{1,2})[./, -] ?(?P<year>\d{4}|\d{2})(?P<time>(?:[ T,].*)?)$"
)
_MONTH_IS_CLEAR = r"(?i)jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|(?:^|\s)\d{4}[./-] ?\d"
_DECIMAL_MARK = r"M(\d\d?|\d{4,})$|(^[-+]?0|\d{4})M\d"
_HAS_YEAR = r"\d{4}|\d[- ]?[A-Za-z]{3,}[-, ]+\d{2}(?: |$)"


class BadCell(Exception):
    """A row of a block, and what is wrong there. The reader adds the file and the line."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


def convert(cells: pa.Array, column: Column, settings: ReadSettings) -> pa.Array:
    """Text or Parquet cells as the column's kind. Raises `BadCell`."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    if column.kind == "time" and pa.types.is_timestamp(cells.type):
        cells = pc.divide(
            cells.cast(pa.timestamp("us"), safe=False).cast(pa.int64()).cast(pa.float64(), safe=False), 1e6
        )
    if column.kind == "text":
        return _text(cells, column).fill_null("")
    if column.kind == "flag":
        return _flags(pc.utf8_trim_whitespace(_text(cells, column)).fill_null(""), column)
    if column.kind == "id" or not (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
        cells = pc.utf8_trim_whitespace(_text(cells, column))
        cells = tidied(cells) if settings.tidy_ids and column.kind == "id" else cells
        may_lack = column.kind == "number" and column.blank
        empty = pc.match_substring_regex(cells, NO_NUMBER) if may_lack else pc.equal(cells, "")
        cells = pc.if_else(empty, None, cells) if pc.any(empty).as_py() else cells
    if cells.null_count and not column.blank and not (column.kind == "id" and settings.skip_empty):
        cure = "set skip_empty=true to leave out such rows" if column.kind == "id" else "remove the row"
        _refuse(cells.is_null(), cells, f"the {column.name} is empty; fill it in, or {cure}")
    if column.kind == "id":
        return pc.binary_join_element_wise(column.prefix, cells, "") if column.prefix else cells
    if pa.types.is_string(cells.type):
        values = _numbers(cells, column, settings) if column.kind == "number" else _times(cells, column, settings)
    else:
        values = cells.cast(pa.float64(), safe=False)
    _refuse(pc.invert(pc.is_finite(values)), cells, f"the {column.name} {{}} is not finite; mend or remove the row")
    if column.minimum is not None:
        problem = f"the {column.name} {{}} is below {column.minimum:g}; mend or remove the row"
        _refuse(pc.less(values, column.minimum), cells, problem)
    return values


def shown_date_order(blocks: Iterable[pa.Array]) -> str | None:
    """`dmy` or `mdy`, from the first date that can be read only one way."""
    for cells in blocks:
        if not (pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)):
            return None
        dates = pc.extract_regex(pc.utf8_trim_whitespace(cells), _DAY_AND_MONTH).drop_null()
        if len(cells) and not len(dates):
            return None
        a, b = (dates.field(name).cast(pa.int8()).to_numpy() for name in "ab")
        if len(telling := np.flatnonzero((a > 12) | (b > 12))):
            return "dmy" if a[telling[0]] > 12 else "mdy"
    return None


def shown_decimal(blocks: Iterable[pa.Array]) -> str | None:
    """`point` or `comma`, from the first block with a number that can be read only one way, if it shows just one."""
    for cells in blocks:
        marks = {"point": r"\.", "comma": ","}
        shown = [
            name
            for name, mark in marks.items()
            if pc.any(pc.match_substring_regex(cells, _DECIMAL_MARK.replace("M", mark))).as_py()
        ]
        if shown:
            return shown[0] if len(shown) == 1 else None
    return None


def _flags(cells: pa.Array, column: Column) -> pa.Array:
    if column.false:
        is_false = pc.is_in(pc.utf8_lower(cells), pa.array(column.false))
        # A later file may say 0 or no. Where the user lists numbers, they have a code of their own.
        are_numbers = any(value.lstrip("-").isdecimal() for value in column.false)
        return pc.invert(is_false if are_numbers else pc.or_(is_false, pc.match_substring_regex(cells, FALSE)))
    coded = cells.dictionary_encode()
    yes, no, empty = (
        pc.match_substring_regex(coded.dictionary, pattern).take(coded.indices) for pattern in (TRUE, FALSE, NO_NUMBER)
    )
    wrong = pc.invert(pc.or_(pc.or_(yes, no), pc.and_(empty, column.blank)))
    _refuse(
        wrong,
        cells,
        f"the {column.name} {{}} is neither yes nor no; write 1 or 0, or list the false ones in false_labels",
    )
    return yes


def _text(cells: pa.Array, column: Column) -> pa.Array:
    try:
        if pa.types.is_floating(cells.type) and pc.all(pc.equal(cells, pc.floor(cells))).as_py():
            # pandas turns whole-number ids into floats, which Arrow would spell with exponents.
            cells = cells.cast(pa.int64())
        return cells.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise BadCell(0, f"the {column.name} has the type {cells.type}; store it as text") from None


def _numbers(cells: pa.Array, column: Column, settings: ReadSettings) -> pa.Array:
    text = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
    if settings.decimal or not pc.all(pc.match_substring_regex(text, _NUMBER)).as_py():
        text = pc.replace_substring_regex(text, "(\\d)[ '\u00a0\u202f](\\d{3})", r"\1\2")
        if settings.decimal is None:
            problem = f"the comma in the {column.name} {{}} can be read two ways; set decimal=point or decimal=comma"
            _refuse(pc.match_substring_regex(text, r"^[-+]?[1-9]\d{0,2},\d{3}$"), cells, problem)
        grouped = {
            "point": pc.match_substring_regex(text, r"^[-+]?\d{1,3}(,\d{3})+(\.\d*)?$"),
            "comma": pc.match_substring_regex(text, r"^[-+]?(\d{1,3}(\.\d{3})+|\d*)(,\d*)?([eE][-+]?\d+)?$"),
        }
        if settings.decimal != "comma":
            text = pc.if_else(grouped["point"], pc.replace_substring(text, ",", ""), text)
        if settings.decimal != "point":
            swap = pc.and_(grouped["comma"], pc.match_substring(text, "" if settings.decimal else ","))
            text = pc.if_else(swap, pc.replace_substring(pc.replace_substring(text, ".", ""), ",", "."), text)
        problem = f"the {column.name} {{}} is not a number; mend the row, or set {column.option} to another column"
        _refuse(pc.invert(pc.match_substring_regex(text, _NUMBER)), cells, problem)
    return text.cast(pa.float64())


def _times(cells: pa.Array, column: Column, settings: ReadSettings) -> pa.Array:
    """Plain numbers as they are, and dates as seconds since 1970, in UTC where they name no zone."""
    import pandas as pd

    numeric = pc.match_substring_regex(cells, _NUMBER)
    if pc.all(numeric, min_count=0).as_py():
        return cells.cast(pa.float64())
    problem = (
        f"the {column.name} {{}} is not a date; write it like 2024-01-31, or set {column.option} to another column"
    )
    _refuse(pc.invert(pc.match_substring_regex(cells, r"\d")), cells, problem)
    _refuse(numeric, cells, f"the {column.name} {{}} is a plain number, but others are not; write all the same way")

    coded = _year_first(cells, column, settings).dictionary_encode()
    text = coded.dictionary.to_pandas()
    stamps = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce").dt.as_unit("us")
    # The general parser would quietly supply a year, and guess the order of day and month anew for each date.
    spelled = stamps.isna() & text.str.contains(_HAS_YEAR) & text.str.contains(_MONTH_IS_CLEAR)
    if spelled.any():
        stamps[spelled] = pd.to_datetime(text[spelled], format="mixed", utc=True, errors="coerce").dt.as_unit("us")
    seconds = pa.array((stamps - pd.Timestamp(0, tz="UTC").as_unit("us")).dt.total_seconds()).take(coded.indices)
    _refuse(pc.and_(seconds.is_null(), cells.is_valid()), cells, problem)
    return seconds


def _year_first(cells: pa.Array, column: Column, settings: ReadSettings) -> pa.Array:
    dates = pc.extract_regex(cells, _DAY_AND_MONTH)
    if dates.null_count == len(dates):
        return cells
    if settings.date_order is None:
        problem = f"the {column.name} {{}} can be read day or month first; set date_order=dmy or date_order=mdy"
        _refuse(dates.is_valid(), cells, problem)
    a, b, year, time = dates.flatten()
    day, month = (a, b) if settings.date_order == "dmy" else (b, a)
    problem = f"the {column.name} {{}} is not in the order {settings.date_order}; write all dates the same way"
    _refuse(pc.greater(month.cast(pa.int8()), 12), cells, problem)
    year = pc.replace_substring_regex(pc.replace_substring_regex(year, r"^([7-9]\d)$", r"19\1"), r"^(\d\d)$", r"20\1")
    date = pc.binary_join_element_wise(year, pc.utf8_lpad(month, 2, "0"), pc.utf8_lpad(day, 2, "0"), "-")
    return pc.coalesce(pc.binary_join_element_wise(date, time, ""), cells)


def _refuse(wrong: pa.Array, cells: pa.Array, problem: str) -> None:
    if (row := pc.index(wrong, True).as_py()) >= 0:
        raise BadCell(row, problem.replace("{}", repr(str(cells[row].as_py())[:60])))
