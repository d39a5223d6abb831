"""CPU kernels for the squared distances from groups of queries to shared candidates, and for their gradients.

Group g's candidates are the rows index[g] of `table`.
"""

import numpy as np
from numpy import ndarray

from geoselect.kernels.cpu.compiled import inner, share
from geoselect.kernels.cpu.functions import exp, log
from geoselect.kernels.cpu.pair import flat_pair, inner_pair, pair, query, tail
from geoselect.kernels.cpu.product import PANEL, multiply, pack, panel_rows, turn
from geoselect.kernels.cpu.records import Points
from geoselect.kernels.cpu.threads import EVERY, in_parts, this_call, threaded
from geoselect.kernels.cpu.vectors import LANES, Pointer, absolute, load, row, shifted, single, store, total, where
from geoselect.kernels.records import Terms

ONE = np.int64(1)
"""A plain 1 would have a copy of its callee compiled for it."""


@inner
def _users(place: Points, space: int, first: int, count: int, users: ndarray, norms: ndarray) -> int:
    """List which of `count` queries from `first` on chose the space, and return how many did.

    `users` [3, count] gets their rows, their places in `spaces` and where their points start in x.
    """
    ends, spaces, _, x, _ = place
    found, width = 0, ends[space + 1] - ends[space]
    for b in range(first, first + count):
        for slot in range(spaces.shape[1]):
            if spaces[b, slot] == space:
                start = b * x.shape[1] + ends[space]
                users[0, found], users[1, found], users[2, found] = b, b * spaces.shape[1] + slot, start
                norm = single(0.0)
                for j in range(0, width, LANES):
                    point = load(row(x, 0), start + j, width - j)
                    norm += point * point
                norms[found] = total(norm)
                found += 1
    return found


