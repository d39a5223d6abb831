"""CPU kernels for the squared distances from queries to candidates, with hand-written gradients.

`ends` [N + 1] bounds each space's columns. Other shapes are as in `geoselect.fast`.
"""

import numpy as np
from numpy import float32 as f32
from numpy import ndarray

from geoselect.fast.compiled import inlined, prange, serial, threaded
from geoselect.fast.pair_kernel import TWO, ZERO, flat_pair, pair, pair_slopes, tail
from geoselect.fast.product import LANES, ROWS, multiply, round_up

TILE = 256
"""Candidates in one matrix product: few enough to stay in the cache."""
BLOCK = 32
"""Queries in one matrix product."""


@inlined
def dot(a: ndarray, b: ndarray) -> f32:
    total = ZERO
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@inlined
def _add_two(out: ndarray, p: f32, a: ndarray, q: f32, b: ndarray) -> None:
    for i in range(len(out)):
        out[i] += p * a[i] + q * b[i]


@serial
def _pack(table: ndarray, rows: ndarray, start: int, stop: int, multiple: int) -> tuple[ndarray, ndarray]:
    """table[rows, start:stop], padded with zeros to a multiple of rows and to whole lanes, and the squared norms."""
    block = np.zeros((round_up(len(rows), multiple), round_up(stop - start, LANES)), f32)
    norms = np.zeros(len(block), f32)
    for i in range(len(rows)):
        source, target = table[rows[i], start:stop], block[i]
        for j in range(len(source)):
            target[j] = source[j]
        norms[i] = dot(target, target)
    return block, norms


@serial
def _turned(block: ndarray, width: int) -> ndarray:
    """block[:, :width] transposed. Spare lanes keep its rows from falling on the same cache lines."""
    out = np.empty((width, len(block) + 16), f32)
    for first in range(0, len(block), 16):
        for j in range(width):
            for i in range(16):
                out[j, np.uint64(first + i)] = block[np.uint64(first + i), j]
    return out


@serial
def _users(spaces: ndarray, space: int, first: int, count: int) -> tuple[ndarray, ndarray]:
    """Which of `count` queries from `first` on chose the space, and its place among their K."""
    rows, slots, found = np.empty(count, np.int64), np.empty(count, np.int64), 0
    for row in range(first, first + count):
        for slot in range(spaces.shape[1]):
            if spaces[row, slot] == space:
                rows[found], slots[found] = row, slot
                found += 1
    return rows[:found], slots[:found]


@serial
def _shared_tile(
    ends: ndarray, spaces: ndarray, c: ndarray, x: ndarray, candidates: ndarray, out: ndarray, task: int
) -> None:
    groups, count, _ = candidates.shape
    space, group, size = task % c.shape[1], task // c.shape[1] % groups, len(x) // groups
    start, stop = ends[space], ends[space + 1]
    rows, slots = _users(spaces, space, group * size, size)
    if len(rows) == 0:
        return
    points, xx = _pack(x, rows, start, stop, ROWS)
    first = task // c.shape[1] // groups * TILE
    width = min(TILE, count - first)
    v, n = _pack(candidates[group], np.arange(first, first + width), start, stop, LANES)
    turned, dots = _turned(v, stop - start), np.empty((BLOCK, len(n)), f32)
    s, w, known = np.empty_like(n), np.empty_like(n), ZERO
    for i in range(len(rows)):
        if i % BLOCK == 0:
            some = points[i : i + BLOCK, : stop - start]
            multiply(some, turned, dots[: len(some)])
        k, norm, line = c[rows[i], space], xx[i], dots[i % BLOCK]
        if k == 0:
            for j in range(len(n)):
                line[j] = flat_pair(line[j], norm, n[j])
        else:
            if k != known:
                known = k
                for j in range(len(n)):
                    s[j], w[j] = tail(n[j], k)
            for j in range(len(n)):
                line[j] = pair(line[j], norm, k, s[j], w[j])
        target = out[rows[i], slots[i], first : first + width]
        for j in range(width):
            target[j] = line[j]


