"""The fused CPU pass over a mode with a dense cost: reconstruction, transport and factor statistics, block by block.

Transport is homogeneous: scaling a column's data or reconstruction by s scales `Delta` by s^(phi/(1+phi)). So each
column is solved with both scaled to about 1, whatever the data's units, and its scale is put back in float64.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

from swift.lanes import BYTES, load, multiply, multiply_add, power, quotient, splat, store, total, where_positive

compiled: Callable[[Any], Any] = njit(
    cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "arcp", "nsz"}
)


@compiled
def _matrix_product(
    a: np.ndarray, row_stride: int, inner_stride: int, rows: int, inner: int, b: np.ndarray, out: np.ndarray
) -> None:
    """`out[m] = sum over k of a[m * row_stride + k * inner_stride] * b[k]`, with `a` flat and `b` whole vectors wide.

    BLAS spends much of a product this thin on repacking it. Six rows at a time fill the registers of AVX2 and NEON.
    """
    width, zero = b.shape[1], splat(b, 0)
    for i in range(0, width, BYTES // b.itemsize):
        for m0 in range(0, rows, 6):
            last = rows - 1  # Past the end, the last row is simply computed again.
            m1, m2, m3, m4, m5 = (
                min(m0 + 1, last),
                min(m0 + 2, last),
                min(m0 + 3, last),
                min(m0 + 4, last),
                min(m0 + 5, last),
            )
            s0 = s1 = s2 = s3 = s4 = s5 = zero
            for k in range(inner):
                row, at = load(b, k * width + i), k * inner_stride
                s0 = multiply_add(splat(b, a[np.uint64(m0 * row_stride + at)]), row, s0)
                s1 = multiply_add(splat(b, a[np.uint64(m1 * row_stride + at)]), row, s1)
                s2 = multiply_add(splat(b, a[np.uint64(m2 * row_stride + at)]), row, s2)
                s3 = multiply_add(splat(b, a[np.uint64(m3 * row_stride + at)]), row, s3)
                s4 = multiply_add(splat(b, a[np.uint64(m4 * row_stride + at)]), row, s4)
                s5 = multiply_add(splat(b, a[np.uint64(m5 * row_stride + at)]), row, s5)
            store(out, m0 * width + i, s0)
            store(out, m1 * width + i, s1)
            store(out, m2 * width + i, s2)
            store(out, m3 * width + i, s3)
            store(out, m4 * width + i, s4)
            store(out, m5 * width + i, s5)


@compiled
def _products(
    anchors: np.ndarray, stack: np.ndarray, sums: np.ndarray, least: float, w: np.ndarray, peaks: np.ndarray
) -> None:
    """Each column's product of the other factors' rows, as `peaks[c] * w[c]` with `w[c]` at most 1."""
    rank = stack.shape[1]
    product = np.empty(rank)
    for c in range(len(anchors)):
        for r in range(rank):
            product[r] = sums[r]
        for other in range(anchors.shape[1]):
            row = anchors[c, other]
            for r in range(rank):
                product[r] *= stack[row, r]
        peak = 0.0
        for r in range(rank):
            peak += product[r]
        peaks[c] = peak
        inverse = 1 / peak if peak > 1e-300 else 0.0
        for r in range(rank):
            share = product[r] * inverse
            w[c, r] = share if share > least else 0.0


@compiled
def _row_scalings(
    starts: np.ndarray,
    rows: np.ndarray,
    v: np.ndarray,
    kernel: np.ndarray,
    phi: float,
    cells: np.ndarray,
    u: np.ndarray,
    g: np.ndarray,
    last: bool,
) -> None:
    """`u = (xh / (K v))^phi` and `g = K'u` at the nonzeros. The last sweep turns `cells` from `xh` into `u / xh`."""
    width, lanes = kernel.shape[1], BYTES // kernel.itemsize
    zero, exponent = splat(kernel, 0), splat(kernel, phi)
    for c in range(len(starts) - 1):
        begin, end = np.uint64(starts[c]), np.uint64(starts[c + 1])
        _spread(begin, end, rows, v, kernel, u)
        for i in range(0, width, lanes):
            xh = load(cells, c * width + i)
            scaling = where_positive(xh, power(quotient(xh, load(u, i)), exponent))
            store(u, i, scaling)
            if last:
                store(cells, c * width + i, where_positive(xh, quotient(scaling, xh)))
        # Four rows at a time share the loads of `u`, and keep four independent sums in flight.
        j, final = starts[c], starts[c + 1] - 1
        while j + 1 < final:
            a, b, d, e = rows[j] * width, rows[j + 1] * width, rows[j + 2] * width, rows[min(j + 3, final)] * width
            first = second = third = fourth = zero
            for i in range(0, width, lanes):
                scaling = load(u, i)
                first = multiply_add(load(kernel, a + i), scaling, first)
                second = multiply_add(load(kernel, b + i), scaling, second)
                third = multiply_add(load(kernel, d + i), scaling, third)
                fourth = multiply_add(load(kernel, e + i), scaling, fourth)
            at = j - starts[0]
            g[at], g[at + 1], g[at + 2], g[at + 3] = total(first), total(second), total(third), total(fourth)
            j += 4
        while j <= final:
            a, first = rows[j] * width, zero
            for i in range(0, width, lanes):
                first = multiply_add(load(kernel, a + i), load(u, i), first)
            g[j - starts[0]] = total(first)
            j += 1


@njit(inline="always")
def _spread(
    begin: np.uint64, end: np.uint64, rows: np.ndarray, v: np.ndarray, kernel: np.ndarray, out: np.ndarray
) -> None:
    """`out = K v` for one column, whose `v` is as sparse as its data."""
    width, lanes = kernel.shape[1], BYTES // kernel.itemsize
    zero = splat(kernel, 0)
    i = 0
    while i + 4 * lanes <= width:
        first = second = third = fourth = zero
        for j in range(begin, end):
            at, weight = rows[j] * width + i, splat(kernel, v[j])
            first = multiply_add(load(kernel, at), weight, first)
            second = multiply_add(load(kernel, at + lanes), weight, second)
            third = multiply_add(load(kernel, at + 2 * lanes), weight, third)
            fourth = multiply_add(load(kernel, at + 3 * lanes), weight, fourth)
        store(out, i, first)
        store(out, i + lanes, second)
        store(out, i + 2 * lanes, third)
        store(out, i + 3 * lanes, fourth)
        i += 4 * lanes
    while i < width:
        first = zero
        for j in range(begin, end):
            first = multiply_add(load(kernel, rows[j] * width + i), splat(kernel, v[j]), first)
        store(out, i, first)
        i += lanes


@compiled
def _column_scalings(
    starts: np.ndarray,
    x: np.ndarray,
    v: np.ndarray,
    phi: float,
    g: np.ndarray,
    fresh: np.ndarray,
    gains: np.ndarray,
    last: bool,
) -> None:
    """`v = (x / g)^phi`, scaled to a maximum of 1. `gains` undoes that scaling and corrects the mass."""
    base, exponent = starts[0], splat(v, phi)
    for j in range(0, starts[-1] - base, BYTES // v.itemsize):
        store(fresh, j, power(quotient(load(x, base + j), load(g, j)), exponent))
    for c in range(len(starts) - 1):
        begin, end = starts[c], starts[c + 1]
        gains[c] = 0.0
        if not g[begin - base] > 0:  # The model gives this column nothing, so nothing moves.
            continue
        peak = fresh[begin - base]
        for j in range(begin + 1, end):
            peak = max(peak, fresh[j - base])
        if last:
            old = new = 0.0
            for j in range(begin, end):
                old += np.float64(v[j]) * g[j - base]
                new += np.float64(fresh[j - base]) * g[j - base]
            gains[c] = peak * (old / new) ** (phi / (1 + phi))
        for j in range(begin, end):
            v[j] = fresh[j - base] / peak


@compiled
def _ratios(
    starts: np.ndarray,
    rows: np.ndarray,
    v: np.ndarray,
    kernel: np.ndarray,
    gains: np.ndarray,
    cells: np.ndarray,
    spread: np.ndarray,
) -> None:
    """Turn `cells` from `u / xh` into `Delta / xh`, where `Delta = gain * u * (K v)`."""
    width = kernel.shape[1]
    for c in range(len(starts) - 1):
        _spread(np.uint64(starts[c]), np.uint64(starts[c + 1]), rows, v, kernel, spread)
        gain = splat(kernel, gains[c])
        for i in range(0, width, BYTES // kernel.itemsize):
            store(cells, c * width + i, multiply(multiply(load(cells, c * width + i), load(spread, i)), gain))


@compiled
def _scatter(anchors: np.ndarray, h: np.ndarray, scales: np.ndarray, w: np.ndarray, out: np.ndarray) -> float:
    """Credit each column's mass to its rows in the other modes. Then weight `w` by `scales / top`; return `top`."""
    top = max(scales.max(), 1e-300)
    for c in range(len(anchors)):
        scale = scales[c]
        for other in range(anchors.shape[1]):
            row = anchors[c, other]
            for r in range(w.shape[1]):
                out[row, r] += scale * (h[c, r] * w[c, r])
        weight = scale / top
        for r in range(w.shape[1]):
            w[c, r] *= weight
    return top