@inner
def _forward(place: Points, table: ndarray, index: ndarray, out: ndarray, tasks: range, room: tuple) -> None:
    ends, _, c, x, is_inner = place
    users, xx, panel, norms, dots = room
    (groups, count), panels, known, found = index.shape, -(-index.shape[1] // PANEL), -1, 0
    for task in tasks:
        group, space, first = task // panels // c.shape[1], task // panels % c.shape[1], task % panels * PANEL
        if task // panels != known:
            known, found = task // panels, _users(place, space, group * (len(x) // groups), len(x) // groups, users, xx)
        if found == 0:
            continue
        width, some = ends[space + 1] - ends[space], min(PANEL, count - first)
        columns = shifted(row(table, 0), ends[space])
        rows = columns, table.shape[1], shifted(row(index, group), first), some
        turn(rows, width, width, row(panel, 0), row(norms, 0))
        multiply(row(x, 0), row(users, 2), found, ONE, row(panel, 0), width, some, row(dots, 0))
        for i in range(found):
            k, at = c[users[0, i], space], users[1, i]
            of_query = query(single(xx[i]), single(k))
            for j in range(0, some, LANES):
                dot, n = load(row(dots, i), j, LANES), load(row(norms, 0), j, LANES)
                values = flat_pair(dot, n, of_query[0]) if k == 0 else pair(dot, n, of_query, tail(n, single(k)))
                if is_inner[space]:
                    values = inner_pair(dot)
                for kind in range(5):
                    if kind < len(out):
                        store(row(out, kind * out.shape[1] * out.shape[2] + at), first + j, some - j, values[kind])


@threaded
def forward(place: Points, table: ndarray, index: ndarray, out: ndarray, part: int, parts: int) -> None:
    """Fill out [1 or 5, B, K, M] with the squared distances, and then with their four derivatives."""
    if part == EVERY:
        return in_parts(this_call(), parts)
    forward_part(place, table, index, out, part, parts)


@inner
def forward_part(place: Points, table: ndarray, index: ndarray, out: ndarray, part: int, parts: int) -> None:
    size, tasks = len(place.x) // len(index), len(index) * place.c.shape[1] * -(-index.shape[1] // PANEL)
    room = (
        np.empty((3, size), np.int64),
        np.empty(size, np.float32),
        panel_rows(table.shape[1]),
        panel_rows(1),
        panel_rows(size),
    )
    _forward(place, table, index, out, share(tasks, part, parts), room)


@inner
def _spread(
    weights: Pointer,
    starts: Pointer,
    step: int,
    sources: tuple,
    targets: tuple,
    width: int,
    room: tuple[Pointer, Pointer],
) -> None:
    """Write each target's gradient: a weighted sum of the sources, plus 2 * by_norm times the target itself."""
    (source, source_starts, depth), (target, target_starts, rows, by_norm, out, out_starts) = sources, targets
    panel, sums = room
    for first in range(0, width, PANEL):
        pack(shifted(source, first), source_starts, depth, width - first, panel)
        multiply(weights, starts, rows, step, panel, depth, width - first, sums)
        for i in range(rows):
            for j in range(first, min(first + PANEL, width), LANES):
                itself = load(target, target_starts[i] + j, width - j) * by_norm[i]
                store(out, out_starts[i] + j, width - j, load(sums, i * PANEL + j - first, LANES) + 2.0 * itself)


@inner
def _backward(place: Points, given: tuple, by: tuple, tasks: range, room: tuple) -> None:
    (ends, _, c, x, _), (table, index, slopes, grad), (by_c, by_x, by_rows) = place, given, by
    users, by_xx, starts, weights, panel, sums = room
    count, pairs, size = index.shape[1], grad.shape[0] * grad.shape[1], len(x) // len(index)
    by_n, scratch = row(weights, size), (row(panel, 0), row(sums, 0))
    for i in range(starts.shape[1]):
        starts[0, i], starts[1, i] = i * count, i
    for task in tasks:
        group, space = task // c.shape[1], task % c.shape[1]
        found, width = _users(place, space, group * size, size, users, by_xx), ends[space + 1] - ends[space]
        if found == 0:
            continue
        for j in range(count):
            starts[2, j] = index[group, j] * table.shape[1] + ends[space]
            starts[3, j], by_n[j] = (group * count + j) * table.shape[1] + ends[space], 0
        for i in range(found):
            at, sum_xx, sum_c = users[1, i], single(0.0), single(0.0)
            for j in range(0, count, LANES):
                g, left = load(row(grad, at), j, count - j), count - j
                store(row(weights, i), j, left, g * load(row(slopes, pairs + at), j, left))
                sum_xx += g * load(row(slopes, 2 * pairs + at), j, left)
                store(by_n, j, left, load(by_n, j, left) + g * load(row(slopes, 3 * pairs + at), j, left))
                sum_c += g * load(row(slopes, 4 * pairs + at), j, left)
            by_xx[i], by_c[users[0, i], space] = total(sum_xx), total(sum_c)
        points, candidates = (row(x, 0), row(users, 2), found), (row(table, 0), row(starts, 2), count)
        to_points = (*points, row(by_xx, 0), row(by_x, 0), row(users, 2))
        _spread(row(weights, 0), row(starts, 0), ONE, candidates, to_points, width, scratch)
        to_candidates = (*candidates, by_n, row(by_rows, 0), row(starts, 3))
        _spread(row(weights, 0), row(starts, 1), count, points, to_candidates, width, scratch)


@inner
def backward_part(place: Points, given: tuple, by: tuple, part: int, parts: int) -> None:
    groups, count = given[1].shape
    size = len(place.x) // groups
    most, weights = max(size, count), np.empty((size + 1, count), np.float32)
    lists = np.empty((3, size), np.int64), np.empty(size, np.float32), np.empty((4, most), np.int64)
    room = (*lists, weights, panel_rows(most), panel_rows(most))
    _backward(place, given, by, share(groups * place.c.shape[1], part, parts), room)


@threaded
def backward(place: Points, given: tuple, by: tuple, part: int, parts: int) -> None:
    """From (table, index, what `forward` gave, its gradient), write by (c, x, the rows [G * M, D]) where computed."""
    if part == EVERY:
        return in_parts(this_call(), parts)
    backward_part(place, given, by, part, parts)


@inner
def _scores(place: Points, table: ndarray, terms: Terms, out: ndarray, tasks: range, room: tuple) -> None:
    (ends, _, c, x, is_inner), (log_weights, query_bias, bias, scale) = place, terms
    users, xx, found, order, panel, norms, dots, sums = room
    for space in range(c.shape[1]):
        found[space] = _users(place, space, np.int64(0), len(x), users[space], xx[space])
    for task in tasks:
        first = task * PANEL
        some = min(PANEL, len(table) - first)
        for i in range(2 * len(x)):
            store(row(sums, 0), i * LANES, LANES, single(-np.inf if len(log_weights) else 0.0))
        for space in range(c.shape[1]):
            count, width = found[space], ends[space + 1] - ends[space]
            if count == 0:
                continue
            columns = shifted(row(table, first), ends[space])
            rows = columns, table.shape[1], row(order, 0), some
            turn(rows, width, PANEL * table.shape[1], row(panel, 0), row(norms, 0))
            multiply(row(x, 0), row(users, 3 * space + 2), count, ONE, row(panel, 0), width, some, row(dots, 0))
            for j in range(0, some, LANES):
                n, known = load(row(norms, 0), j, LANES), np.float32(0)
                of_tail = n, n, n, n, n
                for i in range(count):
                    b, dot, norm = row(users, 3 * space)[i], load(row(dots, i), j, LANES), single(row(xx, space)[i])
                    k, so_far = row(c, b)[space], load(row(sums, b), j, LANES)
                    if k != known:
                        known, of_tail = k, tail(n, single(k))
                    d = flat_pair(dot, n, norm)[0] if k == 0 else pair(dot, n, query(norm, single(k)), of_tail)[0]
                    if is_inner[space]:
                        d = inner_pair(dot)[0]
                    if len(log_weights):
                        s = row(log_weights, 0)[row(users, 3 * space + 1)[i]] - d
                        so_far = where(so_far > s, so_far, s) + log(1.0 + exp(0.0 - absolute(so_far - s)))
                    else:
                        so_far -= d
                    store(row(sums, b), j, LANES, so_far)
        for b in range(len(x)):
            for j in range(0, some, LANES):
                score = load(row(sums, b), j, LANES) + load(row(bias, 0), first + j, some - j) + query_bias[b]
                store(row(out, b), first + j, some - j, score * scale)


@threaded
def scores(place: Points, table: ndarray, terms: Terms, out: ndarray, part: int, parts: int) -> None:
    if part == EVERY:
        return in_parts(this_call(), parts)
    size, spaces = place.c.shape
    lists = np.empty((spaces, 3, size), np.int64), np.empty((spaces, size), np.float32), np.empty(spaces, np.int64)
    room = (*lists, np.arange(PANEL), panel_rows(table.shape[1]), panel_rows(1), panel_rows(size), panel_rows(size))
    _scores(place, table, terms, out, share(-(-len(table) // PANEL), part, parts), room)
