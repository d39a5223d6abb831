"""Ids that were one before a program wrote them in two ways."""

from __future__ import annotations

import re
import unicodedata

import pyarrow as pa
import pyarrow.compute as pc

_UNTIDY = r"[^\x00-\x7f]|^-?\d+\.0+$"
_LEAST_NUMBER_PAIRS = 2
"""One such pair may be two codes, as 250 and 250.0 are."""


def tidied(ids: pa.Array) -> pa.Array:
    """With composed accents, plain spaces, no invisible marks, and whole numbers without `.0`."""
    odd = _odd(ids)
    tidy = pa.array(map(_tidy, odd.to_pylist()), pa.string())
    return pc.coalesce(tidy.take(pc.index_in(ids, odd)), ids)


def look_alikes(ids: pa.Array, what: str) -> list[str]:
    """A warning, if some of the distinct `ids` would be one under `tidy_ids`."""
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
    return [
        f"{len(pairs):,} of the {what} differ only in spelling from another, such as {one[:60]!a} and {other[:60]!a}; "
        "set tidy_ids=true to merge them."
        for one, other in pairs[:1]
    ]


def _odd(ids: pa.Array) -> pa.Array:
    return ids.filter(pc.match_substring_regex(ids, _UNTIDY)).unique()


def _tidy(text: str) -> str:
    text = re.sub("[\u00a0\u2000-\u200a\u202f]", " ", re.sub("[\u00ad\u200b\u2060\ufeff]", "", text))
    return re.sub(r"^(-?\d+)\.0+$", r"\1", unicodedata.normalize("NFC", text).strip())
