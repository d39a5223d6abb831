"""Tables that each worker holds whole, stepped in the rows that a batch touched."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from geoselect.kernels.portable import Kernels
from geoselect.kernels.records import Factored, Rates
from geoselect.tables.exchange import Exchange, Touched

Lookup = Callable[[Tensor, Tensor], Tensor]
"""Takes a model's parameter and a vector of row numbers, and gives those rows."""

BETAS = (0.9, 0.999)
EPSILON = 1e-8


@dataclass(frozen=True)
class Pace:
    """How one table is stepped."""

    factor: float = 1.0
    """Multiplies the learning rate."""
    rule: Literal["adam", "rowwise", "adagrad"] = "adam"
    """`rowwise` keeps no momentum, and one second moment for a whole row: a third of Adam's memory and traffic."""
    exchanged: bool = True
    """Whether the workers add up their gradients of it."""


def read(table: Tensor, index: Tensor) -> Tensor:
    """The lookup of a model that nobody is training by rows."""
    return table.index_select(0, index)


class Table:
    """One parameter's rows and their moments. A training reads and changes rows through this alone."""

    def __init__(self, parameter: nn.Parameter, pace: Pace) -> None:
        self.parameter, self._pace, self.exchanged = parameter, pace, pace.exchanged
        self.rows = parameter.detach().view(len(parameter) if parameter.ndim else 1, parameter.shape[1:].numel())
        width = 1 if pace.rule == "rowwise" else self.rows.shape[1]
        self.moments = self.rows.new_zeros(len(self.rows), 2 if pace.rule == "adam" else 1, width)
        self.factored: Factored | None = None
        """Further gradients for the next step. All workers must have set this once before their first."""
        self._read: list[tuple[Tensor, Tensor]] = []
        self._added: list[tuple[Tensor, Tensor]] = []

    def read(self, index: Tensor) -> Tensor:
        """Rows whose gradients count in the next step."""
        self._read.append((index, read(self.rows, index).requires_grad_()))
        return self._read[-1][1]

    def add(self, index: np.ndarray, grad: np.ndarray) -> None:
        """Count hand-made gradients of some rows in the next step."""
        self._added.append((torch.from_numpy(index), torch.from_numpy(grad)))

    def take_gradients(self) -> tuple[Tensor, Tensor]:
        """A parameter that was used directly, as a gate's are, counts as touched in every row."""
        parts = [(index, rows.grad) for index, rows in self._read if rows.grad is not None] + self._added
        if self.parameter.grad is not None:
            every = torch.arange(len(self.rows), device=self.rows.device)
            parts.append((every, self.parameter.grad.to_dense().reshape_as(self.rows)))
        self._read, self._added, self.parameter.grad = [], [], None
        if len(parts) == 1:
            return parts[0]
        parts.append((self.rows.new_empty(0, dtype=torch.int64), self.rows[:0]))
        return torch.cat([index for index, _ in parts]), torch.cat([grad for _, grad in parts])

    def step(self, kernels: Kernels, touched: tuple[Tensor, Tensor], lr: float, steps: int) -> None:
        rate, correction = lr * self._pace.factor, math.sqrt(1 - BETAS[1] ** steps)
        rates = Rates(rate, EPSILON / 100, 0.0, 1.0, 1.0)
        if self._pace.rule != "adagrad":
            rate = rate * correction / (1 - BETAS[0] ** steps if self._pace.rule == "adam" else 1)
            rates = Rates(rate, EPSILON * correction, *BETAS, 1 - np.float32(BETAS[1]).item())
        kernels.step_rows(self.rows, self.moments, touched, self.factored, rates)
        if more := self.factored:
            self.factored = Factored(more.rows[:0], more.factors[:0], more.points[:0], more.ends)


class Tables(dict[str, Table]):
    """A model's learned tables by name. With `distributed`, all workers apply the sum of their gradients."""

    def __init__(
        self, model: nn.Module, kernels: Kernels, *, distributed: bool = False, paces: Mapping[str, Pace] | None = None
    ) -> None:
        learned = ((name, each) for name, each in model.named_parameters() if each.requires_grad)
        super().__init__({name: Table(each, (paces or {}).get(name, Pace())) for name, each in learned})
        self.kernels, self._exchange, self.steps = kernels, Exchange() if distributed else None, 0

    def __getstate__(self) -> NoReturn:
        """A copy's views would no longer share memory with its model, which would silently stop learning."""
        raise TypeError("A training cannot be copied or pickled: pass its state() to a new one's restore()")

    def lookup(self, parameter: Tensor, index: Tensor) -> Tensor:
        table = next((each for each in self.values() if each.parameter is parameter), None)
        return table.read(index) if table else read(parameter, index)

    def _from_all_workers(self, exchange: Exchange, own: Touched) -> Touched:
        touched = [x if table.exchanged else (x[0][:0], x[1][:0]) for table, x in zip(self.values(), own, strict=True)]
        factored = {table: table.factored for table in self.values() if table.factored}
        for each in factored.values():
            # Points have no row numbers, so any of their length stand in.
            pairs = (each.rows, each.factors), (each.rows[: len(each.points)], each.points)
            touched = touched + [(torch.from_numpy(index), torch.from_numpy(values)) for index, values in pairs]
        everyones = exchange(touched)
        rest = ((index.numpy(), values.numpy()) for index, values in everyones[len(self) :])
        for table, each in factored.items():
            table.factored = Factored(*next(rest), next(rest)[1], each.ends)
        return [x if table.exchanged else mine for table, mine, x in zip(self.values(), own, everyones, strict=False)]

    def step(self, lr: float) -> None:
        touched = [table.take_gradients() for table in self.values()]
        if self._exchange:
            touched = self._from_all_workers(self._exchange, touched)
        self.steps += 1
        for table, own in zip(self.values(), touched, strict=True):
            table.step(self.kernels, own, lr, self.steps)

    def state(self) -> dict[str, Tensor]:
        return {**{name: table.moments for name, table in self.items()}, "steps": torch.tensor([self.steps])}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.steps = int(state["steps"])
        for name, table in self.items():
            table.moments.copy_(state[name])
