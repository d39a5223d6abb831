"""A loss whose sum over the zeros has no closed form, and is estimated from whole columns.

Uniform draws would miss the few columns where a sparse model has its mass. So each component draws columns in
proportion to its own weight on them, and the draws are reweighted. The same random numbers serve every step and
every worker. A mode with few columns takes them all, and is exact. The loss is that before the last mode's update.
"""

import math
from abc import abstractmethod

import numpy as np

from swift.kernels.interface import Term
from swift.solvers.alternating import Alternating, rescale
from swift.solvers.base import Problem

DRAWN_COLUMNS = 512
"""About how many columns stand for all of a mode's, in sums over the zeros."""
_BLOCK_CELLS = 32_768


class Sampled(Alternating):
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
        product, loss = self.products.product(mode, self.stack, self.term, shift=self.shift, with_loss=with_loss)
        if self.missing:
            slopes, spared = self.missing.model_product(mode, self.stack, self.slope, self.empty)
            product, loss = product + slopes, loss - spared
        w, counts = self._columns(mode)
        weighted, drag, step = w * counts[:, None], np.empty_like(factor), max(1, _BLOCK_CELLS // len(w))
        for first in range(0, len(factor), step):
            m = factor[first : first + step] @ w.T
            if with_loss:
                loss += float(self.empty(m).sum(axis=0) @ counts)
            drag[first : first + step] = self.slope(m) @ weighted
        rescale(factor, product, drag)
        return loss
