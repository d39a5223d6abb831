"""CPU kernels for the squared distances from queries to candidates, with hand-written gradients.

`ends` [N + 1] bounds each space's columns. Other shapes are as in `geoselect.fast`.
"""

import numpy as np
from numpy import float32 as f32
from numpy import ndarray

from geoselect.fast.compiled import inlined, prange, serial, threaded
from geoselect.fast.pair_kernel import TWO, ZERO, flat_pair, pair, pair_slopes, tail

LANES = 16
"""Candidates are padded to a multiple of this, so that none falls to a loop's scalar remainder."""
TILE = 512
"""Candidates in one matrix product: few enough to stay in the cache."""
BLOCK = 48
"""Queries in one matrix product. BLAS rounds differently for different shapes, so with one shape a query's scores do
not depend on the other queries in its batch."""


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
    """table[rows, start:stop] with zero rows up to a multiple, and each row's squared norm."""
    height = -(-len(rows) // multiple) * multiple
    block, norms = np.empty((height, stop - start), f32), np.zeros(height, f32)
    block[len(rows) :] = 0
    for i in range(len(rows)):
        source, target, total = table[rows[i], start:stop], block[i], ZERO
        for j in range(len(source)):
            target[j] = source[j]
            total += source[j] * source[j]
        norms[i] = total
    return block, norms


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
    ends: ndarray, spaces: ndarray, c: ndarray, x: ndarray, candidates: ndarray, out: ndarray, task: int, block: int
) -> None:
    groups, count, _ = candidates.shape
    space, group, first = task % c.shape[1], task // c.shape[1] % groups, task // c.shape[1] // groups * TILE
    size, width = len(x) // groups, min(TILE, count - first)
    rows, slots = _users(spaces, space, group * size, size)
    if len(rows) == 0:
        return
    block = block or len(rows)
    points, xx = _pack(x, rows, ends[space], ends[space + 1], block)
    v, n = _pack(candidates[group], np.arange(first, first + width), ends[space], ends[space + 1], LANES)
    dots, s, w, known = np.empty((block, len(n)), f32), np.empty_like(n), np.empty_like(n), ZERO
    for i in range(len(rows)):
        if i % block == 0:
            np.dot(points[i : i + block], v.T, dots)
        k, norm, line = c[rows[i], space], xx[i], dots[i % block]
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
def shared(
    ends: ndarray, spaces: ndarray, c: ndarray, x: ndarray, candidates: ndarray, out: ndarray, block: int
) -> None:
    """`block` is BLOCK, or 0 for products of whatever shape is quickest."""
    for task in prange(c.shape[1] * len(candidates) * -(-candidates.shape[1] // TILE)):
        _shared_tile(ends, spaces, c, x, candidates, out, np.int64(task), block)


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
    points, xx = _pack(x, rows, start, stop, 1)
    v, n = _pack(candidates[group], np.arange(count), start, stop, 1)
    dots = np.dot(points, v.T)
    each_xx, each_n, each_c, each_grad = (
        np.empty_like(dots),
        np.empty_like(dots),
        np.empty_like(dots),
        np.empty_like(dots),
    )
    for i in range(len(rows)):
        norm, k, line = xx[i], c[rows[i], space], grad[rows[i], slots[i]]
        for j in range(count):
            each_xx[i, j], each_n[i, j], each_c[i, j], each_grad[i, j] = norm, n[j], k, line[j]
    _slopes(dots.ravel(), each_xx.ravel(), each_n.ravel(), each_c.ravel(), each_grad.ravel())
    to_points, to_v, by_n = np.dot(dots, v), np.dot(dots.T, points), np.zeros(count, f32)
    for i in range(len(rows)):
        sum_xx, sum_c = ZERO, ZERO
        for j in range(count):
            sum_xx += each_xx[i, j]
            sum_c += each_c[i, j]
            by_n[j] += each_n[i, j]
        by_c[rows[i], space] = sum_c
        _add_two(by_x[rows[i], start:stop], f32(1), to_points[i], TWO * sum_xx, points[i])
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
