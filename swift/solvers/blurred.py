"""Blurred CP-APR, SWIFT's cheap rival: spread each count by `exp(-rho C)` once, and fit CP-APR to the result.

Where several modes have a cost, the data is the mean of the tensors blurred along each, as SWIFT's is the mean of
their `Delta`. A column is then blurred by the worker that holds it.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from swift.kernels.cpu.full_products import FullProducts
from swift.kernels.interface import Products, Term
from swift.memory import require_room
from swift.solvers.apr import CpApr
from swift.tensors import offsets, unfold_cells


class _Mean:
    def __init__(self, parts: list[Products]) -> None:
        self._parts = parts

    def product(
        self, mode: int, stack: np.ndarray, term: Term, *, shift: float = 0.0, with_loss: bool = False
    ) -> tuple[np.ndarray, float]:
        each = [part.product(mode, stack, term, shift=shift, with_loss=with_loss) for part in self._parts]
        return np.mean([product for product, _ in each], axis=0), float(np.mean([loss for _, loss in each]))


class CpBlur(CpApr):
    def lay_out(self) -> Products:
        problem, cells, whole = self.problem, 0, 0
        for columns, cost in zip(problem.modes, problem.costs, strict=True):
            if cost is not None and cost.neighbours is None:
                whole += len(columns) * columns.size
            elif cost is not None:
                cells += len(columns.rows) * cost.values.shape[1]
        whole, cells = np.max(problem.team.gather((whole, cells)), axis=0).tolist()
        require_room(self.shape, problem.options.rank, pairs=2 * whole, nonzeros=cells)
        parts = [self._blurred(mode) for mode in self.spreads]
        return _Mean(parts) if parts else super().lay_out()

    def _blurred(self, mode: int) -> Products:
        modes, rank, team = list(self.problem.modes), self.problem.options.rank, self.problem.team
        columns, size = modes[mode], self.shape[mode]
        blurred = columns.matrix() @ self.spreads[mode]
        if isinstance(blurred, np.ndarray):
            rows, starts = np.tile(np.arange(size, dtype=np.int32), len(columns)), size * np.arange(len(columns) + 1)
            modes[mode] = replace(columns, starts=starts, rows=rows, values=blurred.ravel())
            return FullProducts(modes, mode, rank, team)
        cells, begins = blurred.tocoo(), np.delete(offsets(self.shape)[:-1], mode)
        indices = np.insert(columns.anchors[cells.row] - begins, mode, cells.col, axis=1).astype(np.int32)
        return self.kernels.products(
            [unfold_cells(indices, cells.data, self.shape, n) for n in range(len(modes))], rank, team
        )

    def unobserved(self, mode: int) -> np.ndarray:
        each = [self.missing.spread_product(mode, self.stack, *moved) for moved in self.spreads.items()]
        return np.mean(each, axis=0) if each else super().unobserved(mode)
