"""Arrays that stay in their files. A process holds only the pieces that it has read since it last let go."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from typing import BinaryIO
from weakref import WeakSet

import numpy as np
from numpy.typing import DTypeLike

LARGE_BYTES = 256 << 20
"""A table beyond this size is read from its file, and scored in pieces."""
PIECE_BYTES = 32 << 20

_maps: WeakSet[mmap.mmap] = WeakSet()


def mapped(file: BinaryIO, shape: tuple[int, ...], dtype: DTypeLike, offset: int = 0) -> np.ndarray:
    """Read-only. It outlives the file's handle, and its name."""
    _maps.add(content := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return np.ndarray(shape, dtype, content, offset)


def is_mapped(array: np.ndarray) -> bool:
    return isinstance(array.base, mmap.mmap)


def let_go() -> None:
    """The pages stay in the system's cache for as long as it has room."""
    for content in list(_maps) if hasattr(mmap, "MADV_DONTNEED") else ():
        content.madvise(mmap.MADV_DONTNEED)


def pieces(rows: int, row_bytes: int, most: int | None = None) -> Iterator[slice]:
    """Runs of at most PIECE_BYTES and `most` rows, letting go after each."""
    step = max(1, min(PIECE_BYTES // max(1, row_bytes), most or rows))
    for start in range(0, rows, step):
        yield slice(start, min(start + step, rows))
        let_go()
