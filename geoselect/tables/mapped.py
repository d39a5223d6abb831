"""Arrays that stay in their files. A process holds only the pieces that it has read since it last let go."""

from __future__ import annotations

import math
import mmap
import os
import tempfile
from collections.abc import Iterator, Sequence
from typing import BinaryIO
from weakref import WeakSet

import numpy as np
from numpy.typing import DTypeLike

from geoselect.tables.folders import scratch_folder

LARGE_BYTES = 256 << 20
"""A table beyond this size is read from its file, and scored in pieces."""
PIECE_BYTES = 32 << 20
MOST_SCORED = 1 << 17
"""Rows in a piece of a large table, so that many queries can share the cost of reading it."""

_maps: WeakSet[mmap.mmap] = WeakSet()


def mapped(file: BinaryIO, shape: tuple[int, ...], dtype: DTypeLike, offset: int = 0) -> np.ndarray:
    """Read-only. It outlives the file's handle, and its name."""
    _maps.add(content := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return np.ndarray(shape, dtype, content, offset)


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """As `np.empty`; but of more than one piece, it lies in a file without a name."""
    if (size := math.prod(shape) * np.dtype(dtype).itemsize) <= PIECE_BYTES:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile(dir=scratch_folder()) as file:
        # To write to a map whose disk is full would end the process without a word.
        getattr(os, "posix_fallocate", lambda *_: file.truncate(size))(file.fileno(), 0, size)
        _maps.add(content := mmap.mmap(file.fileno(), size))
    return np.ndarray(shape, dtype, content)


def joined(parts: Sequence[np.ndarray], dtype: DTypeLike = np.int64) -> np.ndarray:
    """As `np.concatenate`, into an `empty` array."""
    whole, start = empty((sum(map(len, parts)), *parts[0].shape[1:]), dtype), 0
    for part in parts:
        for rows in in_pieces(part):
            whole[start : (start := start + len(rows))] = rows
    return whole


def in_pieces(array: np.ndarray) -> Iterator[np.ndarray]:
    """Its rows, as `pieces`. An empty array is one piece."""
    if array.nbytes <= PIECE_BYTES:
        return iter([array])
    return (array[piece] for piece in pieces(len(array), max(abs(array.strides[0]), array[0].nbytes)))


def occurrences(rows: np.ndarray, columns: Sequence[int], size: int) -> np.ndarray:
    """How often each code is in these columns."""
    counts = np.zeros(size, np.int64)
    for piece in in_pieces(rows):
        for column in columns:
            np.add.at(counts, piece[:, column], 1)
    return counts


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