@compiled
def dense_pass(
    anchors: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    x: np.ndarray,
    x_peaks: np.ndarray,
    v: np.ndarray,
    kernel: np.ndarray,
    stack: np.ndarray,
    own: np.ndarray,
    own_t: np.ndarray,
    sums: np.ndarray,
    least: float,
    phi: float,
    sweeps: int,
    block: np.ndarray,
    offset: int,
    out: np.ndarray,
) -> None:
    """Add to `out` every factor's share of `Delta` over the given columns, and advance the warm scalings `v`.

    `kernel[j]` is column j of `K`, padded to whole vectors. `own * sums` is this mode's factor and `own_t` the
    transpose of `own`, both padded likewise.
    `x` is the data over its column's `x_peaks`, with one spare vector at its end. `block` is scratch: its last row
    for one column, the others for a block of them.
    """
    step, size, rank = len(block) - 1, len(kernel), stack.shape[1]
    most = 0
    for first in range(0, len(anchors), step):
        most = max(most, starts[min(first + step, len(anchors))] - starts[first])
    g, fresh = np.ones(most + BYTES, x.dtype), np.empty(most + BYTES, x.dtype)
    w, h = np.empty((step, rank), x.dtype), np.empty((step, own.shape[1]), x.dtype)
    scales, gains, width = np.empty(step), np.empty(step), kernel.shape[1]
    gradient, gradients = np.empty_like(own_t), np.zeros(own_t.shape)
    for first in range(0, len(anchors), step):
        count = min(step, len(anchors) - first)
        names, bounds, cells = anchors[first : first + count], starts[first : first + count + 1], block[:count]
        _products(names, stack, sums, least, w, scales)
        _matrix_product(w.ravel(), rank, 1, count, rank, own_t, cells)
        for sweep in range(sweeps):
            _row_scalings(bounds, rows, v, kernel, phi, cells, block[step], g, sweep == sweeps - 1)
            _column_scalings(bounds, x, v, phi, g, fresh, gains, sweep == sweeps - 1)
        _ratios(bounds, rows, v, kernel, gains, cells, block[step])
        for c in range(count):
            scales[c] = (scales[c] * x_peaks[first + c]) ** (phi / (1 + phi))
        _matrix_product(cells.ravel(), width, 1, count, size, own, h)
        top = _scatter(names, h, scales[:count], w, out)
        _matrix_product(w.ravel(), 1, rank, rank, count, cells, gradient)
        for r in range(rank):
            for i in range(width):
                gradients[r, i] += top * gradient[r, i]
    for i in range(size):
        for r in range(rank):
            out[offset + i, r] += gradients[r, i] * own[i, r]
