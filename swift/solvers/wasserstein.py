"""SWIFT's outer step, in its one-pass form."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from swift.solvers.base import Problem, Solver
from swift.solvers.missing import Missing
from swift.tensors import unstack


class Wasserstein(Solver):
    """Transport every column, then update every factor from the statistics of that one pass.

    The paper updates the factors in turn, which needs `Delta` stored and N more passes. This is the EM step of the
    same KL problem, so it has the same fixed points, and workers exchange only the statistics.
    """

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._moved = list(range(len(self.shape)))
        if problem.options.scales_costs:
            # A mode without a cost would pull the model back to the unmoved counts, so it pays nothing.
            self._moved = [mode for mode in self._moved if problem.costs[mode] is not None] or [
                int(np.argmax(self.shape))
            ]
        modes, costs = [problem.modes[mode] for mode in self._moved], [problem.costs[mode] for mode in self._moved]
        self._transport = self.kernels.transport(modes, costs, problem.options, problem.team)
        self.stack, self.backend = self._transport.upload(self.stack), self._transport.name
        if self.missing:
            upload = self._transport.upload
            self.missing = Missing(problem.modes, problem.team, upload)
            self._spreads = {mode: upload(spread) for mode, spread in self.spreads.items()}

    def scale(self, loss: float) -> float:
        """What the model saves over an empty one, which on a very sparse tensor is a tiny part of the loss."""
        return abs(self.problem.options.lam * len(self._moved) * self.mass - loss)

    def step(self) -> float:
        return float(self.advance())

    def advance(self) -> Any:
        """Returns `lam N (sum Xh + sum X) - (2 lam + 1/rho) sum Delta` at the factors before the update.

        That is the objective when transport has converged, and until then a dual value, just below it. Nothing
        here makes the host wait for the device: the factors and the result stay there.
        """
        options, order = self.problem.options, len(self._moved)
        model_mass = self.factors[0].sum()
        statistics = self.problem.team.total(self._transport.statistics(self.stack))
        samples, *others = unstack(statistics, self.shape)
        moved = samples.sum()
        if self.missing:
            unobserved = self._unobserved()
            statistics += unobserved
            model_mass = model_mass - unobserved[: len(samples)].sum() / order
        masses = samples.sum(0)
        samples /= order
        if self.problem.projecting:
            self.stack[: len(samples)] = samples
        else:
            for factor in others:
                factor /= masses + (masses == 0)
            self.stack = statistics
        return options.lam * order * (model_mass + self.mass) - (2 * options.lam + 1 / options.rho) * moved

    def _unobserved(self) -> Any:
        """The statistics of the model's own mass, where it stands in for what missing cells would have drawn."""
        stack, products = self.stack, 0 * self.stack
        for mode, product in enumerate(unstack(products, self.shape)[: 1 if self.problem.projecting else None]):
            for moved in self._moved:
                product += self.missing.spread_product(mode, stack, moved, self._spreads.get(moved))
        return stack * products

    def snapshot(self, rows: int | None = None) -> np.ndarray:
        return self._transport.download(self.stack[:rows])

    def state(self) -> dict[str, np.ndarray]:
        scalings = map(self._transport.download, self._transport.scalings)
        return super().state() | {f"v{mode}": v for mode, v in enumerate(scalings)}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self.stack = self._transport.upload(state["stack"].copy())
        for mode, v in enumerate(self._transport.scalings):
            v[:] = self._transport.upload(state[f"v{mode}"].copy())
