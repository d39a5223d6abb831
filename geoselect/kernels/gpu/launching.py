"""How the Triton kernels are declared and started, and how they read a pool."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import torch
import triton
import triton.language as tl
from torch import Tensor

from geoselect.pool import Pool

Block: TypeAlias = tl.tensor
Pointer: TypeAlias = tl.tensor
Scalar: TypeAlias = tl.tensor


def kernel(function: Callable[..., None]) -> Any:
    """Triton would compile again for each size that is 1 or a multiple of 16. Here the code that was checked runs."""
    names = [name for name, each in inspect.signature(function).parameters.items() if each.annotation is tl.tensor]
    return triton.jit(function, do_not_specialize=names, do_not_specialize_on_alignment=names)


def launch(function: Any, grid: tuple[int, ...], first: Tensor, /, *rest: Any, **constants: Any) -> None:
    """On the device of `first`, which need not be the current one. Every tensor must be contiguous."""
    if all(grid):
        with torch.cuda.device_of(first):
            function[grid](first, *rest, **constants)


def dense(*tensors: Tensor) -> list[Tensor]:
    return [tensor.contiguous() for tensor in tensors]


@cache
def layout(pool: Pool, device: torch.device, *, inner: bool = True) -> Tensor:
    """A row for each space, which `space_at` reads. Without `inner`, only for those that have a distance."""
    rows = [
        (space, pool.columns[space].start, pool.sizes[space], pool.planes[space].start, pool.inner[space])
        for space in range(len(pool))
        if inner or not pool.inner[space]
    ]
    return torch.tensor(rows, dtype=torch.int32, device=device)


@triton.jit
def space_at(pool: Pointer, row: Scalar) -> tuple:
    """A space's number, first column, size and first plane, and whether it scores by an inner product."""
    at = pool + 5 * row
    return tl.load(at), tl.load(at + 1), tl.load(at + 2), tl.load(at + 3), tl.load(at + 4) != 0


@triton.jit
def slots_of(space: Scalar, spaces: Pointer, k: Scalar, rows: Block, real: Block) -> Block:
    """The place of `space` among each row's K; -1 where the row did not choose it, or is not `real`."""
    slots = tl.full(rows.shape, -1, tl.int32)
    for slot in range(k):
        slots = tl.where(tl.load(spaces + rows * k + slot, real, -1) == space, slot, slots)
    return slots
