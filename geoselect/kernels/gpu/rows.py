"""Kernels that take one row each: counting a rank, and the optimiser's step."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from geoselect.kernels.gpu.launching import Block, Pointer, Scalar, dense, kernel, launch
from geoselect.kernels.records import Rates


@kernel
def _leads(out: Pointer, scores: Pointer, owns: Pointer, count: Scalar, BLOCK: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64)
    own, signs = tl.load(owns + row), tl.zeros((BLOCK,), tl.int32)
    for first in range(0, count, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        score = tl.load(scores + row * count + columns, columns < count, own)
        signs += (score > own).to(tl.int32) - (score < own).to(tl.int32)
    tl.store(out + row, tl.sum(signs))


def leads(scores: Tensor, own: Tensor) -> Tensor:
    out = torch.empty(len(scores), dtype=torch.int32, device=scores.device)
    launch(_leads, (len(scores),), out, *dense(scores, own), scores.shape[1], BLOCK=1024)
    return out


@kernel
def _places(out: Pointer, scores: Pointer, rows: Pointer, items: Pointer, count: Scalar, BLOCK: tl.constexpr) -> None:
    pair = tl.program_id(0)
    line, item = scores + tl.load(rows + pair) * count, tl.load(items + pair)
    own, ahead = tl.load(line + item), tl.zeros((BLOCK,), tl.int32)
    for first in range(0, count, BLOCK):
        columns = first + tl.arange(0, BLOCK)
        score = tl.load(line + columns, columns < count, own)
        ahead += ((score > own) | ((score == own) & (columns < item))).to(tl.int32)
    tl.store(out + pair, tl.where(own > -float("inf"), (tl.sum(ahead) + 1).to(tl.float64), float("inf")))


def places(scores: Tensor, rows: Tensor, items: Tensor) -> Tensor:
    out = torch.empty(len(rows), dtype=torch.float64, device=scores.device)
    launch(_places, (len(rows),), out, *dense(scores, rows, items), scores.shape[1], BLOCK=1024)
    return out


@triton.jit
def _summed(grads: Pointer, order: Pointer, times: Scalar, columns: Block, width: Scalar, RUN: tl.constexpr) -> Block:
    """Some columns of the sum of the `times` gradients that `order` names."""
    total = tl.zeros((RUN, columns.shape[0]), tl.float32)
    for first in range(0, times, RUN):
        places = first + tl.arange(0, RUN)[:, None]
        rows = tl.load(order + places, places < times, 0)
        total += tl.load(grads + rows * width + columns[None, :], (places < times) & (columns < width)[None, :], 0.0)
    return tl.sum(total, 0)


@triton.jit
def _below(index: Pointer, count: Scalar, row: Scalar) -> Scalar:
    """How many entries of the sorted `index` are less than `row`."""
    low, high = tl.zeros((), tl.int32), count
    while low < high:
        middle = low + (high - low) // 2
        less = tl.load(index + middle) < row
        low, high = tl.where(less, middle + 1, low), tl.where(less, high, middle)
    return low


@kernel
def _step(
    table: Pointer, moments: Pointer, index: Pointer, order: Pointer, grads: Pointer,
    count: Scalar, width: Scalar, kinds: Scalar, each: Scalar,
    rate: Scalar, floor: Scalar, first_beta: Scalar, second_beta: Scalar, gain: Scalar,
    CROWDED: tl.constexpr, RUN: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """`index` is sorted. One program sums all of a number's gradients, in one order, which keeps workers equal.

    That is the program of the row's first place in `index`; or, if `CROWDED`, that of the row and some of its columns.
    """
    if CROWDED:
        row = tl.program_id(0).to(tl.int64)
        place = _below(index, count, row)
        times = _below(index, count, row + 1) - place
    else:
        place = tl.program_id(0)
        row, times = tl.load(index + place), tl.zeros((), tl.int32)
        found = tl.where(tl.load(index + place - 1, place > 0, -1) != row, BLOCK, times)
        while found == BLOCK:
            later = place + times + tl.arange(0, BLOCK)
            found = tl.sum((tl.load(index + later, later < count, -1) == row).to(tl.int32))
            times += found
    if times > 0:
        firsts = moments + row * kinds * each
        seconds, rowwise = firsts + (kinds - 1) * each, each < width
        whole = tl.load(seconds, rowwise, 0.0)
        if rowwise:
            squares = tl.zeros((BLOCK,), tl.float32)
            for first in range(0, width, BLOCK):
                grad = _summed(grads, order + place, times, first + tl.arange(0, BLOCK), width, RUN)
                squares += grad * grad
            whole = second_beta * whole + gain * tl.sum(squares) / width
        for first in range(tl.program_id(1) * BLOCK, width, tl.num_programs(1) * BLOCK):
            columns = first + tl.arange(0, BLOCK)
            real, grad = columns < width, _summed(grads, order + place, times, columns, width, RUN)
            own, smoothed = real & (each == width), real & (kinds == 2)
            square = tl.where(rowwise, whole, second_beta * tl.load(seconds + columns, own, 0.0) + gain * grad * grad)
            mean = tl.load(firsts + columns, smoothed, 0.0)
            mean = tl.where(smoothed, mean + (1.0 - first_beta) * (grad - mean), grad)
            moved = tl.load(table + row * width + columns, real, 0.0) - rate * mean / (tl.sqrt_rn(square) + floor)
            tl.debug_barrier()  # Several threads may read what one of them overwrites.
            tl.store(seconds + columns, square, own)
            tl.store(firsts + columns, mean, smoothed)
            tl.store(table + row * width + columns, moved, real)
        tl.store(seconds, whole, rowwise)


def step(table: Tensor, moments: Tensor, index: Tensor, grads: Tensor, rates: Rates) -> None:
    given = table, moments, *index.sort(stable=True), grads.contiguous()
    sizes = len(index), table.shape[1], *moments.shape[1:], *map(float, rates)
    # A few relations share a whole batch's gradients, which a program for each would sum while the GPU stood idle.
    if len(index) >= 8 * len(table) and moments.shape[2] == table.shape[1]:
        launch(_step, (len(table), triton.cdiv(table.shape[1], 32)), *given, *sizes, CROWDED=True, RUN=128, BLOCK=32)
    else:
        launch(_step, (len(index),), *given, *sizes, CROWDED=False, RUN=4, BLOCK=256)
