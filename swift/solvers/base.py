"""What all models share: the problem, the starting point and the stack of factors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from swift.blur import Spread, deblurred, spread_of
from swift.costs import Cost
from swift.kernels import kernels_for
from swift.options import Options
from swift.solvers.missing import Missing
from swift.solvers.starts import clustered_start, random_start
from swift.team import Team
from swift.tensors import Columns, unstack


@dataclass(frozen=True)
class Problem:
    """One worker's part of a factorisation. The first mode holds the samples."""

    modes: Sequence[Columns]
    """This worker's columns of each mode's unfolding."""
    costs: Sequence[Cost | None]
    options: Options
    team: Team
    typical: float
    """The mean nonzero of the training data."""
    labels: np.ndarray | None = None
    """Each sample's class, counted from 0, or -1 where it has none."""
    fixed: Sequence[np.ndarray] | None = None
    """In a projection, the fitted factors of all modes but the first."""
    start: Sequence[np.ndarray] | None = None
    """Factors to start from, in place of those that the options ask for."""

    @property
    def projecting(self) -> bool:
        return self.fixed is not None


class Solver(ABC):
    """Factors in float64, stacked into one matrix. Between steps the first carries the scale of each component."""

    norm = 1
    """The norm in which the columns of the other factors are 1."""
    backend = "numba"
    """What runs its passes over the tensor."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.kernels = problem, kernels_for(problem.team.device)
        self.shape = tuple(columns.size for columns in problem.modes)
        first, rank = problem.modes[0], problem.options.rank
        sample_masses = problem.team.total(np.bincount(first.rows, first.values, first.size).astype(np.float64))
        self.mass = float(sample_masses.sum())
        self.missing = Missing(problem.modes, problem.team)
        if problem.start is not None:
            self.stack = np.concatenate(problem.start)
            return
        if problem.fixed is not None:
            if self.missing:
                sample_masses /= np.maximum(1 - self.missing.share(0), 1e-9)
            self.stack = np.concatenate([np.repeat(sample_masses[:, None] / rank, rank, axis=1), *problem.fixed])
            return
        random = np.random.default_rng(problem.options.seed)
        if problem.options.start == "random":
            self.stack = random_start(self.shape, rank, random)
        else:
            spreads = self.spreads if problem.options.scales_costs else {}
            self.stack = clustered_start(first, self.shape, rank, random, problem.team, spreads)
        self.factors[0] *= self.mass
        self.normalise()

    @property
    def factors(self) -> list[np.ndarray]:
        return unstack(self.stack, self.shape)

    @cached_property
    def spreads(self) -> dict[int, Spread]:
        """For each mode that has a cost."""
        costs, rho = enumerate(self.problem.costs), self.problem.options.rho
        return {mode: spread_of(cost, rho) for mode, cost in costs if cost is not None}

    def result(self) -> tuple[np.ndarray, ...]:
        """The factors, deblurred if asked. An index of which nothing is known gets the mean row of the others."""
        factors, options = unstack(self.snapshot(), self.shape), self.problem.options
        for mode, factor in enumerate(factors):
            if options.moves_mass and self.problem.costs[mode] is not None:
                if options.scales_costs and options.deblur:
                    factor[:] = deblurred(factor, self.spreads[mode], options.deblur)
            elif self.missing and (unknown := self.missing.share(mode) == 1).any():
                factor[unknown] = factor[~unknown].mean(axis=0)
                self.normalise(factors)
        return tuple(factors)

    def normalise(self, factors: Sequence[np.ndarray] | None = None) -> None:
        """Move each component's scale into the first factor. The model stays the same."""
        samples, *others = factors or self.factors
        for factor in others:
            norms = np.linalg.norm(factor, self.norm, axis=0)
            samples *= norms
            factor /= np.where(norms > 0, norms, 1)

    @abstractmethod
    def step(self) -> float:
        """Update the factors once, and return the loss, which is not finite if they are not."""

    def scale(self, loss: float) -> float:
        """The size against which a change of the loss is judged, near `loss`."""
        return self.mass

    def snapshot(self, rows: int | None = None) -> np.ndarray:
        """A copy of the stack, or of its first `rows`."""
        return self.stack[:rows].copy()

    def state(self) -> dict[str, np.ndarray]:
        return {"stack": self.snapshot()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self.stack[:] = state["stack"]
