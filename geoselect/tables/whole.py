"""Adam on the rows that a step touched."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import torch
from numpy import float32 as f32
from torch import Tensor, nn

from geoselect.kernels import is_compiled
from geoselect.kernels.cpu.adam import update
from geoselect.kernels.cpu.compiled import follow_torch_threads
from geoselect.tables.exchange import Exchange, Touched

Lookup = Callable[[Tensor, Tensor], Tensor]
"""Takes a table and a vector of row numbers, and gives those rows."""

BETAS = (0.9, 0.999)
EPSILON = 1e-8


@dataclass(frozen=True)
class Pace:
    """How one table is stepped."""

    factor: float = 1.0
    """Multiplies the learning rate."""
    rowwise: bool = False
    """Keep no momentum, and one second moment for a whole row. That is a third of Adam's memory and traffic."""


@dataclass(frozen=True)
class Factored:
    """The gradients by the J candidates of each of B queries, on the CPU.

    In each of N spaces, such a gradient is one number times the query's point plus another times the candidate's own
    row. Writing those out would move more memory than all the rest of a step.
    """

    index: np.ndarray
    """[B * J]: the candidates' rows."""
    factors: np.ndarray
    """[B * J, 2 N]: the two numbers of each space."""
    points: np.ndarray
    """[B, D]"""
    ends: np.ndarray
    """[N + 1]: the columns between the spaces."""

    def emptied(self) -> Factored:
        return Factored(self.index[:0], self.factors[:0], self.points[:0], self.ends)


_NONE = Factored(np.zeros(0, np.int64), np.zeros((0, 0), f32), np.zeros((0, 0), f32), np.zeros(1, np.int64))


def read(table: Tensor, index: Tensor) -> Tensor:
    """The lookup of a model that nobody is training by rows."""
    return table.index_select(0, index)


def _update_portable(table: Tensor, moments: Tensor, index: Tensor, grad: Tensor, rate: float, floor: float) -> None:
    # Every shape is known beforehand, so a GPU does not wait for the host: a row that occurs twice is written twice,
    # with one value. On CUDA, `index_put_` sums in a fixed order, which keeps workers equal; `index_add_` does not.
    place = torch.searchsorted(index.sort().values, index)
    total = torch.zeros_like(grad).index_put_((place,), grad, accumulate=True)[place]
    if moments.shape[1] == 1:
        mean, square = total, moments[index, 0].lerp(total.square().mean(1, keepdim=True), 1 - BETAS[1])
        moments[index, 0] = square
    else:
        mean, square = moments[index, 0].lerp(total, 1 - BETAS[0]), moments[index, 1].lerp(total.square(), 1 - BETAS[1])
        moments[index] = torch.stack([mean, square], 1)
    table[index] -= rate * mean / (square.sqrt() + floor)


class RowAdam:
    """Adam that leaves a row and its moments alone unless the step read it through `lookup`.

    A parameter that was used directly, as a gate's are, counts as touched in every row. With `distributed`, every
    worker applies the sum of all workers' gradients, so their weights stay identical.
    """

    def __init__(self, model: nn.Module, *, distributed: bool = False, paces: Mapping[str, Pace] | None = None) -> None:
        self._tables = {name: table for name, table in model.named_parameters() if table.requires_grad}
        self._paces = {name: (paces or {}).get(name, Pace()) for name in self._tables}
        self._moments = {
            name: table.new_zeros(len(table), *((1, 1) if self._paces[name].rowwise else (2, table[0].numel())))
            for name, table in self._tables.items()
        }
        self._flat = {name: table.detach().view(len(table), -1) for name, table in self._tables.items()}
        self._compiled = {
            name: (table.numpy(), self._moments[name].numpy())
            for name, table in self._flat.items()
            if is_compiled(table)
        }
        self._factored: dict[str, Factored] = {}
        self._read: list[tuple[Tensor, Tensor, Tensor]] = []
        self._added: dict[str, tuple[Tensor, Tensor]] = {}
        self._exchange = Exchange() if distributed else None
        self._steps = 0

    def __getstate__(self) -> NoReturn:
        """A copy's views would no longer share memory with its model, which would silently stop learning."""
        raise TypeError("A training cannot be copied or pickled: pass its state() to a new one's restore()")

    def lookup(self, table: Tensor, index: Tensor) -> Tensor:
        rows = read(table.detach(), index).requires_grad_(table.requires_grad)
        self._read.append((table, index, rows))
        return rows

    def add(self, name: str, index: np.ndarray, grad: np.ndarray) -> None:
        """Count hand-made gradients of some rows of a table in the next step."""
        self._added[name] = torch.from_numpy(index), torch.from_numpy(grad)

    def add_factored(self, name: str, gradients: Factored) -> None:
        """Count these in the next step as well. All workers must have called this once before their first."""
        self._factored[name] = gradients

    def _gradient(self, name: str, table: Tensor) -> tuple[Tensor, Tensor]:
        parts = [(index, rows.grad) for read, index, rows in self._read if read is table and rows.grad is not None]
        if name in self._added:
            parts.append(self._added.pop(name))
        if table.grad is not None:
            parts.append((torch.arange(len(table), device=table.device), table.grad.reshape(len(table), -1)))
            table.grad = None
        if len(parts) == 1:
            return parts[0]
        parts.append((table.new_empty(0, dtype=torch.int64), table.new_empty(0, table[0].numel())))
        return torch.cat([index for index, _ in parts]), torch.cat([grad for _, grad in parts])

    def _from_all_workers(self, exchange: Exchange, touched: Touched) -> Touched:
        for each in self._factored.values():
            # Points have no row numbers, so any of their length stand in.
            pairs = (each.index, each.factors), (each.index[: len(each.points)], each.points)
            touched = touched + [(torch.from_numpy(index), torch.from_numpy(values)) for index, values in pairs]
        everyones = exchange(touched)
        rest = ((index.numpy(), values.numpy()) for index, values in everyones[len(self._tables) :])
        for name, each in self._factored.items():
            self._factored[name] = Factored(*next(rest), next(rest)[1], each.ends)
        return everyones[: len(self._tables)]

    def step(self, lr: float) -> None:
        touched = [self._gradient(name, table) for name, table in self._tables.items()]
        self._read.clear()
        if self._exchange:
            touched = self._from_all_workers(self._exchange, touched)
        self._steps += 1
        correction = math.sqrt(1 - BETAS[1] ** self._steps)
        floor, parts = EPSILON * correction, follow_torch_threads()
        for (name, pace), (index, grad) in zip(self._paces.items(), touched, strict=True):
            rate = lr * pace.factor * correction / (1 if pace.rowwise else 1 - BETAS[0] ** self._steps)
            if name in self._compiled:
                more = self._factored.get(name, _NONE)
                arrays = *self._compiled[name], grad.contiguous().numpy(), more.factors, more.points, more.ends
                update(
                    arrays, np.concatenate([index.numpy(), more.index]), tuple(map(f32, (rate, floor, *BETAS))), parts
                )
            else:
                _update_portable(self._flat[name], self._moments[name], index, grad, rate, floor)
        self._factored = {name: each.emptied() for name, each in self._factored.items()}

    def state(self) -> dict[str, Tensor]:
        return {**self._moments, "steps": torch.tensor([self._steps])}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self._steps = int(state["steps"])
        for name, moments in self._moments.items():
            moments.copy_(state[name])
