"""Text files as blocks of records, each with its line number."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.base.errors import UserError
from pipelines.base.storage import Location

BLOCK_CHARACTERS = 1 << 24
_SMALL_BLOCK_CHARACTERS = 1 << 15
LINE_LIMIT = 1 << 24
_COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "bz2": "bz2", "zst": "zstd"}
_NODE = r"<[^<>\s]*>|_:\S+?"
_LITERAL = r'"(?:[^"\\]|\\.)*"(?:@[A-Za-z0-9-]+|\^\^<[^<>\s]*>)?'
N_TRIPLE = rf"^\s*(?P<s>{_NODE})\s*(?P<p><[^<>\s]*>)\s*(?P<o>{_NODE}|{_LITERAL})\s*\.\s*(?:#.*)?$"


@dataclass(frozen=True)
class Dialect:
    """How a line falls into fields."""

    separator: str
    """A space stands for any run of white space, and the empty string for a file of one column."""
    quotes: bool = False
    comments: str | None = None
    """The characters that begin one."""

    def split(self, line: str) -> list[str]:
        """One line's trimmed fields, forgivingly: for looking at the top of a file."""
        if not self.separator:
            return [line.strip()]
        if self.quotes and '"' in line:
            return [field.strip() for field in next(self.reader(iter([line]), strict=False))]
        return [field.strip() for field in line.split(None if self.separator == " " else self.separator)]

    def reader(self, lines: Iterator[str], *, strict: bool) -> Iterator[list[str]]:
        csv.field_size_limit(max(csv.field_size_limit(), LINE_LIMIT))
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=strict)


@dataclass(frozen=True)
class Records:
    """Rows of unequal length, without the empty ones."""

    fields: pa.Array
    """A list of strings for each row."""
    lines: np.ndarray

    @property
    def widths(self) -> np.ndarray:
        return pc.list_value_length(self.fields).to_numpy()

    def where(self, keep: np.ndarray) -> Records:
        return self if keep.all() else Records(self.fields.filter(keep), self.lines[keep])

    def column(self, index: int) -> pa.Array:
        """Empty where a row is too short."""
        places, short = self.fields.offsets.to_numpy()[:-1] + index, self.widths <= index
        if short.any():
            return self.fields.values.take(pa.array(places, mask=short)).fill_null("")
        return self.fields.values.take(places)

    def filled_from(self, index: int) -> np.ndarray:
        """Whether each row has anything in the fields from `index` on."""
        offsets = self.fields.offsets.to_numpy()
        filled = pc.binary_length(pc.utf8_trim_whitespace(self.fields.values)).to_numpy() > 0
        before = np.concatenate([[0], np.cumsum(filled)])
        return before[offsets[1:]] > before[np.minimum(offsets[:-1] + index, offsets[1:])]


class TextFile:
    """A file's text in whole lines, whatever its line ends, decompressed by its ending."""

    def __init__(self, file: Location, encoding: str, *, small: bool = False) -> None:
        self.path, self._encoding = file.path, encoding
        self.block = _SMALL_BLOCK_CHARACTERS if small else BLOCK_CHARACTERS
        self.line = 1
        """The number of the next line."""
        compression = _COMPRESSIONS.get(file.path.rpartition(".")[2].lower())
        self._stream: TextIO = io.TextIOWrapper(
            file.filesystem.open_input_stream(file.path, compression=compression),
            encoding="utf-8-sig" if encoding == "utf-8" else encoding,
            # Undecodable bytes are carried until their line number is known.
            errors="surrogateescape",
        )

    def close(self) -> None:
        self._stream.close()

    def take(self, characters: int = 0) -> str:
        """About so many characters, up to a line's end. Empty at the end of the file."""
        try:
            text = self._stream.read(characters)
            rest = self._stream.readline(LINE_LIMIT)
            text += rest
            text.encode()
        except UnicodeEncodeError as error:
            raise self._not_text(self.line + error.object.count("\n", 0, error.start)) from None
        except UnicodeError:
            raise self._not_text(self.line) from None
        except OSError as error:
            raise UserError(
                f"{self.path} cannot be read ({error}); check that it is whole and rightly named."
            ) from None
        if "\0" in text:
            raise self._not_text(self.line + text.count("\n", 0, text.index("\0")))
        self.line += text.count("\n")
        if len(rest) == LINE_LIMIT:
            raise UserError(f"{self.path} has a line of over {LINE_LIMIT:,} characters; put each row on its own line.")
        return text if not text or text.endswith("\n") else self._ended(text)

    def _ended(self, text: str) -> str:
        self.line += 1
        return text + "\n"

    def _not_text(self, line: int) -> UserError:
        return UserError(
            f"{self.path}, line {line}: this is not {self._encoding} text; "
            "set encoding (such as encoding=cp1252 or encoding=utf-16), or save the file as UTF-8."
        )


