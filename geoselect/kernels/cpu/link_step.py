"""The CPU kernel for a link batch's loss and gradients.

The batch is G groups of Q queries. One thread takes a group through every stage, forward and back, so what the stages
pass on stays in its cache. A group's rows of the entity table are its Q heads, then J candidates for each query, of
which the first is the answer, then the M candidates that all share.
"""

import numpy as np
from numpy import float32 as f32
from numpy import ndarray

from geoselect.kernels.cpu import link_loss, queries
from geoselect.kernels.cpu import own as own_kernels
from geoselect.kernels.cpu import shared as shared_kernels
from geoselect.kernels.cpu.compiled import inner, share
from geoselect.kernels.cpu.records import Asked, Batch, ByBatch, ByQueries, Maps, Points, Recipe
from geoselect.kernels.cpu.threads import EVERY, in_parts, this_call, threaded
from geoselect.kernels.cpu.vectors import LANES, load, prefetch, row, single, store


@inner
def _gather(table: ndarray, index: ndarray, out: ndarray) -> None:
    width = table.shape[1]
    for b in range(len(index)):
        source, later = row(table, index[b]), row(table, index[min(b + 2, len(index) - 1)])
        for j in range(0, width, LANES):
            store(row(out, b), j, width - j, load(source, j, width - j))
            prefetch(later, j)


@inner
def _clear(rows: ndarray) -> None:
    for j in range(0, rows.size, LANES):
        store(row(rows, 0), j, rows.size - j, single(0.0))


@inner
def _by_biases(by_scores: ndarray, mine: int, out: ndarray) -> None:
    size, count = by_scores.shape
    _clear(out)
    for b in range(size):
        for j in range(count):
            out[b, 0] += by_scores[b, j]
            out[size + b * mine + j if j < mine else size + size * mine + j - mine, 1] += by_scores[b, j]


@threaded
def gradients(
    table: ndarray, biases: ndarray, maps: Maps, batch: Batch, recipe: Recipe, by: ByBatch, part: int, parts: int
) -> None:
    if part == EVERY:
        return in_parts(this_call(), parts)
    index, own, spaces, c = batch.rows, batch.own, batch.spaces, batch.c
    (_, size, mine), slots, width, one = own.shape, spaces.shape[2], table.shape[1], (np.int64(0), np.int64(1))
    split = size + size * mine
    others, points = index.shape[1] - split, np.empty((2, size, width), f32)
    heads, by_x, nothing = points[0], points[1], points[0, :0]
    near, far = np.empty((6, size, slots, mine), f32), np.empty((6, size, slots, others), f32)
    by_scores = np.empty((size, mine + others), f32)
    by_distance = np.zeros(c.shape[2], np.bool_)
    for g in share(len(index), part, parts):
        asked = Asked(spaces[g], c[g], heads, batch.relation[g], batch.target[g])
        place, shared = (
            Points(maps.ends, spaces[g], c[g], by.points[g], by_distance),
            index[g, split:].reshape(1, others),
        )
        _gather(table, index[g, :size], heads)
        queries.run_part(maps, asked, place.x, ByQueries(nothing, nothing, nothing, nothing, nothing), *one)
        own_kernels.forward_part(place, table, own[g], near[:5], *one)
        shared_kernels.forward_part(place, table, shared, far[:5], *one)
        candidates = index[g, :size], own[g], shared[0], near[0], far[0], biases
        out = by.losses[g], near[5], far[5], by.weights[g], by_scores
        link_loss.loss(candidates, (batch.weights[g], batch.factors), recipe, out)
        _by_biases(by_scores, mine, by.biases[g])

        by_c, by_rows = by.c[g], by.rows[g]
        _clear(by_c)
        for by_map in (by.alpha, by.beta, by.angles):
            _clear(by_map[batch.first_target[g] : batch.first_target[g + 1]])
        if slots < c.shape[2]:
            _clear(by_rows)
            _clear(by.own[g])
        if others:
            shared_kernels.backward_part(place, (table, shared, far[:5], far[5]), (by_c, by_x, by_rows[size:]), *one)
        else:
            _clear(by_x)
        own_kernels.backward_part(place, (table, own[g], near[:5], near[5]), (by_c, by_x, nothing, by.own[g]), *one)
        queries.run_part(maps, asked, by_x, ByQueries(by_c, by_rows[:size], by.alpha, by.beta, by.angles), *one)
