"""The CPU kernel for Adam, row-wise Adam and Adagrad on some rows of a table. `geoselect.tables` has the rules."""

import numpy as np
from numpy import float32 as f32
from numpy import ndarray

from geoselect.kernels.cpu.compiled import follow_torch_threads, inlined, inner, share
from geoselect.kernels.cpu.threads import EVERY, in_parts, this_call, threaded
from geoselect.kernels.cpu.vectors import (
    LANES,
    Pointer,
    absolute,
    load,
    prefetch,
    row,
    shifted,
    single,
    sqrt,
    store,
    total,
    where,
)
from geoselect.kernels.records import Factored, Rates

PLACE_BITS = 28
"""A key is a row's number, then this many bits for the place of one of its gradients."""
PLACES = (1 << PLACE_BITS) - 1
AHEAD = 2
"""Rows are fetched from memory this many keys before their turn."""
LEAST_SHARED = 1 << 14
"""Fewer numbers than this are stepped sooner than a second thread wakes."""


@inlined
def _adam(weights: Pointer, moments: tuple, grad: Pointer, width: int, rates: Rates) -> None:
    (means, later), (rate, floor, first_beta, second_beta, gain) = moments, rates
    squares = shifted(means, width)
    for j in range(0, width, LANES):
        g, left = load(grad, j, LANES), width - j
        prefetch(later, 2 * j)
        prefetch(later, 2 * j + LANES)
        m = g + first_beta * (load(means, j, left) - g)
        v = second_beta * load(squares, j, left) + gain * g * g
        # Moments that decay into denormal numbers would make every later step many times slower.
        m, v = where(absolute(m) < 1e-30, 0.0, m), where(v < 1e-36, 0.0, v)
        store(means, j, left, m)
        store(squares, j, left, v)
        store(weights, j, left, load(weights, j, left) - rate * m / (sqrt(v) + floor))


@inlined
def _adagrad(weights: Pointer, squares: Pointer, grad: Pointer, width: int, rates: Rates) -> None:
    for j in range(0, width, LANES):
        g, left = load(grad, j, LANES), width - j
        v = load(squares, j, left) + g * g
        store(squares, j, left, v)
        store(weights, j, left, load(weights, j, left) - rates.rate * g / (sqrt(v) + rates.floor))


@inlined
def _add_factored(factored: Factored, place: int, weights: Pointer, grad: Pointer) -> None:
    _, factors, points, ends = factored
    both, point = row(factors, place), row(points, place // (len(factors) // len(points)))
    for space in range(len(ends) - 1):
        of_point, of_row, stop = both[2 * space], both[2 * space + 1], row(ends, 0)[space + 1]
        if of_point != 0 or of_row != 0:
            for j in range(row(ends, 0)[space], stop, LANES):
                more = of_point * load(point, j, stop - j) + of_row * load(weights, j, stop - j)
                store(grad, j, stop - j, load(grad, j, stop - j) + more)


@inner
def _some(arrays: tuple, factored: Factored, keys: ndarray, rates: Rates, turns: range, room: ndarray) -> None:
    (table, moments, grads), (rate, floor, _, second_beta, gain) = arrays, rates
    width, count, grad, kinds = table.shape[1], len(keys), row(room, 0), moments.shape[1]
    for first in turns:
        number, last = keys[first] >> PLACE_BITS, first + 1
        if first > 0 and keys[first - 1] >> PLACE_BITS == number:
            continue
        while last < count and keys[last] >> PLACE_BITS == number:
            last += 1
        whole = first
        while whole < last and keys[whole] & PLACES < len(grads):
            whole += 1
        weights, later, norm = row(table, number), keys[min(last + AHEAD - 1, count - 1)], single(0.0)
        mine, next_moments = row(moments, kinds * number), row(moments, kinds * (later >> PLACE_BITS))
        place = later & PLACES
        if place < len(grads):
            next_grad = row(grads, place)
        else:
            next_grad = row(factored.points, (place - len(grads)) // (len(factored.factors) // len(factored.points)))
            prefetch(row(factored.factors, place - len(grads)), 0)
        for j in range(0, width, LANES):
            prefetch(row(table, later >> PLACE_BITS), j)
            prefetch(next_grad, j)
            g = single(0.0)
            for other in range(first, whole):
                g += load(row(grads, keys[other] & PLACES), j, width - j)
            store(grad, j, LANES, g)
        for other in range(whole, last):
            _add_factored(factored, (keys[other] & PLACES) - len(grads), weights, grad)
        if kinds == 2:
            _adam(weights, (mine, next_moments), grad, width, rates)
            continue
        if moments.shape[2] > 1:
            _adagrad(weights, mine, grad, width, rates)
            continue
        prefetch(next_moments, 0)
        for j in range(0, width, LANES):
            g = load(grad, j, LANES)
            norm += g * g
        mine[0] = second_beta * mine[0] + gain * total(norm) / f32(width)
        step = rate / (np.sqrt(mine[0]) + floor)
        for j in range(0, width, LANES):
            store(weights, j, width - j, load(weights, j, width - j) - step * load(grad, j, LANES))


@threaded
def _update(arrays: tuple, factored: Factored, keys: ndarray, rates: Rates, part: int, parts: int) -> None:
    if part == EVERY:
        return in_parts(this_call(), parts)
    _some(arrays, factored, keys, rates, share(len(keys), part, parts), np.empty(arrays[0].shape[1] + LANES, f32))


def update(table: ndarray, moments: ndarray, index: ndarray, grads: ndarray, more: Factored, rates: Rates) -> None:
    keys = np.concatenate([index, more.rows]) << PLACE_BITS | np.arange(len(index) + len(more.rows))
    keys.sort()
    if len(keys):
        parts = follow_torch_threads(worth_it=len(keys) * table.shape[1] > LEAST_SHARED)
        _update((table, moments, grads), more, keys, rates, parts)
