"""A model's ids, and their codes."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import MutableMapping

import numpy as np
import pyarrow as pa

from pipelines.data.coding import look_up

_FEW = 1024


class Vocabulary:
    def __init__(self, ids: pa.Array) -> None:
        self.ids = ids
        self._codes: MutableMapping[str, int] | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def index(self) -> None:
        """From now on, a few ids are looked up without a pass over all."""
        self._codes = _numbered(self.ids, 0)

    def codes(self, ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """Each id's code, or -1."""
        if self._codes is None or len(ids) > _FEW:
            return look_up(ids, self.ids)
        return np.array([self._codes.get(each, -1) for each in ids.to_pylist()], np.int64)

    def extended(self, ids: pa.ChunkedArray) -> Vocabulary:
        """With those of `ids` that it lacks at its end, in sorted order."""
        distinct = ids.unique()
        new = distinct.filter(self.codes(distinct) < 0).sort().cast(self.ids.type)
        if not len(new):
            return self
        longer = Vocabulary(pa.concat_arrays([self.ids, new]))
        if self._codes is not None:
            longer._codes = ChainMap(_numbered(new, len(self)), self._codes)
        return longer


def _numbered(ids: pa.Array, first: int) -> dict[str, int]:
    return {each: code for code, each in enumerate(ids.to_pylist(), first)}
