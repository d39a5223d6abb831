"""Rotate(exp0(h) (+) exp0(alpha), angles) (+) exp0(beta) and its gradients, for a few rows in one space at a time."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from geoselect.geometry import BALL_EDGE, DENOMINATOR_FLOOR
from geoselect.kernels.gpu.functions import tan_ratio
from geoselect.kernels.gpu.launching import Block, Pointer, Scalar, dense, kernel, launch, layout, slots_of, space_at
from geoselect.pool import Pool

WIDEST = 1024
"""A space's vectors are held in registers, so it can have no more dimensions than this."""

_EDGE, _FLOOR = tl.constexpr(BALL_EDGE**2), tl.constexpr(DENOMINATOR_FLOOR)


@triton.jit
def _dot(x: Block, y: Block) -> Block:
    return tl.sum(x * y, 1)[:, None]


@triton.jit
def _quarter_turn(x: Block) -> Block:
    """Of each plane, whose two coordinates lie side by side."""
    first, second = tl.split(tl.reshape(x, (x.shape[0], x.shape[1] // 2, 2)))
    return tl.reshape(tl.join(-second, first), x.shape)


@triton.jit
def _expmap0(v: Block, c: Block) -> tuple:
    """The point, and what its gradients need."""
    n = _dot(v, v)
    ratio, slope = tan_ratio(c * n)
    return ratio * v, (v, n, ratio, slope)


@triton.jit
def _by_expmap0(grad: Block, kept: tl.tuple, c: Block) -> tuple:
    """The gradients by v and by c."""
    v, n, ratio, slope = kept
    along = slope * _dot(grad, v)
    return ratio * grad + 2.0 * c * along * v, n * along


@triton.jit
def _add(x: Block, y: Block, c: Block) -> tuple:
    """x (+) y, and what its gradients need."""
    xx, yy, xy = _dot(x, x), _dot(y, y), _dot(x, y)
    bottom = 1.0 - 2.0 * c * xy + c * c * xx * yy
    floored = bottom < _FLOOR
    over = 1.0 / tl.where(floored, _FLOOR, bottom)
    p, q = (1.0 - 2.0 * c * xy - c * yy) * over, (1.0 + c * xx) * over
    total = p * x + q * y
    beyond = -c * _dot(total, total) * (1 / _EDGE)
    shrink = tl.rsqrt(tl.where(beyond < 1.0, 1.0, beyond))
    return shrink * total, (x, y, xx, yy, xy, p, q, over, floored, shrink, beyond > 1.0)


@triton.jit
def _by_add(grad: Block, kept: tl.tuple, c: Block) -> tuple:
    """The gradients by x, y and c."""
    x, y, xx, yy, xy, p, q, over, floored, shrink, projected = kept
    total = p * x + q * y
    outward = tl.where(projected, shrink * shrink * shrink * _dot(grad, total) * (1 / _EDGE), 0.0)
    grad = shrink * grad + c * outward * total
    by_p, by_q = _dot(grad, x) * over, _dot(grad, y) * over
    by_bottom = tl.where(floored, 0.0, -p * by_p - q * by_q)
    by_xy = -2.0 * c * (by_p + by_bottom)
    by_c = xx * by_q - (2.0 * xy + yy) * by_p + 2.0 * (c * xx * yy - xy) * by_bottom
    return (
        p * grad + 2.0 * c * (by_q + c * yy * by_bottom) * x + by_xy * y,
        q * grad + 2.0 * c * (c * xx * by_bottom - by_p) * y + by_xy * x,
        by_c + 0.5 * outward * _dot(total, total),
    )


@kernel
def _queries(
    points: Pointer, pool: Pointer, spaces: Pointer, curvatures: Pointer, heads: Pointer, relation: Pointer,
    alpha: Pointer, beta: Pointer, cosines: Pointer, sines: Pointer,
    by_c: Pointer, by_heads: Pointer, by_alpha: Pointer, by_beta: Pointer, by_angles: Pointer,
    count: Scalar, k: Scalar, width: Scalar, planes: Scalar,
    BACKWARD: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Writes `points`; or with `BACKWARD` reads their gradients there. Spaces that were not chosen are left alone."""
    space, start, size, plane, _ = space_at(pool, tl.program_id(1))
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    live = slots_of(space, spaces, k, rows, rows < count) >= 0
    places, half = tl.arange(0, COLUMNS)[None, :], size // 2
    columns = start + tl.where(places < 2 * half, places // 2 + places % 2 * half, places)
    held, paired, operator = live & (places < size), live & (places < 2 * half), tl.load(relation + rows, live, 0)
    own, mapped, angle = rows * width + columns, operator * width + columns, operator * planes + plane + places // 2
    curvature = rows * tl.num_programs(1) + space
    c = tl.load(curvatures + curvature, live, 0.0)
    cos, sin = tl.load(cosines + angle, paired, 1.0), tl.load(sines + angle, paired, 0.0)

    head, of_head = _expmap0(tl.load(heads + own, held, 0.0), c)
    before, of_before = _expmap0(tl.load(alpha + mapped, held, 0.0), c)
    after, of_after = _expmap0(tl.load(beta + mapped, held, 0.0), c)
    moved, of_moved = _add(head, before, c)
    turned = cos * moved + sin * _quarter_turn(moved)
    point, of_point = _add(turned, after, c)
    if BACKWARD:
        by_turned, by_after, c_point = _by_add(tl.load(points + own, held, 0.0), of_point, c)
        across = _quarter_turn(by_turned)
        tl.atomic_add(by_angles + angle, -across * turned, paired, sem="relaxed")
        by_head, by_before, c_moved = _by_add(cos * by_turned - sin * across, of_moved, c)
        by_head, c_head = _by_expmap0(by_head, of_head, c)
        by_before, c_before = _by_expmap0(by_before, of_before, c)
        by_after, c_after = _by_expmap0(by_after, of_after, c)
        tl.store(by_heads + own, by_head, held)
        tl.atomic_add(by_alpha + mapped, by_before, held, sem="relaxed")
        tl.atomic_add(by_beta + mapped, by_after, held, sem="relaxed")
        tl.store(by_c + curvature, c_point + c_moved + c_head + c_before + c_after, live)
    else:
        tl.store(points + own, point, held)


def _run(pool: Pool, points: Tensor, given: list[Tensor], by: list[Tensor] | None) -> None:
    columns = max(32, triton.next_power_of_2(max(pool.sizes)))
    rows, sizes = max(1, 256 // columns), (len(points), given[0].shape[1], pool.dimensions, pool.planes[-1].stop)
    grid, pointers = (triton.cdiv(len(points), rows), len(pool)), (*given, *(by or [points] * 5))
    constants = {"BACKWARD": by is not None, "ROWS": rows, "COLUMNS": columns}
    launch(_queries, grid, points, layout(pool, points.device), *pointers, *sizes, **constants)


class Queries(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pool: Pool, *tensors: Tensor) -> Tensor:
        """From spaces, c, heads, relation, alpha, beta and angles."""
        *given, angles = dense(*tensors)
        given, points = [*given, angles.cos(), angles.sin()], torch.zeros_like(given[2])
        _run(pool, points, given, None)
        ctx.pool = pool
        ctx.save_for_backward(*given)
        return points

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        _, c, heads, _, alpha, beta, cos, _ = given = list(ctx.saved_tensors)
        by = [torch.zeros_like(each) for each in (c, heads, alpha, beta, cos)]
        _run(ctx.pool, grads[0].contiguous(), given, by)
        return None, None, *by[:2], None, *by[2:]
