"""Allow and deny lists, for all queries or for each."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from pipelines.base.errors import UserError
from pipelines.base.progress import counted
from pipelines.base.storage import Location
from pipelines.data.reading import Column, read_ids, read_ids_by_key
from pipelines.data.vocabulary import Vocabulary
from pipelines.tasks.answering import side_reading
from pipelines.tasks.contract import Request

LISTED = Column(
    "id", aliases=("item", "entity", "entities", "movie", "product", "sku", "code", "head", "tail"), setting=""
)
_NONE = np.empty(0, np.int64)
Meeting = Callable[[str], pa.Array]
"""From a condition to the ids that meet it."""


def read_list(
    file: Location, request: Request, key: Column, listed: Column, known: pa.Array
) -> tuple[Sequence[str] | pa.Table, Sequence[str]]:
    """Ids, or rows of a `key` and an id; and warnings."""
    reading = side_reading(request)
    if keyed := read_ids_by_key(file, key, listed, reading, known):
        return keyed[0].select([key.name, listed.name]), keyed[1]
    ids, warnings = read_ids(file, listed, reading, known, unlike=key)
    return ids.to_pylist(), warnings


class Bounds:
    """What a request's lists and conditions rule out."""

    def __init__(self, request: Request, ids: Vocabulary, meeting: Meeting | None = None) -> None:
        self.notes: list[str] = []
        self.barred = _NONE
        """The codes that no query is answered with."""
        self._each: dict[str, dict[str, np.ndarray]] = {}
        for condition in request.where:
            if meeting is None:
                raise UserError("--where reads a side table, and this run has none; train one with features=FILE.")
            met = np.setdiff1d(ids.codes(meeting(condition)), self.barred)
            if len(barred := np.setdiff1d(np.arange(len(ids)), met)) == len(ids):
                raise UserError(f"Nothing meets --where {' and '.join(request.where)[:200]}; check the side table.")
            self.barred = barred
        lists = {"allow": request.allow, "deny": request.deny if len(request.deny) else None}
        for name, listed in lists.items():
            if listed is None:
                continue
            given = listed.column(1) if isinstance(listed, pa.Table) else pa.array(listed, pa.string())
            codes = ids.codes(given)
            if unknown := len(given.filter(codes < 0).unique()):
                example = given[int(codes.argmin())].as_py()
                self.notes.append(f"The {name} list has {counted(unknown, 'unknown id')}, such as {example[:60]!r}.")
            if isinstance(listed, pa.Table):
                self._each[name] = _by_key(listed.column(0).filter(codes >= 0), codes[codes >= 0])
            else:
                bar = np.full(len(ids), name == "allow")
                bar[codes[codes >= 0]], bar[self.barred] = name == "deny", True
                self.barred = np.flatnonzero(bar)
        if len(self.barred) == len(ids):
            raise UserError(
                "The allow and deny lists leave nothing to predict; check their ids against the training data."
            )

    def notes_on(self, keys: pa.Array | pa.ChunkedArray) -> list[str]:
        """All notes, for queries with these keys."""
        if not self._each:
            return self.notes
        asked, notes = keys.cast(pa.string()).to_pylist(), list(self.notes)
        if "allow" in self._each and (left := sum(key not in self._each["allow"] for key in asked)):
            notes.append(f"The allow list has nothing for {counted(left, 'query', 'queries')}, which get no rows.")
        if self._each.get("deny") and self._each["deny"].keys().isdisjoint(asked):
            notes.append(f"The deny list is for other queries, such as {next(iter(self._each['deny']))[:60]!r}.")
        return notes

    def hide(self, scores: np.ndarray, keys: pa.Array | pa.ChunkedArray, first: int = 0) -> None:
        """The columns of `scores` begin at the code `first`."""

        def columns(codes: np.ndarray) -> np.ndarray:
            return codes[(codes >= first) & (codes < first + scores.shape[1])] - first

        if len(self.barred):
            scores[:, columns(self.barred)] = -np.inf
        for name, each in self._each.items():
            for row, key in zip(scores, keys.cast(pa.string()).to_pylist(), strict=True):
                codes = columns(each.get(key, _NONE))
                if name == "deny":
                    row[codes] = -np.inf
                else:
                    kept, row[:] = row[codes], -np.inf
                    row[codes] = kept


def _by_key(keys: pa.ChunkedArray, codes: np.ndarray) -> dict[str, np.ndarray]:
    coded = keys.combine_chunks().dictionary_encode()
    places = coded.indices.to_numpy()
    parts = np.split(codes[np.argsort(places, kind="stable")], np.bincount(places).cumsum()[:-1])
    return dict(zip(coded.dictionary.to_pylist(), parts, strict=False))
