"""The CPU kernel for a group of link queries' loss and its gradients, from the squared distances on.

A query's candidates are J of its own, of which the first is the answer, and then the M that its group shares.
`geoselect.link.loss` is the same loss in torch.
"""

import numpy as np
from numpy import float32 as f32

from geoselect.kernels.cpu.compiled import inlined, inner
from geoselect.kernels.cpu.functions import exp, log
from geoselect.kernels.cpu.records import Recipe
from geoselect.kernels.cpu.vectors import (
    LANES,
    Pointer,
    absolute,
    largest,
    load,
    row,
    shifted,
    single,
    store,
    total,
    where,
)

NEVER = -1e30
"""The score of a negative that is the answer, and of the lanes past the last candidate."""


@inner
def softmax(scores: Pointer, count: int, sharpness: f32, out: Pointer) -> f32:
    """Write the softmax of sharpness * scores, and return the log of its denominator."""
    top = single(NEVER)
    for j in range(0, count, LANES):
        top = where(load(scores, j, LANES) > top, load(scores, j, LANES), top)
    most, sums = largest(top), single(0.0)
    for j in range(0, count, LANES):
        s = load(scores, j, LANES)
        power = where(s < NEVER / 2, 0.0, exp((s - most) * sharpness))
        store(out, j, LANES, power)
        sums += power
    whole = max(total(sums), f32(1))
    for j in range(0, count, LANES):
        store(out, j, LANES, load(out, j, LANES) * (f32(1) / whole))
    return most * sharpness + np.log(whole)


@inner
def _contrast(scores: Pointer, count: int, recipe: Recipe, slopes: Pointer) -> f32:
    """One query's loss. Its gradient by the scores goes to `slopes`."""
    answer, adversarial, positive = scores[0], recipe.adversarial, recipe.positive
    if recipe.softmax:
        loss = softmax(scores, count, f32(1), slopes) - answer
        slopes[0] -= f32(1)
        return loss
    scores[0] = NEVER
    softmax(scores, count, adversarial, slopes)
    scores[0], slopes[0], losses = -answer, -positive, single(0.0)
    for j in range(0, count, LANES):
        s, weight = load(scores, j, LANES), load(slopes, j, LANES)
        small = exp(0.0 - absolute(s))
        losses += absolute(weight) * (where(s < 0.0, 0.0, s) + log(1.0 + small))
        store(slopes, j, LANES, weight * where(s < 0.0, small, 1.0) / (1.0 + small))
    scores[0] = answer
    return total(losses)


@inlined
def _copy(source: Pointer, count: int, target: Pointer) -> None:
    for j in range(0, count, LANES):
        store(target, j, count - j, load(source, j, count - j))


@inner
def _term(weights: Pointer, by_weights: Pointer, size: tuple, factor: f32, recipe: Recipe, room: tuple) -> f32:
    """The loss of one weighting of a query's spaces, times `factor`. Its gradients are added to those in `room`."""
    (slots, count), (distances, grads, vectors), (summed, _, scale, _, _) = size, room, recipe
    biases, by_biases, mixed, scores, slopes = (
        row(vectors, 0),
        row(vectors, 1),
        row(vectors, 2),
        row(vectors, 3),
        row(vectors, 4),
    )
    for j in range(0, count, LANES):
        so_far = single(0.0 if summed else NEVER)
        for slot in range(slots):
            d = load(row(distances, slot), j, LANES)
            if summed:
                so_far -= d * weights[slot]
            else:
                s = weights[slot] - d
                so_far = where(so_far > s, so_far, s) + log(1.0 + exp(0.0 - absolute(so_far - s)))
        store(mixed, j, LANES, so_far)
        bias = load(biases, j, LANES)
        store(scores, j, LANES, where(bias < NEVER / 2, NEVER, (so_far + bias) * scale))
    loss = _contrast(scores, count, recipe, slopes)
    for j in range(0, count, LANES):
        store(slopes, j, LANES, load(slopes, j, LANES) * (factor * scale))
        store(by_biases, j, LANES, load(by_biases, j, LANES) + load(slopes, j, LANES))
    for slot in range(slots):
        by_weight = single(0.0)
        for j in range(0, count, LANES):
            d, g = load(row(distances, slot), j, LANES), load(slopes, j, LANES)
            by_s = g * (single(weights[slot]) if summed else exp(weights[slot] - d - load(mixed, j, LANES)))
            store(row(grads, slot), j, LANES, load(row(grads, slot), j, LANES) - by_s)
            by_weight += 0.0 - g * d if summed else by_s
        by_weights[slot] = total(by_weight)
    return loss * factor


@inner
def _queries(batch: tuple, terms: tuple, recipe: Recipe, out: tuple, room: tuple) -> None:
    (heads, own_index, shared_index, own, shared, biases), (weights, factors) = batch, terms
    (losses, by_own, by_shared, by_weights, by_scores), (distances, grads, vectors) = out, room
    (size, slots, mine), others = own.shape, shared.shape[2]
    bias = row(vectors, 0)
    for b in range(size):
        answer, of_head = own_index[b, 0], biases[heads[b], 0]
        for j in range(mine + others):
            entity = own_index[b, j] if j < mine else shared_index[j - mine]
            bias[j] = f32(NEVER) if j > 0 and entity == answer else of_head + row(biases, entity)[1]
        for slot in range(slots):
            _copy(row(own, b * slots + slot), mine, row(distances, slot))
            _copy(row(shared, b * slots + slot), others, shifted(row(distances, slot), mine))
        for j in range(0, grads.size, LANES):
            store(row(grads, 0), j, LANES, single(0.0))
        for j in range(0, vectors.shape[1], LANES):
            store(row(vectors, 1), j, LANES, single(0.0))
        losses[b] = 0
        for term in range(len(factors)):
            at = term * size + b
            losses[b] += _term(
                row(weights, at), row(by_weights, at), (slots, mine + others), factors[term], recipe, room
            )
        _copy(row(vectors, 1), mine + others, row(by_scores, b))
        for slot in range(slots):
            _copy(row(grads, slot), mine, row(by_own, b * slots + slot))
            _copy(shifted(row(grads, slot), mine), others, row(by_shared, b * slots + slot))


@inner
def loss(batch: tuple, terms: tuple, recipe: Recipe, out: tuple) -> None:
    """Fill `out`: each query's loss, and its gradients by the two distances, the weights and the candidates' biases.

    `batch` is (heads, own index [B, J], shared index [M], own distances [B, K, J], shared distances [B, K, M],
    biases). `terms` is (weights [T, B, K], factors [T]): the loss is a sum over T weightings of the spaces, whose
    weights multiply the scores of a sum and are added to those of a log-sum-exp.
    """
    slots, width = batch[3].shape[1], -(-out[4].shape[1] // LANES) * LANES
    room = np.zeros((slots, width), f32), np.zeros((slots, width), f32), np.zeros((5, width), f32)
    for j in range(width):
        room[2][0, j] = NEVER
    _queries(batch, terms, recipe, out, room)
