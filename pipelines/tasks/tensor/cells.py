"""A tensor given cell by cell, in pieces that are worked on apart. A small one is a single piece in this process."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import scipy.sparse

from pipelines.data.executor import DataExecutor
from swift import SparseTensor

Result = TypeVar("Result")


@dataclass(frozen=True)
class CellStats:
    nonzeros: np.ndarray
    """Of each piece."""
    missing: np.ndarray
    """Of each piece."""
    total: float
    used: Sequence[np.ndarray]
    """For each mode, whether each index has a nonzero."""


@dataclass(frozen=True)
class Cells:
    shape: tuple[int, ...]
    piece: Callable[[int], SparseTensor]
    """Loads some of the cells, under the whole tensor's shape. No cell is in two pieces."""
    executor: DataExecutor = field(default_factory=DataExecutor)
    starts: Sequence[int] = (0,)
    """Where each piece begins among all cells in sorted order, the zeros included. `cut` gives up that order."""

    @classmethod
    def of(cls, tensor: SparseTensor) -> Cells:
        return cls(tensor.shape, lambda _: tensor)

    def map(self, work: Callable[[int, SparseTensor], Result]) -> list[Result]:
        """On each piece and its number. The results all come to this process, so they must be small."""
        piece = self.piece
        return self.executor.map(lambda number: work(number, piece(number)), range(len(self.starts)))

    def changed(self, change: Callable[[int, SparseTensor], SparseTensor]) -> Cells:
        """Each piece is changed when it is loaded."""
        piece = self.piece
        return replace(self, piece=lambda number: change(number, piece(number)))

    @cached_property
    def whole(self) -> SparseTensor:
        """In this process."""
        if len(self.starts) == 1:
            return self.piece(0)
        indices, values = zip(*(self.piece(number).entries() for number in range(len(self.starts))), strict=True)
        return SparseTensor(np.concatenate(indices), np.concatenate(values), self.shape)

    @cached_property
    def stats(self) -> CellStats:
        each = self.map(lambda _, own: (own.nnz, len(own.missing), own.values.sum(), _marks(own.indices, own.shape)))
        nonzeros, missing, totals, marks = zip(*each, strict=True)
        return CellStats(np.array(nonzeros), np.array(missing), math.fsum(totals), _united(marks, self.shape))

    def vocabulary(self, samples: np.ndarray, limit: int) -> list[np.ndarray]:
        marks = self.map(lambda _, own: _marks(own.indices[np.isin(own.indices[:, 0], samples)], own.shape))
        return [np.flatnonzero(used).astype(np.int32) for used in _united(marks, self.shape)[1:]]

    def cut(self, kept: Sequence[np.ndarray]) -> Cells:
        """As `tensor`, piece by piece."""
        shape = tuple(map(len, kept))

        def renumbered(_: int, own: SparseTensor) -> SparseTensor:
            cells, values = own.entries()
            modes = zip(kept, own.shape, cells.T, strict=True)
            indices = np.stack([places(chosen, size)[column] for chosen, size, column in modes], axis=1)
            inside = (indices >= 0).all(axis=1)
            return SparseTensor(indices[inside], values[inside], shape)

        return replace(self.changed(renumbered), shape=shape)

    def tensor(self, kept: Sequence[np.ndarray]) -> SparseTensor:
        return self.cut(kept).whole

    def counts(self, mode: int) -> scipy.sparse.csr_array:
        shape = self.shape[0], self.shape[mode + 1]
        first, *others = self.map(
            lambda _, own: scipy.sparse.csr_array((own.values, own.indices.T[[0, mode + 1]]), shape).tocoo()
        )
        return sum(others, first.tocsr())


def places(kept: np.ndarray, size: int) -> np.ndarray:
    """Each index's place in `kept`, or -1."""
    found = np.full(size, -1, dtype=np.int32)
    found[kept[kept >= 0]] = np.flatnonzero(kept >= 0)
    return found


def _marks(indices: np.ndarray, shape: Sequence[int]) -> list[np.ndarray]:
    """For each mode, a bit for each index: whether it occurs."""
    return [np.packbits(np.bincount(own, minlength=size) > 0) for own, size in zip(indices.T, shape, strict=True)]


def _united(marks: Sequence[Sequence[np.ndarray]], shape: Sequence[int]) -> list[np.ndarray]:
    by_mode = zip(zip(*marks, strict=True), shape, strict=True)
    return [np.unpackbits(np.bitwise_or.reduce(own), count=size).view(bool) for own, size in by_mode]
