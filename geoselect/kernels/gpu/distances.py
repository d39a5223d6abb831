"""Distances from matrix products, a tile of queries and candidates at a time. Gradients compute the tile again.

Queries come in equal groups, each with candidates of its own; a group may be one query, or all. A tile leaves out a
space that none of its queries chose.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from geoselect.kernels.gpu.functions import pair
from geoselect.kernels.gpu.launching import Block, Pointer, Scalar, dense, kernel, launch, layout, slots_of, space_at
from geoselect.kernels.records import Place
from geoselect.pool import INNER, Pool

_INNER = tl.constexpr(INNER)
_TILE = {"ROWS": 64, "RIVALS": 32, "DEPTH": 16, "num_stages": 2}
"""About the most that a thread's registers hold, by the compiler's count."""
_ALONE = {"ROWS": 1, "RIVALS": 8, "DEPTH": 64}
"""For a query with candidates of its own."""


@triton.jit
def _times(a: Block, b: Block) -> Block:
    """The matrix product. Three passes through the tensor cores keep float32's digits, which near points need."""
    if a.shape[0] < 16 or a.shape[1] < 16:
        product = tl.sum(a[:, :, None] * b[None, :, :], 1)
    else:
        product = tl.dot(a, b, input_precision="tf32x3")
    return product


@triton.jit
def _tile(members: Scalar, count: Scalar, ROWS: tl.constexpr, RIVALS: tl.constexpr) -> tuple:
    """This program's queries [ROWS, 1] and which exist; its group's first candidate; its own [RIVALS] after that."""
    down, across, tile = tl.cdiv(members, ROWS), tl.cdiv(count, RIVALS), tl.program_id(0).to(tl.int64)
    group, member = tile // down // across, tile % down * ROWS + tl.arange(0, ROWS)[:, None]
    rivals = tile // down % across * RIVALS + tl.arange(0, RIVALS)
    return group * members + member, member < members, group * count, rivals


@triton.jit
def _products(x: Pointer, live: Block, v: Pointer, offered: Block, size: Scalar, DEPTH: tl.constexpr) -> tuple:
    """<x,v>, |x|^2 and |v|^2, from the starts of the vectors: x [ROWS, 1] and v [RIVALS, 1]."""
    dots = tl.zeros((x.shape[0], v.shape[0]), tl.float32)
    xx, vv = tl.zeros((x.shape[0],), tl.float32), tl.zeros((v.shape[0],), tl.float32)
    for first in range(0, size, DEPTH):
        columns = first + tl.arange(0, DEPTH)[None, :]
        some, others = (
            tl.load(x + columns, live & (columns < size), 0.0),
            tl.load(v + columns, offered & (columns < size), 0.0),
        )
        dots += _times(some, tl.trans(others))
        xx += tl.sum(some * some, 1)
        vv += tl.sum(others * others, 1)
    return dots, xx[:, None], vv[None, :]


