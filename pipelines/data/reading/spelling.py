"""Ids that were one before a program wrote them in two ways."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from pipelines.base.errors import UserError

_UNTIDY = r"[^\x00-\x7f]|^-?\d+\.0+$"
_ROUNDED = r"^\d([.,]\d{1,14}[eE]\+?|[eE]\+)[1-9]\d$"
"""How a spreadsheet shows a long number, and saves it."""
_PROTECTED = r"^\s*'('*\s*[=+\-@])"
"""Our CSV files have an apostrophe before each text that a spreadsheet would run as a formula."""
_UNPROTECTED = r"^\s*([=+@]|-($|\D|.*[^\d.]))"
_LEAST_NUMBER_PAIRS = 2
"""One such pair may be two codes, as 250 and 250.0 are."""


def tidied(ids: pa.Array) -> pa.Array:
    """With composed accents, plain spaces, no invisible marks, and whole numbers without `.0`."""
    odd = _odd(ids)
    tidy = pa.array(map(_tidy, odd.to_pylist()), pa.string())
    return pc.coalesce(tidy.take(pc.index_in(ids, odd)), ids)


def has_protected(ids: pa.Array) -> bool:
    # The plain search is many times quicker, and nearly always enough.
    return pc.any(pc.starts_with(ids, "'")).as_py() and pc.any(pc.match_substring_regex(ids, _PROTECTED)).as_py()


def all_protected(blocks: Iterable[pa.Table]) -> bool:
    """Whether no id starts like a formula without an apostrophe. If one does, the others' are part of their ids."""
    return not any(pc.any(pc.match_substring_regex(ids, _UNPROTECTED)).as_py() for block in blocks for ids in block)


def unprotected(ids: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(ids, _PROTECTED, r"\1")


def refuse_misspelt(path: str, ids: pa.Array, what: str, tidy_ids: bool | None) -> None:
    """Refuse distinct `ids` that were rounded as numbers, or of which some would be one under `tidy_ids`."""
    if tidy_ids is False:
        return
    if len(rounded := ids.filter(pc.match_substring_regex(ids, _ROUNDED))):
        raise UserError(
            f"{path}: {what} such as {rounded[0].as_py()!r} were rounded as numbers, which merges different ids; "
            "export them again as text, or set tidy_ids=false to take them as spelled."
        )
    odd = _odd(ids).to_pylist()
    tidy = [_tidy(text) for text in odd]
    present = pc.is_in(pa.array(tidy, pa.string()), ids).to_pylist() if odd != tidy else [False] * len(odd)
    firsts = {text: text for text, found in zip(tidy, present, strict=True) if found}
    pairs = [
        (text, first) for text, to in zip(odd, tidy, strict=True) if (first := firsts.setdefault(to, text)) != text
    ]
    numbers = sum(text.isascii() for text, _ in pairs)
    if numbers and (numbers < _LEAST_NUMBER_PAIRS or pc.any(pc.match_substring_regex(ids, r"^-?\d+\.0*[1-9]")).as_py()):
        pairs = [pair for pair in pairs if not pair[0].isascii()]
    for one, other in pairs[:1]:
        raise UserError(
            f"{path}: {len(pairs):,} of the {what} differ only in spelling from another, such as {one[:60]!a} and "
            f"{other[:60]!a}; set tidy_ids=true to merge them, or tidy_ids=false to keep them apart."
        )


def _odd(ids: pa.Array) -> pa.Array:
    return ids.filter(pc.match_substring_regex(ids, _UNTIDY)).unique()


def _tidy(text: str) -> str:
    text = re.sub("[\u00a0\u2000-\u200a\u202f]", " ", re.sub("[\u00ad\u200b\u2060\ufeff]", "", text))
    return re.sub(r"^(-?\d+)\.0+$", r"\1", unicodedata.normalize("NFC", text).strip())