def split_records(file: TextFile, dialect: Dialect) -> Iterator[Records]:
    """The rest of a delimited file."""
    for first, text in _blocks(file):
        text = uncommented(text, dialect.comments)
        if dialect.quotes and '"' in text:
            records = _split_quoted(file, first, text, dialect)
        else:
            lines = _lines(text)
            if dialect.separator == " ":
                fields = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(lines))
            else:
                fields = pc.split_pattern(lines, dialect.separator or "\n")
            records = Records(fields, first + np.arange(len(lines)))
        yield records.where(records.filled_from(0))


def uncommented(text: str, marks: str | None) -> str:
    return re.sub(f"[{re.escape(marks)}].*", "", text) if marks and any(mark in text for mark in marks) else text


def triple_records(file: TextFile) -> Iterator[Records]:
    """The rest of an N-Triples file. IRIs lose their angle brackets; blank nodes and literals stay as written."""
    for first, text in _blocks(file):
        lines = _lines(text)
        stated = ~pc.match_substring_regex(lines, r"^\s*(#|$)").to_numpy(zero_copy_only=False)
        numbers = first + np.flatnonzero(stated)
        terms = pc.extract_regex(lines.filter(stated), N_TRIPLE)
        if terms.null_count:
            line = numbers[pc.index(terms.is_null(), True).as_py()]
            raise UserError(f"{file.path}, line {line}: expected `<subject> <predicate> <object> .`; mend the line.")
        bare = pc.replace_substring_regex(pa.concat_arrays(terms.flatten()), r"^<(.*)>$", r"\1")
        by_row = bare.take(np.arange(len(bare)).reshape(3, -1).T.ravel())
        yield Records(pa.ListArray.from_arrays(np.arange(0, len(bare) + 1, 3, dtype=np.int32), by_row), numbers)


def lists_to_pairs(records: Records) -> Records:
    """`a b c` as the rows `a b` and `a c`."""
    values, offsets = records.fields.values, records.fields.offsets.to_numpy()
    row = np.repeat(np.arange(len(records.lines)), records.widths)
    member = np.arange(offsets[0], offsets[-1])
    keep = (member != offsets[row]) & (pc.binary_length(pc.utf8_trim_whitespace(values)).to_numpy()[member] > 0)
    pairs = values.take(np.stack([offsets[row[keep]], member[keep]], axis=1).ravel())
    return Records(
        pa.ListArray.from_arrays(np.arange(0, len(pairs) + 1, 2, dtype=np.int32), pairs), records.lines[row[keep]]
    )


def counted_to_pairs(path: str, records: Records, first_line: int) -> Records:
    """`2 b c` on line n, counted from 0, as the rows `n b` and `n c`."""
    pairs = lists_to_pairs(records)
    lengths = np.searchsorted(pairs.lines, records.lines, "right") - np.searchsorted(pairs.lines, records.lines)
    wrong = pc.not_equal(pc.utf8_trim_whitespace(records.column(0)), pa.array(lengths).cast(pa.string()))
    if (row := pc.index(wrong, True).as_py()) >= 0:
        raise UserError(
            f"{path}, line {records.lines[row]}: this line does not start with its number of items, {lengths[row]}; "
            "mend it, or set layout=lists if lines start with their user."
        )
    cells = pa.concat_arrays([pa.array(pairs.lines - first_line).cast(pa.string()), pairs.column(1)])
    by_row = cells.take(np.arange(len(cells)).reshape(2, -1).T.ravel())
    return Records(pa.ListArray.from_arrays(pairs.fields.offsets, by_row), pairs.lines)


def _blocks(file: TextFile) -> Iterator[tuple[int, str]]:
    while True:
        first = file.line
        if not (text := file.take(file.block)):
            return
        yield first, text


def _lines(text: str) -> pa.Array:
    return pc.split_pattern(pa.array([text[:-1]], pa.string()), "\n").values


def _split_quoted(file: TextFile, first: int, text: str, dialect: Dialect) -> Records:
    lines = text.split("\n")[:-1]
    consumed = quotes = 0

    def counted() -> Iterator[str]:
        nonlocal consumed, quotes
        # A quoted field can run on past the block's end.
        for line in itertools.chain((line + "\n" for line in lines), iter(file.take, "")):
            consumed, quotes = consumed + 1, quotes + line.count('"')
            # Spaces after a closing quote are padding, but inside an open field they are text.
            yield re.sub(r'" +$', '"', line) if line.endswith(" \n") and quotes % 2 == 0 else line

    reader = dialect.reader(counted(), strict=True)
    rows, numbers = [], []
    while consumed < len(lines):
        numbers.append(first + consumed)
        quotes = 0
        try:
            rows.append(next(reader))
        except csv.Error:
            raise UserError(
                f"{file.path}, line {numbers[-1]}: a quote opens a field and does not close it; "
                "mend the line, or set quotes=false if quotes are part of the text."
            ) from None
    return Records(pa.array(rows, pa.list_(pa.string())), np.array(numbers))