@kernel
def _distances(
    out: Pointer,
    pool: Pointer, spaces: Pointer, curvatures: Pointer, points: Pointer, table: Pointer,
    members: Scalar, count: Scalar, k: Scalar, n: Scalar, width: Scalar,
    ROWS: tl.constexpr, RIVALS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    rows, real, base, rivals = _tile(members, count, ROWS, RIVALS)
    space, start, size, _, inner = space_at(pool, tl.program_id(1))
    slots = slots_of(space, spaces, k, rows, real)
    if tl.max(slots) >= 0:
        live, offered = slots >= 0, rivals < count
        x, v = points + rows * width + start, table + (base + rivals[:, None]) * width + start
        dots, xx, vv = _products(x, live, v, offered[:, None], size, DEPTH)
        squared = pair(dots, xx, vv, tl.load(curvatures + rows * n + space, live, 0.0))[0]
        found = tl.where(inner, -_INNER * dots, squared)
        tl.store(out + (rows * k + slots) * count + rivals[None, :], found, live & offered[None, :])


@kernel
def _combined(
    out: Pointer, weights: Pointer, listed: Scalar, summed: Scalar,
    pool: Pointer, spaces: Pointer, curvatures: Pointer, points: Pointer, table: Pointer,
    members: Scalar, count: Scalar, k: Scalar, n: Scalar, width: Scalar,
    ROWS: tl.constexpr, RIVALS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    rows, real, base, rivals = _tile(members, count, ROWS, RIVALS)
    offered = rivals < count
    total, top = tl.zeros((ROWS, RIVALS), tl.float32), tl.full((ROWS, RIVALS), -3e38, tl.float32)
    for row in range(listed):
        space, start, size, _, inner = space_at(pool, row)
        slots = slots_of(space, spaces, k, rows, real)
        if tl.max(slots) >= 0:
            live = slots >= 0
            x, v = points + rows * width + start, table + (base + rivals[:, None]) * width + start
            dots, xx, vv = _products(x, live, v, offered[:, None], size, DEPTH)
            if inner:
                found = -_INNER * dots
            else:
                found = pair(dots, xx, vv, tl.load(curvatures + rows * n + space, live, 0.0))[0]
            weight = tl.load(weights + rows * k + slots, live, 0.0)
            if summed != 0:
                total += tl.where(live, weight * found, 0.0)
            else:
                term = tl.where(live, weight - found, -float("inf"))
                higher = tl.maximum(top, term)
                total = total * tl.exp(top - higher) + tl.exp(term - higher)
                top = higher
    if summed == 0:
        total = top + tl.log(total)
    tl.store(out + rows * count + rivals[None, :], total, real & offered[None, :])


@kernel
def _gradients(
    grads: Pointer, weights: Pointer, summed: Scalar, by_c: Pointer, by_x: Pointer, by_v: Pointer, by_weights: Pointer,
    pool: Pointer, spaces: Pointer, curvatures: Pointer, points: Pointer, table: Pointer,
    members: Scalar, count: Scalar, k: Scalar, n: Scalar, width: Scalar,
    ROWS: tl.constexpr, RIVALS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    rows, real, base, rivals = _tile(members, count, ROWS, RIVALS)
    space, start, size, _, inner = space_at(pool, tl.program_id(1))
    slots = slots_of(space, spaces, k, rows, real)
    if tl.max(slots) >= 0:
        live, offered, chosen = slots >= 0, rivals < count, rows * k + slots
        x, v = rows * width + start, (base + rivals[:, None]) * width + start
        dots, xx, vv = _products(points + x, live, table + v, offered[:, None], size, DEPTH)
        squared, by_dot, by_xx, by_vv, slope = pair(dots, xx, vv, tl.load(curvatures + rows * n + space, live, 0.0))
        line = tl.where(summed != 0, rows, chosen)
        grad = tl.load(grads + line * count + rivals[None, :], live & offered[None, :], 0.0)
        weighted, found = live & (summed != 0), tl.where(inner, -_INNER * dots, squared)
        tl.atomic_add(by_weights + chosen, tl.sum(grad * found, 1)[:, None], weighted, sem="relaxed")
        grad *= tl.load(weights + chosen, weighted, 1.0)
        curved, by_dot = tl.where(inner, 0.0, grad), grad * tl.where(inner, -_INNER, by_dot)
        tl.atomic_add(by_c + rows * n + space, tl.sum(curved * slope, 1)[:, None], live, sem="relaxed")
        along_x, along_v = 2.0 * tl.sum(curved * by_xx, 1)[:, None], 2.0 * tl.sum(curved * by_vv, 0)[:, None]
        for first in range(0, size, DEPTH):
            columns = first + tl.arange(0, DEPTH)[None, :]
            in_x, in_v = live & (columns < size), offered[:, None] & (columns < size)
            some, others = tl.load(points + x + columns, in_x, 0.0), tl.load(table + v + columns, in_v, 0.0)
            tl.atomic_add(by_x + x + columns, _times(by_dot, others) + along_x * some, in_x, sem="relaxed")
            tl.atomic_add(by_v + v + columns, _times(tl.trans(by_dot), some) + along_v * others, in_v, sem="relaxed")


class Pairs:
    """Points x [B, D] and candidates [G, M, D]. Without `inner`, the spaces that score by a product are left out."""

    def __init__(self, place: Place, x: Tensor, candidates: Tensor, *, inner: bool = True) -> None:
        self._groups, count, width = candidates.shape
        self._x, self._members, self._shape = x, len(x) // max(self._groups, 1), (*place.spaces.shape, count)
        self._listed = layout(place.pool, x.device, inner=inner)
        sizes = self._members, count, place.spaces.shape[1], len(place.pool), width
        self._given = self._listed, *dense(place.spaces, place.c, x, candidates), *sizes

    def _run(self, function: Any, spaces: int, *own: Any) -> None:
        # A query's scores must not depend on its batch, so all that are combined take one tile.
        tile = _ALONE if self._members == 1 and function is not _combined else _TILE
        tiles = triton.cdiv(self._members, tile["ROWS"]) * triton.cdiv(self._shape[2], tile["RIVALS"])
        launch(function, (self._groups * tiles, spaces), *own, *self._given, **tile)

    def distances(self) -> Tensor:
        """d^2 [B, K, M]."""
        out = self._x.new_empty(self._shape)
        self._run(_distances, len(self._listed), out)
        return out

    def combined(self, weights: Tensor, *, summed: bool = True) -> Tensor:
        """[B, M]: sum(weights * d^2) over the K spaces, or else log sum exp(weights - d^2)."""
        out = self._x.new_empty(self._shape[::2])
        self._run(_combined, 1, out, weights.contiguous(), len(self._listed), int(summed))
        return out

    def add_gradients(self, grads: Tensor, by: list[Tensor], weights: Tensor | None = None) -> None:
        """Add those by c, x and the candidates to `by`, from the `grads` of `distances`.

        With `weights`, `grads` are those of the sum, and `by` has a fourth tensor for the weights.
        """
        how = (grads.contiguous(), 0) if weights is None else (weights.contiguous(), 1)
        self._run(_gradients, len(self._listed), grads.contiguous(), *how, *by[:3], by[-1])


class Distances(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pool: Pool, spaces: Tensor, c: Tensor, x: Tensor, candidates: Tensor) -> Tensor:
        ctx.pool = pool
        ctx.save_for_backward(spaces, c, x, candidates)
        return Pairs(Place(pool, spaces, c), x, candidates).distances()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        spaces, c, x, candidates = ctx.saved_tensors
        by = [each.new_zeros(each.shape) for each in (c, x, candidates)]
        Pairs(Place(ctx.pool, spaces, c), x, candidates).add_gradients(grads[0], by)
        return None, None, *by