@threaded
def shared(ends: ndarray, spaces: ndarray, c: ndarray, x: ndarray, candidates: ndarray, out: ndarray) -> None:
    for task in prange(c.shape[1] * len(candidates) * -(-candidates.shape[1] // TILE)):
        _shared_tile(ends, spaces, c, x, candidates, out, np.int64(task))


@serial
def _slopes(dots: ndarray, xx: ndarray, n: ndarray, c: ndarray, grad: ndarray) -> None:
    """Overwrite each pair's four inputs with the gradient by that input."""
    for i in range(len(grad)):
        by_dot, by_xx, by_n, by_c = pair_slopes(dots[i], xx[i], n[i], c[i])
        dots[i], xx[i], n[i], c[i] = grad[i] * by_dot, grad[i] * by_xx, grad[i] * by_n, grad[i] * by_c


@serial
def _shared_group_backward(
    ends: ndarray, spaces: ndarray, c: ndarray, x: ndarray, candidates: ndarray, grad: ndarray, by: tuple, task: int
) -> None:
    by_c, by_x, by_candidates = by
    groups, count, _ = candidates.shape
    space, group, size = task % c.shape[1], task // c.shape[1], len(x) // groups
    start, stop = ends[space], ends[space + 1]
    rows, slots = _users(spaces, space, group * size, size)
    if len(rows) == 0:
        return
    points, xx = _pack(x, rows, start, stop, ROWS)
    v, n = _pack(candidates[group], np.arange(count), start, stop, LANES)
    dots, weights, by_n = np.empty((len(points), len(v)), f32), np.zeros_like(n), np.zeros_like(n)
    multiply(points[:, : stop - start], _turned(v, stop - start), dots)
    for i in range(len(rows)):
        norm, k, line, source = xx[i], c[rows[i], space], dots[i], grad[rows[i], slots[i]]
        for j in range(count):
            weights[j] = source[j]
        sum_xx, sum_c = ZERO, ZERO
        for j in range(len(n)):
            slopes = pair_slopes(line[j], norm, n[j], k)
            line[j] = weights[j] * slopes[0]
            sum_xx += weights[j] * slopes[1]
            by_n[j] += weights[j] * slopes[2]
            sum_c += weights[j] * slopes[3]
        xx[i], by_c[rows[i], space] = sum_xx, sum_c
    to_points, to_v = np.empty_like(points), np.empty_like(v[: round_up(count, ROWS)])
    multiply(dots[:, :count], v, to_points)
    multiply(dots[: len(rows)].T, points, to_v)
    for i in range(len(rows)):
        _add_two(by_x[rows[i], start:stop], f32(1), to_points[i], TWO * xx[i], points[i])
    for j in range(count):
        _add_two(by_candidates[group, j, start:stop], f32(1), to_v[j], TWO * by_n[j], v[j])


@threaded
def shared_backward(
    ends: ndarray,
    spaces: ndarray,
    c: ndarray,
    x: ndarray,
    candidates: ndarray,
    grad: ndarray,
    by_c: ndarray,
    by_x: ndarray,
    by_candidates: ndarray,
) -> None:
    for task in prange(c.shape[1] * len(candidates)):
        _shared_group_backward(ends, spaces, c, x, candidates, grad, (by_c, by_x, by_candidates), np.int64(task))


@threaded
def own_inputs(ends: ndarray, spaces: ndarray, c: ndarray, x: ndarray, candidates: ndarray, inputs: ndarray) -> None:
    """Fill inputs [4, B, K, J] with each pair's <x,v>, |x|^2, |v|^2 and c."""
    for row in prange(len(x)):
        for slot in range(spaces.shape[1]):
            space = spaces[row, slot]
            point = x[row, ends[space] : ends[space + 1]]
            xx = dot(point, point)
            for j in range(candidates.shape[1]):
                v = candidates[row, j, ends[space] : ends[space + 1]]
                inputs[0, row, slot, j], inputs[1, row, slot, j] = dot(point, v), xx
                inputs[2, row, slot, j], inputs[3, row, slot, j] = dot(v, v), c[row, space]


@serial
def own(dots: ndarray, xx: ndarray, n: ndarray, c: ndarray, out: ndarray) -> None:
    for i in range(len(out)):
        s, w = tail(n[i], c[i])
        out[i] = pair(dots[i], xx[i], c[i], s, w)


@serial
def own_backward(
    ends: ndarray,
    spaces: ndarray,
    inputs: ndarray,
    x: ndarray,
    candidates: ndarray,
    grad: ndarray,
    by_c: ndarray,
    by_x: ndarray,
    by_candidates: ndarray,
) -> None:
    by = inputs.copy()
    _slopes(by[0].ravel(), by[1].ravel(), by[2].ravel(), by[3].ravel(), grad.ravel())
    for row in range(len(x)):
        for slot in range(spaces.shape[1]):
            space = spaces[row, slot]
            start, stop = ends[space], ends[space + 1]
            point = x[row, start:stop]
            for j in range(candidates.shape[1]):
                v, by_dot = candidates[row, j, start:stop], by[0, row, slot, j]
                _add_two(by_x[row, start:stop], by_dot, v, TWO * by[1, row, slot, j], point)
                _add_two(by_candidates[row, j, start:stop], by_dot, point, TWO * by[2, row, slot, j], v)
                by_c[row, space] += by[3, row, slot, j]
