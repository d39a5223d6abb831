"""The one training loop, step by step, and its result."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from swift.blur import LEAST_REACH, evidence, reach_for, scaled
from swift.cosine import cosine_of_columns
from swift.costs import Cost, matrix_cost, pair_count
from swift.errors import SwiftError
from swift.memory import require_room
from swift.options import Options
from swift.solvers import calibration, solver_of
from swift.solvers.als import CpAls
from swift.solvers.base import Problem
from swift.team import Team
from swift.tensors import Columns, as_tensor, unfold_all

CostChoice = Cost | np.ndarray | Literal["cosine"] | None

_CALM_STEPS = 3
_FILLING_STEPS = 30


@dataclass(frozen=True, kw_only=True)
class Factorisation:
    """A fitted CP model: cell (i, j, ...) is `sum over r of factors[0][i, r] * factors[1][j, r] * ...`."""

    factors: tuple[np.ndarray, ...]
    """The first carries the scale. The others' columns sum to 1, or have length 1 under squared error."""
    options: Options
    costs: tuple[Cost | None, ...]
    typical: float
    """The mean nonzero of the training data."""
    losses: tuple[float, ...] = ()
    """One for each step. Comparable only between runs with the same data, model, costs, rho and lam."""
    converged: bool = False
    calibrated: tuple[np.ndarray, ...] | None = None
    """The factors on the data's own scale, if `factors` are not. `predict` uses them."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(factor) for factor in self.factors)

    def reconstruct(self, indices: ArrayLike) -> np.ndarray:
        """The model's values at the given cells (cells x order)."""
        cells = np.asarray(indices)
        if cells.ndim != 2 or cells.shape[1] != len(self.shape) or ((cells < 0) | (cells >= self.shape)).any():
            raise SwiftError(f"give one row of {len(self.shape)} indices for each cell, within the shape {self.shape}")
        values, step = np.empty(len(cells)), 16_384
        for first in range(0, len(cells), step):
            rows = (factor[at] for factor, at in zip(self.factors, cells[first : first + step].T, strict=True))
            values[first : first + step] = np.sum(math.prod(rows), axis=1)
        return values

    def predict(self, indices: ArrayLike, *, given: Any = None) -> np.ndarray:
        """The expected values of the given cells (cells x order), on the data's own scale.

        The cells are of the training samples, or else of the new samples in `given`, which may have missing cells.
        """
        model = on_scale(self)
        if given is not None:
            model = replace(model, factors=(model.project(given), *model.factors[1:]))
        return model.reconstruct(indices)

    def to_pyttb(self) -> Any:
        """The factors as a `pyttb.ktensor`."""
        import pyttb

        return pyttb.ktensor(list(self.factors))

    def to_tensorly(self) -> Any:
        """The factors as a TensorLy `CPTensor`, in its current backend."""
        import tensorly

        return tensorly.cp_tensor.CPTensor((None, [tensorly.tensor(factor) for factor in self.factors]))

    def to_torch(self) -> list[Any]:
        """The factors as torch tensors."""
        import torch

        return [torch.tensor(factor) for factor in self.factors]

    def project(self, data: Any, *, team: Team | None = None) -> np.ndarray:
        """Factor weights (samples x rank) for new samples, which lie along the first mode of `data`.

        The other factors stay fixed and no mass moves between samples, so each row depends on its own sample alone.
        A classifier should therefore learn from the projected training samples, not from `factors[0]`.
        """
        return project_columns(self, unfold_all(as_tensor(data)), team or Team())


def _is_on_scale(options: Options) -> bool:
    return options.spec.loss != "other"


def on_scale(model: Factorisation) -> Factorisation:
    """The model whose values are expected values, and whose projections are too."""
    options = replace(model.options, projection_steps=max(_FILLING_STEPS, model.options.projection_steps))
    if _is_on_scale(options):
        return replace(model, options=options)
    if model.calibrated is None:
        raise SwiftError(f"this {options.model} model was stored without the data's scale: fit it again")
    costs, options = (None,) * len(model.shape), replace(options, model="cp-apr")
    return replace(model, factors=model.calibrated, options=options, costs=costs, calibrated=None)


def calibrate(model: Factorisation, modes: Sequence[Columns], team: Team) -> Factorisation:
    """The model with `calibrated` factors, from one worker's columns of its training data.

    Where data is scarce for the factor of a mode after the first, and it has a cost, only its components' weights
    are fitted again.
    """
    if _is_on_scale(model.options):
        return model
    seen, options = evidence(modes[0], team), replace(model.options, deblur=0)
    costs = [
        cost if mode and (options.scales_costs or reach_for(size, options.rank, seen) >= LEAST_REACH) else None
        for mode, (size, cost) in enumerate(zip(model.shape, model.costs, strict=True))
    ]
    solver = calibration.Calibration(Problem(modes, costs, options, team, model.typical, start=model.factors))
    for _ in range(calibration.STEPS):
        solver.step()
    return replace(model, calibrated=solver.result())


def project_columns(model: Factorisation, modes: Sequence[Columns], team: Team) -> np.ndarray:
    """`Factorisation.project` for one worker's columns of the new samples."""
    shape = tuple(columns.size for columns in modes)
    if shape[1:] != model.shape[1:]:
        raise SwiftError(f"new samples of shape {shape[1:]} do not match the model's {model.shape[1:]}")
    costs = (None, *model.costs[1:])
    problem = Problem(modes, costs, model.options, team, model.typical, fixed=model.factors[1:])
    solver = solver_of(model.options.spec.unlabelled or model.options.model)(problem)
    for _ in range(1 if type(solver) is CpAls and not solver.missing else model.options.projection_steps):
        solver.step()
    weights = solver.snapshot(shape[0])
    _require_finite(weights.sum())
    return weights


