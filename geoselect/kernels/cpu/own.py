"""CPU kernels for the squared distances from each query to candidates of its own, and for their gradients.

Query b's candidates are the rows index[b] of `table`.
"""

import numpy as np
from numpy import ndarray

from geoselect.kernels.cpu.compiled import inner, share
from geoselect.kernels.cpu.pair import inner_pair, pair, query, tail
from geoselect.kernels.cpu.records import Points
from geoselect.kernels.cpu.threads import EVERY, in_parts, this_call, threaded
from geoselect.kernels.cpu.vectors import LANES, load, prefetch, row, shifted, single, store, total, where

TWO = np.float32(2)
AHEAD = 3
"""Rows are fetched from memory this many candidates before their turn."""


@inner
def forward_part(place: Points, table: ndarray, index: ndarray, out: ndarray, part: int, parts: int) -> None:
    ends, spaces, c, x, is_inner = place
    slots, count, rows = spaces.shape[1], index.shape[1], share(len(x), part, parts)
    size = len(x) * slots * count
    value, dots, xx = row(out, 0), shifted(row(out, 0), size), shifted(row(out, 0), 2 * size)
    norms, curvatures = shifted(xx, size), shifted(xx, 2 * size)
    for b in rows:
        for j in range(count):
            v, later = row(table, index[b, j]), row(table, row(index, 0)[min(b * count + j + AHEAD, index.size - 1)])
            for slot in range(slots):
                space, at = row(spaces, b)[slot], (b * slots + slot) * count + j
                start, stop = (row(ends, 0)[space], row(ends, 0)[space + 1])
                dot = norm = own = single(0.0)
                for i in range(start, stop, LANES):
                    point, candidate = load(row(x, b), i, stop - i), load(v, i, stop - i)
                    dot, norm, own = dot + point * candidate, norm + candidate * candidate, own + point * point
                    prefetch(later, i)
                dots[at], norms[at], xx[at], curvatures[at] = (
                    total(dot),
                    total(norm),
                    total(own),
                    np.float32(np.inf) if is_inner[space] else row(c, b)[space],
                )
    last = rows.stop * slots * count
    for at in range(rows.start * slots * count, last, LANES):
        n, k, left = load(norms, at, last - at), load(curvatures, at, last - at), last - at
        values = pair(load(dots, at, left), n, query(load(xx, at, left), k), tail(n, k))
        products = inner_pair(load(dots, at, left))
        for kind in range(5):
            store(value, kind * size + at, left, where(k == np.inf, products[kind], values[kind]))


@threaded
def forward(place: Points, table: ndarray, index: ndarray, out: ndarray, part: int, parts: int) -> None:
    """Fill out [5, B, K, J] with the squared distances and their four derivatives."""
    if part == EVERY:
        return in_parts(this_call(), parts)
    forward_part(place, table, index, out, part, parts)


@inner
def backward_part(place: Points, given: tuple, by: tuple, part: int, parts: int) -> None:
    (ends, spaces, _, x, _), (table, index, slopes, grad), (by_c, by_x, by_rows, factors) = place, given, by
    slots, count, size = spaces.shape[1], index.shape[1], grad.size
    for b in share(len(x), part, parts):
        for j in range(count):
            v, later = row(table, index[b, j]), row(table, row(index, 0)[min(b * count + j + AHEAD, index.size - 1)])
            for slot in range(slots):
                space, at = row(spaces, b)[slot], (b * slots + slot) * count + j
                g, slope, stop = row(grad, 0)[at], shifted(row(slopes, 0), at), row(ends, 0)[space + 1]
                by_dot, by_xx, by_norm = g * slope[size], TWO * g * slope[2 * size], TWO * g * slope[3 * size]
                row(by_c, b)[space] += g * slope[4 * size]
                for i in range(row(ends, 0)[space], stop, LANES):
                    point, candidate = load(row(x, b), i, stop - i), load(v, i, stop - i)
                    more = by_dot * candidate + by_xx * point
                    store(row(by_x, b), i, stop - i, load(row(by_x, b), i, stop - i) + more)
                    if len(by_rows):
                        store(row(by_rows, b * count + j), i, stop - i, by_dot * point + by_norm * candidate)
                        prefetch(later, i)
                if len(factors):
                    both = row(factors, b * count + j)
                    both[2 * space], both[2 * space + 1] = by_dot, by_norm


@threaded
def backward(place: Points, given: tuple, by: tuple, part: int, parts: int) -> None:
    """From (table, index, what `forward` gave, its gradient), add to by (c, x).

    `by` ends with two forms of the gradients by the rows, of which the one that is not empty is written: whole, or as
    the `factors` of `Factored`.
    """
    if part == EVERY:
        return in_parts(this_call(), parts)
    backward_part(place, given, by, part, parts)
