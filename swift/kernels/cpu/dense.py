"""The fused CPU pass over a mode with a dense cost: reconstruction, transport and factor statistics, block by block.

Transport is homogeneous: scaling a column's data or reconstruction by s scales `Delta` by s^(phi/(1+phi)). So each
column is solved with both scaled to about 1, whatever the data's units, and its scale is put back in float64.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from swift.kernels.cpu.lanes import (
    BYTES,
    aligned_zeros,
    compiled,
    helper,
    load,
    multiply,
    multiply_add,
    padded,
    power,
    quotient,
    splat,
    store,
    total,
    where_positive,
)
from swift.kernels.cpu.thin_product import thin_product


@helper
def _products(
    anchors: np.ndarray,
    first: int,
    count: int,
    stack: np.ndarray,
    sums: np.ndarray,
    least: float,
    product: np.ndarray,
    w: np.ndarray,
    scales: np.ndarray,
) -> None:
    """Each column's product of the other factors' rows, as `scales[c] * w[c]` with `w[c]` summing to 1."""
    rank = stack.shape[1]
    for c in range(count):
        for r in range(rank):
            product[r] = sums[r]
        for other in range(anchors.shape[1]):
            row = anchors[first + c, other]
            for r in range(rank):
                product[r] *= stack[row, r]
        scale = 0.0
        for r in range(rank):
            scale += product[r]
        scales[c] = scale
        inverse = 1 / scale if scale > 1e-300 else 0.0
        for r in range(rank):
            share = product[r] * inverse
            w[c, r] = share if share > least else 0.0


@helper
def _spread(begin: int, end: int, rows: np.ndarray, v: np.ndarray, kernel: np.ndarray, out: np.ndarray) -> None:
    """`out = K v` for one column, whose `v` is as sparse as its data."""
    width, lanes = kernel.shape[1], BYTES // kernel.itemsize
    zero = splat(kernel, 0)
    for start in range(0, width, 4 * lanes):
        # Past the end, the last vector is simply computed again.
        a, b, d, e = start, start + lanes, start + 2 * lanes, start + 3 * lanes
        if e >= width:
            e = width - lanes
            b, d = b if b < e else e, d if d < e else e
        first = second = third = fourth = zero
        for j in range(np.uint64(begin), np.uint64(end)):
            at, weight = rows[j] * width, splat(kernel, v[j])
            first = multiply_add(load(kernel, at + a), weight, first)
            second = multiply_add(load(kernel, at + b), weight, second)
            third = multiply_add(load(kernel, at + d), weight, third)
            fourth = multiply_add(load(kernel, at + e), weight, fourth)
        store(out, a, first)
        store(out, b, second)
        store(out, d, third)
        store(out, e, fourth)


@helper
def _row_scalings(
    starts: np.ndarray,
    first: int,
    count: int,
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
    for c in range(count):
        j, end = starts[first + c], starts[first + c + 1]
        _spread(j, end, rows, v, kernel, u)
        for i in range(0, width, lanes):
            xh = load(cells, c * width + i)
            scaling = where_positive(xh, power(quotient(xh, load(u, i)), exponent))
            store(u, i, scaling)
            if last:
                store(cells, c * width + i, where_positive(xh, quotient(scaling, xh)))
        # Four rows at a time share the loads of `u`, and keep four independent sums in flight.
        while j + 2 < end:
            a, b, d, e = rows[j] * width, rows[j + 1] * width, rows[j + 2] * width, rows[j + 2 + (j + 3 < end)] * width
            one = two = three = four = zero
            for i in range(0, width, lanes):
                scaling = load(u, i)
                one = multiply_add(load(kernel, a + i), scaling, one)
                two = multiply_add(load(kernel, b + i), scaling, two)
                three = multiply_add(load(kernel, d + i), scaling, three)
                four = multiply_add(load(kernel, e + i), scaling, four)
            at = j - starts[first]
            g[at], g[at + 1], g[at + 2], g[at + 3] = total(one), total(two), total(three), total(four)
            j += 4
        while j < end:
            a, one = rows[j] * width, zero
            for i in range(0, width, lanes):
                one = multiply_add(load(kernel, a + i), load(u, i), one)
            g[j - starts[first]] = total(one)
            j += 1


@helper
def _column_scalings(
    starts: np.ndarray,
    first: int,
    count: int,
    x: np.ndarray,
    v: np.ndarray,
    phi: float,
    g: np.ndarray,
    fresh: np.ndarray,
    masses: np.ndarray,
) -> None:
    """`v = (x / g)^phi`, scaled to a maximum of 1. `masses[c]` is `v . g` before, and after, and that scaling."""
    base, exponent = starts[first], splat(v, phi)
    for j in range(0, starts[first + count] - base, BYTES // v.itemsize):
        store(fresh, j, power(quotient(load(x, base + j), load(g, j)), exponent))
    for c in range(count):
        begin, end = starts[first + c], starts[first + c + 1]
        old = new = peak = 0.0
        if g[begin - base] > 0:  # Or else the model gives this column nothing, so nothing moves.
            for j in range(begin, end):
                scaling = np.float64(fresh[j - base])
                old += np.float64(v[j]) * g[j - base]
                new += scaling * g[j - base]
                peak = scaling if scaling > peak else peak
            for j in range(begin, end):
                v[j] = fresh[j - base] / peak
        masses[c, 0], masses[c, 1], masses[c, 2] = old, new, peak


@helper
def _ratios(
    starts: np.ndarray,
    first: int,
    count: int,
    rows: np.ndarray,
    x_peaks: np.ndarray,
    v: np.ndarray,
    kernel: np.ndarray,
    phi: float,
    masses: np.ndarray,
    cells: np.ndarray,
    spread: np.ndarray,
    scales: np.ndarray,
) -> float:
    """Turn `cells` from `u / xh` into `Delta / xh` for a `Delta` that sums to 1, and `scales` into its true sums.

    Returns the largest of those.
    """
    width, top = kernel.shape[1], 1e-300
    for c in range(count):
        old, new, peak = masses[c, 0], masses[c, 1], masses[c, 2]
        _spread(starts[first + c], starts[first + c + 1], rows, v, kernel, spread)
        gain = splat(kernel, peak / new if new > 0 else 0.0)
        for i in range(0, width, BYTES // kernel.itemsize):
            store(cells, c * width + i, multiply(multiply(load(cells, c * width + i), load(spread, i)), gain))
        scales[c] = new * (old / new * scales[c] * x_peaks[first + c]) ** (phi / (1 + phi)) if new > 0 else 0.0
        top = scales[c] if scales[c] > top else top
    return top


@helper
def _scatter(
    anchors: np.ndarray,
    first: int,
    count: int,
    h: np.ndarray,
    scales: np.ndarray,
    top: float,
    w: np.ndarray,
    out: np.ndarray,
) -> None:
    """Credit each column's mass to its rows in the other modes. Then weight `w` by `scales / top`."""
    for c in range(count):
        scale = scales[c]
        for other in range(anchors.shape[1]):
            row = anchors[first + c, other]
            for r in range(w.shape[1]):
                out[row, r] += scale * (h[c, r] * w[c, r])
        weight = scale / top
        for r in range(w.shape[1]):
            w[c, r] *= weight


