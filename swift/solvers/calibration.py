"""Poisson steps that put a fitted model on the data's own scale."""

from __future__ import annotations

import numpy as np

from swift.solvers.apr import CpApr

STEPS = 10


class Calibration(CpApr):
    """CP-APR from given factors. Those of the modes with a cost keep their shape, which transport gave them."""

    def improve(self, mode: int, product: np.ndarray, sums: np.ndarray) -> None:
        factor = self.factors[mode]
        if self.problem.costs[mode] is None:
            super().improve(mode, product, sums)
        else:
            masses = (factor * sums).sum(axis=0)
            factor *= (factor * product).sum(axis=0) / np.where(masses > 0, masses, 1)
