"""The CPU kernel for a link batch's loss and gradients.

The batch is G groups of Q queries. One thread takes a group through every stage, forward and back, so what the stages
pass on stays in its cache. A group's rows of the entity table are its Q heads, then J candidates for each query, of
which the first is the answer, then the M candidates that all share.
"""

import numpy as np
from numpy import float32 as f32
from numpy import ndarray

from geoselect.kernels.cpu import link_loss as loss_kernel
from geoselect.kernels.cpu import own as own_kernels
from geoselect.kernels.cpu import queries as query_kernels
from geoselect.kernels.cpu import shared as shared_kernels
from geoselect.kernels.cpu.compiled import inner, prange, share, threaded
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


@inner
def _groups(model: tuple, batch: tuple, recipe: tuple, out: tuple, groups: range) -> None:
    ends, planes, table, biases, alpha, beta, cos, sin = model
    index, own, relation, target, first_target, spaces, c, weights, factors = batch
    losses, by_weights, by_c, by_rows, by_own, queries, by_biases, by_alpha, by_beta, by_angles = out
    (_, size, mine), slots, width, one = own.shape, spaces.shape[2], table.shape[1], (np.int64(0), np.int64(1))
    split = size + size * mine
    others, points = index.shape[1] - split, np.empty((2, size, width), f32)
    heads, by_x, nothing = points[0], points[1], points[0, :0]
    near, far = np.empty((6, size, slots, mine), f32), np.empty((6, size, slots, others), f32)
    by_scores = np.empty((size, mine + others), f32)
    for g in groups:
        layout, inputs = (ends, planes, spaces[g], relation[g], target[g]), (c[g], heads, alpha, beta, cos, sin)
        x = queries[g]
        place, shared = (ends, spaces[g], c[g], x), index[g, split:].reshape(1, others)
        _gather(table, index[g, :size], heads)
        query_kernels.run_part(layout, inputs, x, (nothing, nothing, nothing, nothing, nothing), *one)
        own_kernels.forward_part(place, table, own[g], near[:5], *one)
        shared_kernels.forward_part(place, table, shared, far[:5], *one)
        candidates = index[g, :size], own[g], shared[0], near[0], far[0], biases
        loss_kernel.loss(
            candidates, (weights[g], factors), recipe, (losses[g], near[5], far[5], by_weights[g], by_scores)
        )
        _by_biases(by_scores, mine, by_biases[g])

        _clear(by_c[g])
        for by_map in (by_alpha, by_beta, by_angles):
            _clear(by_map[first_target[g] : first_target[g + 1]])
        if slots < c.shape[2]:
            _clear(by_rows[g])
            _clear(by_own[g])
        if others:
            shared_kernels.backward_part(
                place, (table, shared, far[:5], far[5]), (by_c[g], by_x, by_rows[g, size:]), *one
            )
        else:
            _clear(by_x)
        own_kernels.backward_part(place, (table, own[g], near[:5], near[5]), (by_c[g], by_x, nothing, by_own[g]), *one)
        query_kernels.run_part(layout, inputs, by_x, (by_c[g], by_rows[g, :size], by_alpha, by_beta, by_angles), *one)


@inner
def _part(model: tuple, batch: tuple, recipe: tuple, out: tuple, part: int, parts: int) -> None:
    _groups(model, batch, recipe, out, share(len(batch[0]), part, parts))


@threaded
def gradients(model: tuple, batch: tuple, recipe: tuple, out: tuple, parts: int) -> None:
    """Fill `out`: the losses [G, Q]; the gradients by the weights, by c, and by the heads' and shared rows; the factors
    and points of the own candidates' gradients; and the gradients by all rows' biases, alpha, beta and the angles.

    `model` is (ends, planes, embeddings, biases, and the alpha, beta, cosines and sines that `relation` indexes).
    `batch` is (the rows [G, Q + Q J + M], own candidates [G, Q, J], relation [G, Q], target [G, Q], first_target
    [G + 1], spaces [G, Q, K], c [G, Q, N], weights [G, T, Q, K], factors [T]). A query's gradients by its relation's
    maps go to the row `target`, and each group has a run of those to itself. `loss_kernel` explains the rest.
    """
    for part in prange(parts):
        _part(model, batch, recipe, out, np.int64(part), parts)
