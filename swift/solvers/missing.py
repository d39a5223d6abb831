"""Cells that were not observed. Each step takes the model's own value for them, as in EM, so they pull no way."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from swift.blur import Spread
from swift.team import Team
from swift.tensors import Columns, unfold_cells

CellMap = Callable[[np.ndarray], np.ndarray]
_BLOCK_CELLS = 16_384


class Missing:
    """Sums over the missing cells of all workers. It is false where there are none.

    With a transport's `upload`, `product` and `spread_product` take and give its arrays.
    """

    def __init__(self, modes: Sequence[Columns], team: Team, upload: Callable[[Any], Any] = lambda same: same) -> None:
        self._team, self._shape = team, [columns.size for columns in modes]
        none = np.zeros((0, len(modes)), np.int32), np.zeros(0), self._shape
        self._modes = [
            unfold_cells(*none, mode) if columns.missing is None else columns.missing
            for mode, columns in enumerate(modes)
        ]
        self._count = team.add(len(self._modes[0].rows))
        self._masks = [(upload(own.matrix().T), upload(own.anchors)) for own in self._modes if self._count]

    def __bool__(self) -> bool:
        return self._count > 0

    def share(self, mode: int) -> np.ndarray:
        """Of each slice's cells."""
        size = self._shape[mode]
        counts = self._team.total(np.bincount(self._modes[mode].rows, minlength=size).astype(np.float64))
        return counts / float(math.prod(self._shape) // size)

    def product(self, mode: int, stack: np.ndarray) -> np.ndarray:
        """The unfolded mask times the Khatri-Rao product of the other factors (size x rank)."""
        mask, anchors = self._masks[mode]
        return self._team.total(mask @ _others(anchors, stack))

    def spread_product(self, mode: int, stack: np.ndarray, moved: int, spread: Spread | None) -> np.ndarray:
        """As `product`, once mass has moved along the mode `moved`.

        A cell then lacks the share of its mass that would have come from missing cells.
        """
        if spread is None:
            return self.product(mode, stack)
        own = slice(first := self._modes[moved].offset, first + self._shape[moved])
        received = (spread.T @ stack[own, :1] ** 0).clip(1e-290)  # Ones, on whichever device the stack is.
        if mode == moved:
            return spread.T @ self.product(mode, stack) / received
        stack = 1 * stack
        stack[own] = spread @ (stack[own] / received)
        return self.product(mode, stack)

    def model_product(self, mode: int, stack: np.ndarray, slope: CellMap, loss: CellMap) -> tuple[np.ndarray, float]:
        """As `product`, with `slope` of the model's value in each missing cell; and the sum of their `loss`."""
        columns = self._modes[mode]
        others, owners, m = _others(columns.anchors, stack), columns.owners(), np.empty(len(columns.rows))
        for first in range(0, len(m), _BLOCK_CELLS):
            part = slice(first, first + _BLOCK_CELLS)
            own = stack.take(columns.rows[part] + columns.offset, axis=0)
            np.einsum("ij,ij->i", own, others.take(owners[part], axis=0), out=m[part])
        total = self._team.add(float(loss(m).sum()))
        slopes = scipy.sparse.csr_array((slope(m), columns.rows, columns.starts), (len(columns), columns.size))
        return self._team.total(slopes.T @ others), total


def _others(anchors: np.ndarray, stack: np.ndarray) -> np.ndarray:
    first, *rest = (stack.take(rows, axis=0) if isinstance(stack, np.ndarray) else stack[rows] for rows in anchors.T)
    return math.prod(rest, start=first)
