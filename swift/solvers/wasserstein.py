"""SWIFT's outer step, in its one-pass form."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from swift.costs import Cost
from swift.kernels.cpu.transport import CpuTransport
from swift.solvers.base import Problem, Solver
from swift.tensors import unstack


class Transport(Protocol):
    """A device. Its stacks are numpy arrays or torch tensors, so a step uses only what those have in common."""

    def upload(self, stack: np.ndarray) -> Any: ...
    def download(self, stack: Any) -> np.ndarray: ...
    def statistics(self, stack: Any) -> Any: ...
    def scalings(self) -> list[np.ndarray]: ...
    def restore(self, scalings: Sequence[np.ndarray]) -> None: ...


def _transport(problem: Problem) -> Transport:
    costs: Sequence[Cost | None] = problem.costs
    if problem.team.device == "cpu":
        return CpuTransport(problem.modes, costs, problem.options, problem.team)
    from swift.kernels.plain import TorchTransport

    return TorchTransport(problem.modes, costs, problem.options, problem.team.device)


class Wasserstein(Solver):
    """Transport every column, then update every factor from the statistics of that one pass.

    The paper updates the factors in turn, which needs `Delta` stored and N more passes. This is the EM step of the
    same KL problem, so it has the same fixed points, and workers exchange only the statistics.
    """

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._transport = _transport(problem)
        self.stack = self._transport.upload(self.stack)

    def scale(self, loss: float) -> float:
        """What the model saves over an empty one, which on a very sparse tensor is a tiny part of the loss."""
        return abs(self.problem.options.lam * len(self.shape) * self.mass - loss)

    def step(self) -> float:
        return float(self.advance())

    def advance(self) -> Any:
        """Returns `lam N (sum Xh + sum X) - (2 lam + 1/rho) sum Delta` at the factors before the update.

        That is the objective when transport has converged, and until then a dual value, just below it. Nothing
        here makes the host wait for the device: the factors and the result stay there.
        """
        options, order = self.problem.options, len(self.shape)
        model_mass = self.factors[0].sum()
        statistics = self.problem.team.total(self._transport.statistics(self.stack))
        samples, *others = unstack(statistics, self.shape)
        moved, masses = samples.sum(), samples.sum(0)
        samples /= order
        if self.problem.projecting:
            self.stack[: len(samples)] = samples
        else:
            for factor in others:
                factor /= masses + (masses == 0)
            self.stack = statistics
        return options.lam * order * (model_mass + self.mass) - (2 * options.lam + 1 / options.rho) * moved

    def snapshot(self, rows: int | None = None) -> np.ndarray:
        return self._transport.download(self.stack[:rows])

    def state(self) -> dict[str, np.ndarray]:
        return super().state() | {f"v{mode}": v for mode, v in enumerate(self._transport.scalings())}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self.stack = self._transport.upload(state["stack"].copy())
        self._transport.restore([state[f"v{mode}"] for mode in range(len(self.shape))])
