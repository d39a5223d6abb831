"""Adam on the rows that a step touched."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy import float32 as f32
from torch import Tensor, nn

from geoselect.exchange import Exchange
from geoselect.fast import is_compiled
from geoselect.fast.adam_kernel import update
from geoselect.fast.compiled import follow_torch_threads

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


def _updater(table: Tensor, moments: Tensor) -> Callable[[Tensor, Tensor, float, float, int], None]:
    if not is_compiled(table):
        return lambda index, grad, rate, floor, _: _update_portable(table, moments, index, grad, rate, floor)
    arrays, betas = (table.numpy(), moments.numpy()), tuple(map(f32, BETAS))

    def apply(index: Tensor, grad: Tensor, rate: float, floor: float, parts: int) -> None:
        update((*arrays, grad.contiguous().numpy()), index.numpy(), (f32(rate), f32(floor), *betas), parts)

    return apply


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
        flat = {name: table.detach().view(len(table), -1) for name, table in self._tables.items()}
        self._updates = [_updater(flat[name], self._moments[name]) for name in self._tables]
        self._read: list[tuple[Tensor, Tensor, Tensor]] = []
        self._added: dict[str, tuple[Tensor, Tensor]] = {}
        self._exchange = Exchange() if distributed else None
        self._steps = 0

    def lookup(self, table: Tensor, index: Tensor) -> Tensor:
        rows = read(table.detach(), index).requires_grad_(table.requires_grad)
        self._read.append((table, index, rows))
        return rows

    def add(self, name: str, index: np.ndarray, grad: np.ndarray) -> None:
        """Count hand-made gradients of some rows of a table in the next step."""
        self._added[name] = torch.from_numpy(index), torch.from_numpy(grad)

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

    def step(self, lr: float) -> None:
        touched = [self._gradient(name, table) for name, table in self._tables.items()]
        self._read.clear()
        if self._exchange:
            touched = self._exchange(touched)
        self._steps += 1
        correction = math.sqrt(1 - BETAS[1] ** self._steps)
        floor, parts = EPSILON * correction, follow_torch_threads()
        for pace, apply, (index, grad) in zip(self._paces.values(), self._updates, touched, strict=True):
            rate = lr * pace.factor * correction / (1 if pace.rowwise else 1 - BETAS[0] ** self._steps)
            apply(index, grad, rate, floor, parts)

    def state(self) -> dict[str, Tensor]:
        return {**self._moments, "steps": torch.tensor([self._steps])}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self._steps = int(state["steps"])
        for name, moments in self._moments.items():
            moments.copy_(state[name])