class Scratch(NamedTuple):
    """One thread's room for a block of columns. It is made in Python, since allocations are slow to compile."""

    cells: np.ndarray
    column: np.ndarray
    g: np.ndarray
    fresh: np.ndarray
    w: np.ndarray
    h: np.ndarray
    gradient: np.ndarray
    product: np.ndarray
    scales: np.ndarray
    masses: np.ndarray

    @classmethod
    def of(cls, starts: np.ndarray, step: int, size: int, rank: int, dtype: str) -> Scratch:
        """For blocks of `step` among the columns that `starts` bounds."""
        width, most = padded(size, dtype), np.diff(starts[::step], append=starts[-1]).max() + BYTES
        shapes = (step, width), (1, width), (step, rank), (step, padded(rank, dtype)), (rank, width)
        cells, column, w, h, gradient = (aligned_zeros(*shape, dtype) for shape in shapes)
        g, fresh = np.ones((2, most), dtype)
        return cls(cells, column, g, fresh, w, h, gradient, np.empty(rank), np.empty(step), np.empty((step, 3)))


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
    scratch: Scratch,
    gradients: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to `out` the other factors' shares of `Delta` over the given columns, and advance the warm scalings `v`.

    This mode's factor is `own * sums`, and its share is `own * gradients.T`. `kernel[j]` is column j of `K`, and
    `own_t` the transpose of `own`; all three are padded to whole vectors. `x` is the data over its column's
    `x_peaks`, with one spare vector at its end.
    """
    cells, column, g, fresh, w, h, gradient, product, scales, masses = scratch
    step, size, rank = len(cells), len(kernel), stack.shape[1]
    no, yes = step < 0, step > 0  # numba would compile the product anew for each pair of constants.
    for first in range(0, len(anchors), step):
        count = step if first + step < len(anchors) else len(anchors) - first
        _products(anchors, first, count, stack, sums, least, product, w, scales)
        thin_product(w, no, count, rank, own_t, cells, no)
        for sweep in range(sweeps):
            _row_scalings(starts, first, count, rows, v, kernel, phi, cells, column, g, sweep == sweeps - 1)
            _column_scalings(starts, first, count, x, v, phi, g, fresh, masses)
        top = _ratios(starts, first, count, rows, x_peaks, v, kernel, phi, masses, cells, column, scales)
        thin_product(cells, no, count, size, own, h, no)
        _scatter(anchors, first, count, h, scales, top, w, out)
        thin_product(w, yes, rank, count, cells, gradient, no)
        for r in range(rank):
            for i in range(size):
                gradients[r, i] += top * gradient[r, i]
