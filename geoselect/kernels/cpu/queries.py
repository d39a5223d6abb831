"""CPU kernels for the RotX query and its gradients. `query_weights` has the formula.

The (query, space) pairs are taken LANES at a time, so that their weights are worked out side by side.
"""

import numpy as np
from numpy import ndarray

from geoselect.kernels.cpu.compiled import inlined, inner
from geoselect.kernels.cpu.query_weights import weights
from geoselect.kernels.cpu.records import Asked, ByQueries, Maps
from geoselect.kernels.cpu.threads import EVERY, in_parts, this_call, threaded
from geoselect.kernels.cpu.vectors import LANES, Pointer, Vector, load, row, shifted, single, store, total


@inlined
def _steps(width: int) -> int:
    return -(-(width // 2) // LANES) + width % 2


@inlined
def _step(start: int, width: int, step: int) -> tuple[int, int, int, int]:
    """Where some planes' first and second coordinates lie, and how many there are of each. An odd one comes alone."""
    i, half = step * LANES, width // 2
    return (start + i, half - i, start + half + i, half - i) if i < half else (start + width - 1, 1, start, 0)


@inlined
def _get(x: Pointer, at: tuple) -> tuple[Vector, Vector]:
    return load(x, at[0], at[1]), load(x, at[2], at[3])


@inlined
def _put(x: Pointer, at: tuple, value: tuple) -> None:
    store(x, at[0], at[1], value[0])
    store(x, at[2], at[3], value[1])


@inlined
def _turned(x: tuple, cos: Vector, sin: Vector) -> tuple[Vector, Vector]:
    return cos * x[0] - sin * x[1], sin * x[0] + cos * x[1]


@inlined
def _dot(so_far: Vector, x: tuple, y: tuple) -> Vector:
    return so_far + x[0] * y[0] + x[1] * y[1]


@inlined
def _mix(hab: tuple, lanes: Pointer, p: int, q: int, r: int) -> tuple[Vector, Vector]:
    """A sum of h, a and b, weighted by three of a pair's numbers."""
    (h, a, b), u, v, w = hab, lanes[p * LANES], lanes[q * LANES], lanes[r * LANES]
    return u * h[0] + v * a[0] + w * b[0], u * h[1] + v * a[1] + w * b[1]


@inlined
def _plus(x: tuple, weight: float, y: tuple) -> tuple[Vector, Vector]:
    return x[0] + weight * y[0], x[1] + weight * y[1]


@inlined
def _read(rows: tuple, at: tuple, plane: int) -> tuple[tuple, Vector, Vector]:
    """(h, a, b), and the cosines and sines of their planes."""
    heads, alpha, beta, cosines, sines = rows
    cos, sin = load(cosines, plane, at[3]) + (0.0 if at[3] else 1.0), load(sines, plane, at[3])
    return (_get(heads, at), _get(alpha, at), _turned(_get(beta, at), cos, 0.0 - sin)), cos, sin


@inner
def _some(maps: Maps, asked: Asked, x: ndarray, by: ByQueries, pairs: ndarray, count: int, lanes: ndarray) -> None:
    """Write the points x of `count` pairs or, if `by` has rows, the gradients that follow from x as their own."""
    (ends, planes, alpha, beta, cos, sin), (_, c, heads, relation, target) = maps, asked
    by_c, by_heads, by_alpha, by_beta, by_angles = by
    backward = len(by_c) > 0
    for stage in range(2):
        for i in range(count):
            b, space, mine = row(pairs, 0)[i], row(pairs, 1)[i], shifted(row(lanes, 0), i)
            r, start, first = row(relation, 0)[b], row(ends, 0)[space], row(planes, 0)[space]
            width, to = row(ends, 0)[space + 1] - start, row(target, 0)[b]
            rows = row(heads, b), row(alpha, r), row(beta, r), row(cos, r), row(sin, r)
            hh = aa = bb = ha = hb = ab = gh = ga = gb = single(0.0)
            for step in range(_steps(width)):
                at, plane = _step(start, width, step), first + step * LANES
                hab, cosine, sine = _read(rows, at, plane)
                h, a, t = hab
                g = _turned(_get(row(x, b), at), cosine, 0.0 - sine) if backward else h
                if stage == 0:
                    hh, aa, bb = _dot(hh, h, h), _dot(aa, a, a), _dot(bb, t, t)
                    ha, hb, ab = _dot(ha, h, a), _dot(hb, h, t), _dot(ab, a, t)
                    gh, ga, gb = _dot(gh, g, h), _dot(ga, g, a), _dot(gb, g, t)
                elif backward:
                    y, by_t = _mix(hab, mine, 6, 7, 8), _plus(_mix(hab, mine, 4, 5, 2), mine[8 * LANES], g)
                    _put(row(by_heads, b), at, _plus(_mix(hab, mine, 0, 3, 4), mine[6 * LANES], g))
                    by_a, one = _plus(_mix(hab, mine, 3, 1, 5), mine[7 * LANES], g), np.float32(1)
                    _put(row(by_alpha, to), at, _plus(_get(row(by_alpha, to), at), one, by_a))
                    _put(row(by_beta, to), at, _plus(_get(row(by_beta, to), at), one, _turned(by_t, cosine, sine)))
                    torque = g[1] * y[0] - g[0] * y[1] - by_t[1] * t[0] + by_t[0] * t[1]
                    store(row(by_angles, to), plane, at[3], load(row(by_angles, to), plane, at[3]) + torque)
                else:
                    _put(row(x, b), at, _turned(_mix(hab, mine, 6, 7, 8), cosine, sine))
            if stage == 0:
                mine[0], mine[LANES], mine[2 * LANES] = total(hh), total(aa), total(bb)
                mine[3 * LANES], mine[4 * LANES], mine[5 * LANES] = total(ha), total(hb), total(ab)
                mine[9 * LANES] = row(c, b)[space]
                if backward:
                    mine[6 * LANES], mine[7 * LANES], mine[8 * LANES] = total(gh), total(ga), total(gb)
            elif backward:
                row(by_c, b)[space] += mine[9 * LANES]
        if stage == 0:
            weights(row(lanes, 0), backward)


@inner
def run_part(maps: Maps, asked: Asked, x: ndarray, by: ByQueries, part: int, parts: int) -> None:
    spaces, target = asked.spaces, asked.target
    pairs, lanes, count = np.empty((2, LANES), np.int64), np.zeros((10, LANES), np.float32), 0
    for b in range(len(spaces)):
        for slot in range(spaces.shape[1]):
            # One thread sums all the gradients of a relation's maps in a space.
            owner = (target[b] + spaces[b, slot]) % parts if len(by.c) else ((b + 1) * parts - 1) // len(spaces)
            if owner == part:
                pairs[0, count], pairs[1, count] = b, spaces[b, slot]
                count += 1
            if count == LANES or (b == len(spaces) - 1 and slot == spaces.shape[1] - 1):
                _some(maps, asked, x, by, pairs, count, lanes)
                count = 0


@threaded
def run(maps: Maps, asked: Asked, x: ndarray, by: ByQueries, part: int, parts: int) -> None:
    """Write the points x [B, D]. If `by` has rows, x is their gradient: `by.heads` is written, the rest added to."""
    if part == EVERY:
        return in_parts(this_call(), parts)
    run_part(maps, asked, x, by, part, parts)
