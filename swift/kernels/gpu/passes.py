"""The two halves of a Sinkhorn sweep, and the sparse MTTKRP. A row of `K` has `reach` entries."""

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import triton
import triton.language as tl

Block: TypeAlias = tl.tensor
Pointer: TypeAlias = tl.tensor
Scalar: TypeAlias = tl.tensor


def _kernel(function: Callable[..., None]) -> Any:
    """Triton would compile again for each size that is 1 or a multiple of 16. Here the code that was checked runs."""
    names = [name for name, each in inspect.signature(function).parameters.items() if each.annotation is tl.tensor]
    return triton.jit(function, do_not_specialize=names, do_not_specialize_on_alignment=names)


@triton.jit
def _over(top: Block, bottom: Block) -> Block:
    return tl.where(bottom > 0, top / bottom, 0.0)


@triton.jit
def _power(base: Block, phi: Pointer) -> Block:
    """`phi` comes by address, because Triton would round a number to float32."""
    return tl.exp(tl.log(base) * tl.load(phi))


@_kernel
def spread(
    u: Pointer, xh: Pointer, v: Pointer, kernel: Pointer, rows: Pointer, starts: Pointer, order: Pointer, phi: Pointer,
    count: Scalar, reach: Scalar, last: Scalar, DENSE: tl.constexpr, LINES: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    """`u = (xh / K v)^phi`; or after the `last` sweep, `u = K v * u / xh`.

    Each of the `count` lines sums a run of entries, from `starts`. Under a dense cost a line is a column, and its
    entries are its nonzeros. Otherwise it is a cell, and `order` lists the (nonzero, neighbour) pairs that reach it.
    """
    cells = reach if DENSE else 1
    tile, across = tl.program_id(0).to(tl.int64), (cells + WIDTH - 1) // WIDTH
    lines = tile // across * LINES + tl.arange(0, LINES)[:, None]
    places = tile % across * WIDTH + tl.arange(0, WIDTH)[None, :]
    first, stop = tl.load(starts + lines, lines < count, 0), tl.load(starts + lines + 1, lines < count, 0)
    total = tl.zeros((LINES, WIDTH), u.dtype.element_ty)
    for step in range(tl.max(stop - first).to(tl.int32)):
        live = first + step < stop
        if DENSE:
            nonzero, entry = first + step, places
        else:
            pair = tl.load(order + first + step, live, 0)
            nonzero, entry = pair // reach, pair % reach
        weights = kernel + tl.load(rows + nonzero, live, 0) * reach + entry
        total += tl.load(v + nonzero, live, 0.0) * tl.load(weights, live & (places < cells), 0.0)
    at, real = lines * cells + places, (lines < count) & (places < cells)
    model = tl.load(xh + at, real, 0.0)
    if last != 0:
        tl.store(u + at, _over(tl.load(u + at, real, 0.0), model) * total, real)
    else:
        tl.store(u + at, _power(_over(model, total), phi), real)


@_kernel
def collect(
    g: Pointer, fresh: Pointer, peaks: Pointer, masses: Pointer,
    u: Pointer, x: Pointer, v: Pointer, kernel: Pointer, rows: Pointer, owners: Pointer, links: Pointer, phi: Pointer,
    count: Scalar, reach: Scalar, DENSE: tl.constexpr, LINES: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    """`g = K'u` and `fresh = (x / g)^phi`. A column gets its largest `fresh`, and the sums of `v g` and `fresh g`."""
    nonzeros = tl.program_id(0).to(tl.int64) * LINES + tl.arange(0, LINES)
    real = nonzeros < count
    row, owner = tl.load(rows + nonzeros, real, 0), tl.load(owners + nonzeros, real, 0)
    parts = tl.zeros((LINES, WIDTH), u.dtype.element_ty)
    for first in range(0, reach, WIDTH):
        places = first + tl.arange(0, WIDTH)[None, :]
        live = real[:, None] & (places < reach)
        if DENSE:
            cells = owner[:, None] * reach + places
        else:
            cells = tl.load(links + nonzeros[:, None] * reach + places, live, 0)
        parts += tl.load(kernel + row[:, None] * reach + places, live, 0.0) * tl.load(u + cells, live, 0.0)
    total = tl.sum(parts, 1)
    found = _power(_over(tl.load(x + nonzeros, real, 0.0), total), phi)
    tl.store(g + nonzeros, total, real)
    tl.store(fresh + nonzeros, found, real)
    tl.atomic_max(peaks + owner, found, real, sem="relaxed")
    wide = total.to(tl.float64)
    tl.atomic_add(masses + 2 * owner, tl.load(v + nonzeros, real, 0.0).to(tl.float64) * wide, real, sem="relaxed")
    tl.atomic_add(masses + 2 * owner + 1, found.to(tl.float64) * wide, real, sem="relaxed")


@_kernel
def mttkrp(
    values: Pointer, out: Pointer, stack: Pointer, rows: Pointer, columns: Pointer, anchors: Pointer,
    count: Scalar, others: Scalar, rank: Scalar, adding: Scalar, LINES: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    """Write the model's `values` at some cells; or add a cell's components, times its value, to its rows of `out`."""
    cells = tl.program_id(0).to(tl.int64) * LINES + tl.arange(0, LINES)[:, None]
    real = cells < count
    row, own = tl.load(rows + cells, real, 0), anchors + tl.load(columns + cells, real, 0) * others
    value, total = tl.load(values + cells, real & (adding != 0), 1.0), tl.zeros((LINES, WIDTH), tl.float64)
    for first in range(0, rank, WIDTH):
        components = first + tl.arange(0, WIDTH)[None, :]
        live = real & (components < rank)
        parts = tl.load(stack + row * rank + components, live, 0.0)
        for mode in range(others):
            parts *= tl.load(stack + tl.load(own + mode, real, 0) * rank + components, live, 0.0)
        total += parts
        if adding != 0:
            tl.atomic_add(out + row * rank + components, parts * value, live, sem="relaxed")
            for mode in range(others):
                tl.atomic_add(
                    out + tl.load(own + mode, real, 0) * rank + components, parts * value, live, sem="relaxed"
                )
    tl.store(values + cells, tl.sum(total, 1)[:, None], real & (adding == 0))
