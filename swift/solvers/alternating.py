"""The loop of all the baselines: update one factor at a time from one pass over the nonzeros."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from swift.kernels.interface import Products
from swift.solvers.base import Problem, Solver


class Alternating(Solver):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.products = self.lay_out()

    def lay_out(self) -> Products:
        return self.kernels.products(self.problem.modes, self.problem.options.rank, self.problem.team)

    def step(self) -> float:
        if self.problem.projecting:
            return self.update(0, with_loss=False)
        loss = 0.0
        for mode in range(len(self.shape)):
            loss = self.update(mode, with_loss=mode == len(self.shape) - 1)
        self.normalise()
        return loss if np.isfinite(self.stack.sum()) else np.nan

    @abstractmethod
    def update(self, mode: int, *, with_loss: bool) -> float:
        """Improve one factor in place. Returns the loss if asked, and otherwise anything."""

    def others(self, mode: int) -> list[np.ndarray]:
        return [factor for other, factor in enumerate(self.factors) if other != mode]


def rescale(factor: np.ndarray, gain: np.ndarray, drag: np.ndarray) -> None:
    """The multiplicative update `A <- A * gain / drag`, where `drag - gain` is the gradient.

    An entry stays above a tiny share of its row's largest. From there it can grow back, which from zero it could
    not, and it never becomes a slow denormal.
    """
    factor *= gain
    np.divide(factor, drag, out=factor, where=drag > 0)
    np.maximum(factor, 1e-16 * factor.max(axis=1, keepdims=True), out=factor)
