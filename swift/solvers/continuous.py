"""CP-Continuous: Gamma values, `sum over cells of (x + s) / (m + s) + log(m + s)`, less its value at x = m = 0.

A Gamma variable is never zero, so data and model are both shifted by s: `strength` times the mean nonzero.
"""

import numpy as np

from swift.kernels.interface import Term
from swift.solvers.base import Problem
from swift.solvers.sampled import Sampled


class CpContinuous(Sampled):
    term = Term.GAMMA

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.shift = problem.options.strength * problem.typical

    def slope(self, m: np.ndarray) -> np.ndarray:
        shifted = m + self.shift
        shifted *= shifted
        return np.divide(m, shifted, out=m)

    def empty(self, m: np.ndarray) -> np.ndarray:
        return np.log1p(m / self.shift) - m / (m + self.shift)
