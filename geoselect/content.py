"""What a side table says of each id of one kind: its text, tags and numbers."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from geoselect.errors import InputError

HIDDEN_SHARE = 0.1
_HASHED_TAGS, _PLACES_PER_TAG = 256, 4
_ENDING = re.compile(r"(?<=\w{3})(ing|ed|es|s|e)$")
_LISTS = "names", "words", "tags"


@cache
def _stem(word: str) -> str:
    return _ENDING.sub("", word)[:6]


def stems(text: str) -> list[str]:
    """Its words in lower case, without a plain English ending, and cut to six letters."""
    return list(map(_stem, re.findall(r"[^\W_]+", text.casefold())))


def _first_places(lists: Iterable[Sequence[str]], codes: dict[str, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The parts of a sparse row for each list, which holds where each word first stands, from 1."""
    places, columns, starts = list[int](), list[int](), [0]
    for words in lists:
        first = {codes.setdefault(word, len(codes)): len(words) - back for back, word in enumerate(reversed(words))}
        places += first.values()
        columns += first
        starts.append(len(places))
    return np.array(places, np.float32), np.array(columns, np.int32), np.array(starts, np.int32)


@dataclass(frozen=True, eq=False)
class Content:
    """A row for each id. `Content.of` makes one."""

    described: np.ndarray
    """Whether the table has the id. Only such an id can be an answer without a history."""
    vectors: np.ndarray
    """Of the texts, or 0."""
    names: scipy.sparse.csr_array
    words: scipy.sparse.csr_array
    """[ids, stems]: where each first stands in the name, and in the description."""
    tags: scipy.sparse.csr_array
    tag_names: Sequence[str]
    numbers: np.ndarray
    """Standardised, with NaN for a gap."""

    @classmethod
    def of(
        cls,
        described: ArrayLike,
        *,
        names: Sequence[str] = (),
        descriptions: Sequence[str] = (),
        vectors: np.ndarray | None = None,
        tags: Sequence[Sequence[str]] = (),
        numbers: np.ndarray | None = None,
    ) -> Content:
        """All but `described` may be left out. `numbers` should have about the mean 0 and the deviation 1."""
        count = len(listed := np.asarray(described, bool))
        if any(
            part is not None and len(part) not in (0, count) for part in (names, descriptions, vectors, tags, numbers)
        ):
            raise InputError(f"every part of the content must have a row for each of its {count:,} ids")
        words, tag_codes = dict[str, int](), dict[str, int]()
        texts = [_first_places(map(stems, column or [""] * count), words) for column in (names, descriptions)]
        tagged = _first_places(tags or [()] * count, tag_codes)
        named, worded = (scipy.sparse.csr_array(parts, (count, len(words))) for parts in texts)
        return cls(
            listed,
            np.empty((count, 0), np.float16) if vectors is None else vectors.astype(np.float16, copy=False),
            named,
            worded,
            scipy.sparse.csr_array(tagged, (count, len(tag_codes))).sign(),
            list(tag_codes),
            np.empty((count, 0), np.float32) if numbers is None else numbers.astype(np.float32),
        )

    def __len__(self) -> int:
        return len(self.described)

    @property
    def hidden(self) -> np.ndarray:
        """A fixed tenth of the described ids. No content model trains on them, so a judge can learn cold ids there."""
        hashes = np.arange(1, len(self) + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40)
        return self.described & (hashes < HIDDEN_SHARE * 2**24)

    def directions(self) -> np.ndarray:
        """The vectors at length 1."""
        rows = self.vectors.astype(np.float32)
        return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)

    def dense(self) -> np.ndarray:
        """For a network. Tags are hashed, so that a column means the same in a later table with more of them."""
        parts = [self.directions(), np.nan_to_num(self.numbers).clip(-4, 4) / 4, np.isnan(self.numbers) / np.float32(4)]
        if self.tag_names:
            seeds = [f"{salt}{tag}".encode() for tag in self.tag_names for salt in range(_PLACES_PER_TAG)]
            hashes = np.array([zlib.crc32(zlib.crc32(seed).to_bytes(4)[::-1] + seed) for seed in seeds], np.int64)
            places = np.arange(len(hashes)) // _PLACES_PER_TAG, (hashes * 2654435761 >> 20) % _HASHED_TAGS
            spread = scipy.sparse.csr_array((1.0 - 2 * (hashes & 1), places), (len(self.tag_names), _HASHED_TAGS))
            lengths = np.sqrt(_PLACES_PER_TAG * self.tags.sum(1)).clip(1)
            parts.append((self.tags @ spread).toarray() / lengths[:, None])
        return np.hstack(parts, dtype=np.float32)

    def padded(self, count: int) -> Content:
        """With further ids, of which it says nothing."""
        if not (more := count - len(self)):
            return self
        lists = {name: getattr(self, name) for name in _LISTS}
        return replace(
            self,
            described=np.pad(self.described, (0, more)),
            vectors=np.pad(self.vectors, ((0, more), (0, 0))),
            numbers=np.pad(self.numbers, ((0, more), (0, 0)), constant_values=np.nan),
            **{
                name: scipy.sparse.csr_array(
                    (x.data, x.indices, np.pad(x.indptr, (0, more), "edge")), (count, x.shape[1])
                )
                for name, x in lists.items()
            },
        )

    def arrays(self) -> dict[str, np.ndarray]:
        parts = {f"{name}.{part}": getattr(getattr(self, name), part) for name in _LISTS for part in _SPARSE}
        labels = np.frombuffer(json.dumps([self.words.shape[1], list(self.tag_names)]).encode(), np.uint8)
        return {
            "described": self.described,
            "vectors": self.vectors,
            "numbers": self.numbers,
            "labels": labels,
            **parts,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Content | None:
        """None from no arrays."""
        if not arrays:
            return None
        (words, tag_names), count = json.loads(arrays["labels"].tobytes()), len(arrays["described"])
        names, texts, tags = (
            scipy.sparse.csr_array(tuple(arrays[f"{name}.{part}"].copy() for part in _SPARSE), (count, width))
            for name, width in zip(_LISTS, (words, words, len(tag_names)), strict=True)
        )
        return cls(arrays["described"], arrays["vectors"], names, texts, tags, tag_names, arrays["numbers"])


_SPARSE = "data", "indices", "indptr"


def check_rows(name: str, content: Content | None, count: int) -> None:
    if content is not None and len(content) != count:
        raise InputError(f"{name} has {len(content):,} rows: give one for each of the {count:,} ids")