def _require_finite(value: float) -> None:
    if not math.isfinite(value):
        raise FloatingPointError("the factors are no longer finite: lower rho or lam, or scale the data towards 1")


class Fit:
    """A factorisation in progress on one worker, for callers that report or checkpoint between steps."""

    def __init__(
        self,
        modes: Sequence[Columns],
        options: Options,
        *,
        costs: Sequence[CostChoice] | None = None,
        labels: np.ndarray | None = None,
        team: Team | None = None,
    ) -> None:
        team = team or Team()
        shape, counts = [columns.size for columns in modes], team.gather(len(modes[0].values))
        default: CostChoice = "cosine" if options.uses_costs else None
        costs = [default] * len(modes) if costs is None or not options.uses_costs else costs
        if isinstance(costs, str) or len(costs) != len(modes):
            raise SwiftError(
                f"costs must be a list of {len(modes)}, one for each mode, with None where no mass may move"
            )
        given = [(size, cost) for size, cost in zip(shape, costs, strict=True) if cost is not None]
        pairs = sum(cost.values.size if isinstance(cost, Cost) else pair_count(size) for size, cost in given)
        require_room(shape, options.rank, pairs=pairs, nonzeros=max(counts), threads=team.thread_count())
        if not (count := sum(counts)):
            raise SwiftError("the tensor has no nonzeros, so there is nothing to factorise")
        problem = Problem(
            modes, _costs(modes, costs, options, team), options, team, team.add(modes[0].values.sum()) / count, labels
        )
        self._solver = solver_of(options.model)(problem)
        self.losses: list[float] = []

    def step(self) -> float:
        """One outer step. Returns the loss, and raises `FloatingPointError` rather than keep a NaN."""
        loss = self._solver.step()
        _require_finite(loss)
        self.losses.append(loss)
        return loss

    @property
    def backend(self) -> str:
        return self._solver.backend

    @property
    def converged(self) -> bool:
        if len(self.losses) <= _CALM_STEPS:
            return False
        change = np.abs(np.diff(self.losses[-_CALM_STEPS - 1 :])).max()
        return bool(change < self._solver.problem.options.tolerance * self._solver.scale(self.losses[-1]))

    @property
    def done(self) -> bool:
        return self.converged or len(self.losses) >= self._solver.problem.options.steps

    def result(self) -> Factorisation:
        problem = self._solver.problem
        return Factorisation(
            factors=self._solver.result(),
            options=problem.options,
            costs=tuple(problem.costs),
            typical=problem.typical,
            losses=tuple(self.losses),
            converged=self.converged,
        )

    def state(self) -> dict[str, np.ndarray]:
        """All that `restore` needs to go on, exactly on a CPU. It belongs to this worker's columns."""
        return self._solver.state() | {"losses": np.array(self.losses)}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._solver.restore(state)
        self.losses = state["losses"].tolist()


def _costs(modes: Sequence[Columns], choices: Sequence[CostChoice], options: Options, team: Team) -> list[Cost | None]:
    blur = options.blur if options.scales_costs else None
    seen = evidence(modes[0], team) if blur else 0.0
    costs: list[Cost | None] = []
    for mode, (columns, choice) in enumerate(zip(modes, choices, strict=True)):
        reach = reach_for(columns.size, options.rank, seen, blur) if blur else math.inf
        if isinstance(choice, str):
            if choice != "cosine":
                raise SwiftError(f"mode {mode} has the cost {choice!r}: give 'cosine', a matrix, a Cost or None")
            choice = cosine_of_columns(columns, team, tfidf=mode == 0) if reach >= LEAST_REACH else None
        cost = choice if choice is None or isinstance(choice, Cost) else matrix_cost(choice)
        if cost is not None and cost.size != columns.size:
            raise SwiftError(
                f"mode {mode} has {columns.size} indices but its cost has {cost.size}: "
                f"give a {columns.size} x {columns.size} cost"
            )
        if cost is not None and blur:
            cost = scaled(cost, reach, options.rho) if reach >= LEAST_REACH else None
        costs.append(cost)
    return costs


def factorise(
    data: Any,
    options: Options | None = None,
    *,
    costs: Sequence[CostChoice] | None = None,
    labels: ArrayLike | None = None,
    team: Team | None = None,
) -> Factorisation:
    """Fit a CP model to a sparse nonnegative tensor, until it converges or `options.steps` run out.

    `data` is anything that `as_tensor` takes, with the samples along its first mode. `costs` has one entry for each
    mode: `"cosine"` (the default), a matrix, a `Cost`, or None for no transport. `labels`, one for each sample, are
    used by `supervised-cp` alone. Missing cells have no say.
    """
    tensor = as_tensor(data)
    classes = None
    if labels is not None:
        if np.shape(labels) != tensor.shape[:1]:
            raise SwiftError(f"labels of shape {np.shape(labels)} for {tensor.shape[0]} samples: give one for each")
        classes = np.unique(np.asarray(labels), return_inverse=True)[1]
    modes, team = unfold_all(tensor), team or Team()
    fit = Fit(modes, options or Options(), costs=costs, labels=classes, team=team)
    while not fit.done:
        fit.step()
    return calibrate(fit.result(), modes, team)
