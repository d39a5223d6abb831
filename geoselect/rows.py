"""Adam on the rows that a step touched, and their exchange between workers."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np
import torch
import torch.distributed as dist
from numpy import float32 as f32
from torch import Tensor, nn

from geoselect.fast import is_compiled
from geoselect.fast.compiled import follow_torch_threads, prange, serial, threaded

Lookup = Callable[[Tensor, Tensor], Tensor]
"""Takes a table and a vector of row numbers, and gives those rows."""

BETAS = (0.9, 0.999)
EPSILON = 1e-8


def read(table: Tensor, index: Tensor) -> Tensor:
    """The lookup of a model that nobody is training by rows."""
    return table.index_select(0, index)


@serial
def _update_row(row: np.ndarray, mean: np.ndarray, square: np.ndarray, grad: np.ndarray, rate: f32, floor: f32) -> None:
    for j in range(len(row)):
        m = f32(BETAS[0]) * mean[j] + f32(1 - BETAS[0]) * grad[j]
        v = f32(BETAS[1]) * square[j] + f32(1 - BETAS[1]) * grad[j] * grad[j]
        # Moments that decay into denormal numbers would make every later step many times slower.
        m, v = (f32(0) if abs(m) < f32(1e-30) else m), (f32(0) if v < f32(1e-36) else v)
        mean[j], square[j] = m, v
        row[j] -= rate * m / (np.sqrt(v) + floor)


@threaded
def _update_compiled(
    table: np.ndarray,
    moments: np.ndarray,
    index: np.ndarray,
    order: np.ndarray,
    grad: np.ndarray,
    rate: f32,
    floor: f32,
) -> None:
    """`order` sorts `index`. The first of a row's gradients is overwritten with their sum."""
    for place in prange(len(order)):
        first = np.int64(place)
        row, total = index[order[first]], grad[order[first]]
        if first == 0 or index[order[first - 1]] != row:
            other = first + 1
            while other < len(order) and index[order[other]] == row:
                more = grad[order[other]]
                for j in range(len(total)):
                    total[j] += more[j]
                other += 1
            _update_row(table[row], moments[row, 0], moments[row, 1], total, rate, floor)


def _update_portable(table: Tensor, moments: Tensor, index: Tensor, grad: Tensor, rate: float, floor: float) -> None:
    rows, place = index.unique(return_inverse=True)
    # On CUDA, `index_put_` sums in a fixed order and `index_add_` does not, which would let workers drift apart.
    total = grad.new_zeros(len(rows), grad.shape[1]).index_put_((place,), grad, accumulate=True)
    mean = moments[rows, 0].lerp(total, 1 - BETAS[0])
    square = moments[rows, 1].lerp(total.square(), 1 - BETAS[1])
    moments[rows] = torch.stack([mean, square], 1)
    table[rows] -= rate * mean / (square.sqrt() + floor)


def _gather(mine: Tensor, sizes: list[int]) -> list[Tensor]:
    """Every worker's vector. They travel padded to one length, because NCCL takes neither ragged nor sparse tensors."""
    padded = nn.functional.pad(mine, (0, max(sizes) - len(mine)))
    everyone = [torch.empty_like(padded) for _ in sizes]
    dist.all_gather(everyone, padded)
    return [vector[:size] for vector, size in zip(everyone, sizes, strict=True)]


def _exchange(touched: list[tuple[Tensor, Tensor]]) -> list[tuple[Tensor, Tensor]]:
    """Each table's row numbers and gradients from all workers, in the workers' order."""
    indices, grads = zip(*touched, strict=True)
    mine = torch.tensor([len(index) for index in indices], device=indices[0].device)
    counts = [each.tolist() for each in _gather(mine, [len(mine)] * dist.get_world_size())]
    sizes = [[n * grad.shape[1] for n, grad in zip(each, grads, strict=True)] for each in counts]
    all_indices = _gather(torch.cat(indices), [sum(each) for each in counts])
    all_grads = _gather(torch.cat([grad.flatten() for grad in grads]), [sum(each) for each in sizes])
    index_parts = zip(*map(Tensor.split, all_indices, counts), strict=True)
    grad_parts = zip(*map(Tensor.split, all_grads, sizes), strict=True)
    return [
        (torch.cat(index), torch.cat(grad).view(-1, like.shape[1]))
        for index, grad, like in zip(index_parts, grad_parts, grads, strict=True)
    ]


class RowAdam:
    """Adam that leaves a row and its moments alone unless the step read it through `lookup`.

    A parameter that was used directly, as a gate's are, counts as touched in every row. With `distributed`, every
    worker applies the sum of all workers' gradients, so their weights stay identical.
    """

    def __init__(self, model: nn.Module, *, distributed: bool = False) -> None:
        self._tables = {name: table for name, table in model.named_parameters() if table.requires_grad}
        self._moments = {name: table.new_zeros(len(table), 2, table[0].numel()) for name, table in self._tables.items()}
        self._read: list[tuple[Tensor, Tensor, Tensor]] = []
        self._distributed = distributed
        self._steps = 0

    def lookup(self, table: Tensor, index: Tensor) -> Tensor:
        rows = read(table.detach(), index).requires_grad_(table.requires_grad)
        self._read.append((table, index, rows))
        return rows

    def _gradient(self, table: Tensor) -> tuple[Tensor, Tensor]:
        parts = [(index, rows.grad) for read, index, rows in self._read if read is table and rows.grad is not None]
        if table.grad is not None:
            parts.append((torch.arange(len(table), device=table.device), table.grad.reshape(len(table), -1)))
            table.grad = None
        if len(parts) == 1:
            return parts[0]
        parts.append((table.new_empty(0, dtype=torch.int64), table.new_empty(0, table[0].numel())))
        return torch.cat([index for index, _ in parts]), torch.cat([grad for _, grad in parts])

    @torch.no_grad()
    def step(self, lr: float) -> None:
        touched = [self._gradient(table) for table in self._tables.values()]
        self._read.clear()
        if self._distributed:
            touched = _exchange(touched)
        self._steps += 1
        correction = math.sqrt(1 - BETAS[1] ** self._steps)
        rate, floor = lr * correction / (1 - BETAS[0] ** self._steps), EPSILON * correction
        follow_torch_threads()
        for (name, parameter), (index, grad) in zip(self._tables.items(), touched, strict=True):
            table, moments = parameter.detach().view(len(parameter), -1), self._moments[name]
            if is_compiled(table):
                order = np.argsort(index.numpy(), kind="stable")
                arrays = (
                    table.numpy(),
                    moments.numpy(),
                    index.contiguous().numpy(),
                    order,
                    grad.contiguous().numpy(),
                )
                _update_compiled(*arrays, f32(rate), f32(floor))
            else:
                _update_portable(table, moments, index, grad, rate, floor)

    def state(self) -> dict[str, Tensor]:
        return {**self._moments, "steps": torch.tensor([self._steps])}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self._steps = int(state["steps"])
        for name, moments in self._moments.items():
            moments.copy_(state[name])
