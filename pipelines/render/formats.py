"""A table of plain values as text. A column `x` with a column `x_std` shows as mean and deviation."""

from __future__ import annotations

import csv
import io
import json
import math
import re
import shutil
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from textwrap import TextWrapper
from typing import Any

Rows = Sequence[Mapping[str, Any]]

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a row's end, these would be read as its arguments.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
}
_ACCENTS = {"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0308": '"', "\u030c": "v", "\u0327": "c"}


def columns_of(rows: Rows) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def shown_columns(rows: Rows) -> list[str]:
    """Without the deviations, which show beside their means."""
    every = columns_of(rows)
    return [name for name in every if not (name.endswith("_std") and name.removesuffix("_std") in every)]


def cell_text(row: Mapping[str, Any], name: str) -> str:
    value, deviation = row.get(name), row.get(f"{name}_std")
    if value is None:
        return ""
    if not isinstance(value, float):
        # A line end or an escape code in a name would break the table, or drive the terminal.
        return "".join(character if character.isprintable() else " " for character in str(value))
    if f"{name}_std" not in row:
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    return f"{value:.4f}" if deviation is None else f"{value:.4f} ± {deviation:.4f}"


def _grid(rows: Rows, escape: Callable[[str], str]) -> tuple[list[list[str]], list[bool]]:
    """The header and the cells, padded to their columns' widths, and which columns are numbers."""
    names = shown_columns(rows)
    numeric = [not any(isinstance(row.get(name), str | bool) for row in rows) for name in names]
    lines = [[escape(name) for name in names], *([escape(cell_text(row, name)) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligned = [
        [
            cell.rjust(width) if right else cell.ljust(width)
            for cell, width, right in zip(line, widths, numeric, strict=True)
        ]
        for line in lines
    ]
    return aligned, numeric


def _table(rows: Rows) -> str:
    """One that is wider than the terminal goes on below, behind its first column or else behind line numbers."""
    width, (lines, _) = shutil.get_terminal_size().columns, _grid(rows, str)
    lines.insert(1, ["-" * len(cell) for cell in lines[0]])
    if len("  ".join(lines[0])) <= width:
        return "\n".join("  ".join(line).rstrip() for line in lines)
    if len({line[0] for line in lines}) < len(lines) or len(lines[0][0]) > width // 2:
        digits = len(str(len(rows)))
        keys = ["#", "-" * digits, *map(str, range(1, len(rows) + 1))]
        lines = [[key.rjust(digits), *line] for key, line in zip(keys, lines, strict=True)]
    blocks = [[0]]
    for place in range(1, len(lines[0])):
        if len(blocks[-1]) > 1 and len("  ".join(lines[0][each] for each in (*blocks[-1], place))) > width:
            blocks.append([0])
        blocks[-1].append(place)
    joined = (("  ".join(line[place] for place in block).rstrip() for line in lines) for block in blocks)
    # Only a block of one text can still be too wide. An id in it is not broken.
    wrap = TextWrapper(
        width, subsequent_indent=" " * (len(lines[0][0]) + 2), break_long_words=False, break_on_hyphens=False
    )
    return "\n\n".join(
        "\n".join([next(block)[:width], next(block)[:width], *map(wrap.fill, block)]) for block in joined
    )


def _markdown(rows: Rows) -> str:
    # An underscore between letters or digits is no emphasis.
    special = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
    (header, *lines), numeric = _grid(rows, lambda text: special.sub(r"\\\g<0>", text))
    rule = ["-" * max(len(cell) - 1, 2) + (":" if right else "-") for cell, right in zip(header, numeric, strict=True)]
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, rule, *lines])


def _latex_character(character: str) -> str:
    if character in _LATEX or character.isascii():
        return _LATEX.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    # pdfLaTeX stops at a character for which it has no glyph.
    return f"{{[}}U+{ord(character):04X}{{]}}"


def _latex(rows: Rows) -> str:
    lines, numeric = _grid(rows, lambda text: "".join(map(_latex_character, text)))
    header, *body = (" & ".join(line) + r" \\" for line in lines)
    alignment = "".join("r" if right else "l" for right in numeric) or "l"
    return "\n".join(
        [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"]
    )


def _csv(rows: Rows) -> str:
    def inert(value: Any) -> Any:
        """A spreadsheet would run text that starts like a formula."""
        return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value

    text, names = io.StringIO(), columns_of(rows)
    csv.writer(text, lineterminator="\n").writerows(
        [names, *([inert(row.get(name)) for name in names] for row in rows)]
    )
    return text.getvalue().removesuffix("\n")


def _json(rows: Rows) -> str:
    def legal(value: Any) -> Any:
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value

    lines = (json.dumps({name: legal(value) for name, value in row.items()}) for row in rows)
    return "[" + ",\n ".join(lines) + "]"


FORMATS: dict[str, Callable[[Rows], str]] = {
    "table": _table,
    "csv": _csv,
    "json": _json,
    "markdown": _markdown,
    "latex": _latex,
}
