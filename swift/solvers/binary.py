"""CP-Binary: m is the odds that a cell is nonzero, `sum over cells of log(1 + m) - [x > 0] log m`."""

import numpy as np

from swift.kernels.interface import Term
from swift.solvers.base import Problem
from swift.solvers.sampled import Sampled


class CpBinary(Sampled):
    term = Term.BERNOULLI

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        # Start from the number of nonzeros, so that their values have no say at all.
        first, samples = problem.modes[0], self.factors[0]
        counts = problem.team.total(np.bincount(first.rows, minlength=first.size).astype(np.float64))
        sums = samples.sum(axis=1)
        samples *= np.divide(counts, sums, out=np.zeros_like(sums), where=sums > 0)[:, None]

    def slope(self, m: np.ndarray) -> np.ndarray:
        m += 1
        return np.reciprocal(m, out=m)

    def empty(self, m: np.ndarray) -> np.ndarray:
        return np.log1p(m)
