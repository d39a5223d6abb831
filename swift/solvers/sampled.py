"""The three baselines that maximise a likelihood, by multiplicative updates.

Each returns its loss at the factors before the last mode's update.
"""

from __future__ import annotations

import math
from abc import abstractmethod

import numpy as np

from swift.kernels.cpu.sparse_products import Term
from swift.solvers.alternating import Alternating, rescale
from swift.solvers.base import Problem

DRAWN_COLUMNS = 512
"""About how many columns stand for all of a mode's, in sums over the zeros."""
_BLOCK_CELLS = 32_768


class Apr(Alternating):
    """CP-APR: Poisson counts, `sum over cells of m - x log m`."""

    def scale(self, loss: float) -> float:
        return self.mass

    def update(self, mode: int, *, with_loss: bool) -> float:
        factor = self.factors[mode]
        product, loss = self.columns.product(mode, self.stack, Term.POISSON, with_loss=with_loss)
        sums = np.prod([other.sum(axis=0) for other in self.others(mode)], axis=0)
        loss += float(factor.sum(axis=0) @ sums)
        rescale(factor, product, sums)
        return loss


class _Sampled(Alternating):
    """A loss whose sum over the zeros has no closed form, and is estimated from whole columns.

    Uniform draws would miss the few columns where a sparse model has its mass. So each component draws columns in
    proportion to its own weight on them, and the draws are reweighted. The same random numbers serve every step and
    every worker. A mode with few columns takes them all, and is exact.
    """

    term: Term
    shift = 0.0

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        rank, random = problem.options.rank, np.random.default_rng([problem.options.seed, 1])
        draws = max(8, DRAWN_COLUMNS // rank)
        strata = np.broadcast_to(np.arange(draws), (len(self.shape) - 1, rank, draws))
        self._quantiles = (random.permuted(strata, axis=2) + random.random(strata.shape)) / draws
        self._nonzeros = problem.team.add(len(problem.modes[0].rows))

    def scale(self, loss: float) -> float:
        return self._nonzeros

    @abstractmethod
    def slope(self, m: np.ndarray) -> np.ndarray:
        """The derivative of `empty`. May overwrite `m`."""

    @abstractmethod
    def empty(self, m: np.ndarray) -> np.ndarray:
        """The loss of a zero cell."""

    def _columns(self, mode: int) -> tuple[np.ndarray, np.ndarray]:
        """Products of the other factors' rows (columns x rank), and how many columns each stands for."""
        others = self.others(mode)
        if math.prod(map(len, others)) <= self._quantiles[0].size:
            grid = np.indices([len(other) for other in others]).reshape(len(others), -1)
            w = np.prod([other[rows] for other, rows in zip(others, grid, strict=True)], axis=0)
            return w, np.ones(len(w))
        w, sums = np.ones(1), np.ones(1)
        for other, quantiles in zip(others, self._quantiles, strict=True):
            cumulative = np.cumsum(other.T, axis=1)
            rows = [np.searchsorted(mass, at * mass[-1]) for mass, at in zip(cumulative, quantiles, strict=True)]
            w, sums = w * other[np.concatenate(rows)], sums * cumulative[:, -1]
        expected = (w / np.where(sums > 0, sums, 1)).sum(axis=1) * self._quantiles.shape[2]
        return w, np.divide(1, expected, out=np.zeros_like(expected), where=expected > 1e-290)

    def update(self, mode: int, *, with_loss: bool) -> float:
        factor = self.factors[mode]
        product, loss = self.columns.product(mode, self.stack, self.term, shift=self.shift, with_loss=with_loss)
        w, counts = self._columns(mode)
        weighted, drag, step = w * counts[:, None], np.empty_like(factor), max(1, _BLOCK_CELLS // len(w))
        for first in range(0, len(factor), step):
            m = factor[first : first + step] @ w.T
            if with_loss:
                loss += float(self.empty(m).sum(axis=0) @ counts)
            drag[first : first + step] = self.slope(m) @ weighted
        rescale(factor, product, drag)
        return loss


class Binary(_Sampled):
    """CP-Binary: m is the odds that a cell is nonzero, `sum over cells of log(1 + m) - [x > 0] log m`."""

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


class Continuous(_Sampled):
    """CP-Continuous: Gamma values, `sum over cells of (x + s) / (m + s) + log(m + s)`, less its value at x = m = 0.

    A Gamma variable is never zero, so data and model are both shifted by s: `strength` times the mean nonzero.
    """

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
