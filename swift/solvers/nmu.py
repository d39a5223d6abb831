"""CP-NMU: `|X - Xh|^2` with nonnegative factors, by multiplicative updates."""

import numpy as np

from swift.solvers.als import CpAls
from swift.solvers.alternating import rescale


class CpNmu(CpAls):
    def improve(self, mode: int, product: np.ndarray, gram: np.ndarray) -> None:
        factor = self.factors[mode]
        rescale(factor, product, factor @ gram)
