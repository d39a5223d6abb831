"""The CPU kernel between the matrix products of a cross-entropy over many candidates."""

import numpy as np
from numpy import float32 as f32
from numpy import ndarray

from geoselect.kernels.cpu.compiled import inlined, inner, share
from geoselect.kernels.cpu.link_loss import NEVER, softmax
from geoselect.kernels.cpu.pair import flat_pair, inner_pair, pair, query, tail
from geoselect.kernels.cpu.records import ByChunk, Chunk
from geoselect.kernels.cpu.threads import EVERY, in_parts, this_call, threaded
from geoselect.kernels.cpu.vectors import LANES, Vector, load, row, single, store, total


@inlined
def _pair(dot: Vector, n: Vector, xx: f32, c: f32, is_inner: bool) -> tuple[Vector, Vector, Vector, Vector, Vector]:
    if is_inner:
        return inner_pair(dot)
    if c == 0:
        return flat_pair(dot, n, single(xx))
    return pair(dot, n, query(single(xx), single(c)), tail(n, single(c)))


@inner
def _queries(chunk: Chunk, dots: ndarray, by: ByChunk, part: int, parts: int, room: ndarray) -> None:
    (spaces, size, count), scores, slopes = dots.shape, row(room, 0), row(room, 1)
    for b in share(size, part, parts):
        for j in range(0, count, LANES):
            store(scores, j, count - j, load(row(chunk.bias, 0), j, count - j))
        for s in range(spaces):
            xx, c, weight, is_inner = chunk.xx[b, s], chunk.c[b, s], chunk.weights[b, s], chunk.inner[s]
            mine, norms = row(dots, s * size + b), row(chunk.norms, s)
            for j in range(0, count, LANES):
                d = _pair(load(mine, j, count - j), load(norms, j, count - j), xx, c, is_inner)[0]
                store(scores, j, count - j, load(scores, j, LANES) - weight * d)
        if chunk.barred[b] >= 0:
            scores[chunk.barred[b]] = NEVER
        by.losses[b] = softmax(scores, count, f32(1), slopes) - scores[chunk.answers[b]]
        slopes[chunk.answers[b]] -= f32(1)
        by_bias = row(by.bias, part)
        for j in range(0, count, LANES):
            store(by_bias, j, count - j, load(by_bias, j, count - j) + load(slopes, j, LANES))
        for s in range(spaces):
            xx, c, weight, is_inner = chunk.xx[b, s], chunk.c[b, s], chunk.weights[b, s], chunk.inner[s]
            mine, norms, by_norms = row(dots, s * size + b), row(chunk.norms, s), row(by.norms, part * spaces + s)
            by_weight = by_xx = by_c = single(0.0)
            for j in range(0, count, LANES):
                left, g = count - j, 0.0 - load(slopes, j, LANES)
                d, d_dot, d_xx, d_n, d_c = _pair(load(mine, j, left), load(norms, j, left), xx, c, is_inner)
                by_weight, by_xx, by_c = by_weight + g * d, by_xx + g * d_xx, by_c + g * d_c
                store(mine, j, left, g * weight * d_dot)
                if not is_inner:
                    store(by_norms, j, left, load(by_norms, j, left) + g * weight * d_n)
            by.weights[b, s], by.xx[b, s], by.c[b, s] = total(by_weight), weight * total(by_xx), weight * total(by_c)


@threaded
def gradients(chunk: Chunk, dots: ndarray, by: ByChunk, part: int, parts: int) -> None:
    """Turn dots [N, B, M] into the gradient of the queries' summed loss by them, and fill `by`."""
    if part == EVERY:
        return in_parts(this_call(), parts)
    _queries(chunk, dots, by, part, parts, np.full((2, dots.shape[2] + LANES), NEVER, f32))
