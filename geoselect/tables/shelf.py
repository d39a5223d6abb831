"""Rows on a worker's own disk."""

from __future__ import annotations

import math
import tempfile
import weakref

import numpy as np

from geoselect.tables.folders import scratch_folder
from geoselect.tables.mapped import mapped


class Shelf:
    """Float32 rows in a file without a name, which even a killed process does not leave behind."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self.row_bytes = shape, 4 * math.prod(shape[1:])
        self._file = tempfile.TemporaryFile(dir=scratch_folder())  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.truncate(max(1, shape[0] * self.row_bytes))

    def read(self, start: int, out: np.ndarray) -> np.ndarray:
        self._file.seek(start * self.row_bytes)
        self._file.readinto(out.reshape(-1).data)
        return out

    def rows(self, start: int, count: int) -> np.ndarray:
        return self.read(start, np.empty((count, *self.shape[1:]), np.float32))

    def write(self, start: int, rows: np.ndarray) -> None:
        self._file.seek(start * self.row_bytes)
        self._file.write(np.ascontiguousarray(rows, np.float32).reshape(-1).data)
        self._file.flush()

    def view(self) -> np.ndarray:
        """It shows later writes too."""
        return mapped(self._file, self.shape, np.float32)
