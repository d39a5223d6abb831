"""The fused CPU pass over a mode with a dense cost: reconstruction, transport and factor statistics, block by block.

Transport is homogeneous: scaling a column's data or reconstruction by s scales `Delta` by s^(phi/(1+phi)). So each
column is solved with both scaled to about 1, whatever the data's units, and its scale is put back in float64.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from swift.kernels.cpu.compiling import compiled, helper
from swift.kernels.cpu.lanes import (
    BYTES,
    aligned_zeros,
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
from swift.kernels.interface import Sinkhorn, Span


class OwnFactor(NamedTuple):
    """The mode's own factor, as `shares * sums`. `shares` and its transpose are padded to whole vectors."""

    shares: np.ndarray
    transposed: np.ndarray
    sums: np.ndarray
    least: float
    """A smaller share is 0."""
    gradients: np.ndarray


class DenseScratch(NamedTuple):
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
    def of(cls, starts: np.ndarray, step: int, size: int, rank: int, dtype: str) -> DenseScratch:
        """For blocks of `step` among the columns that `starts` bounds."""
        width, most = padded(size, dtype), np.diff(starts[::step], append=starts[-1]).max() + BYTES
        shapes = (step, width), (1, width), (step, rank), (step, padded(rank, dtype)), (rank, width)
        cells, column, w, h, gradient = (aligned_zeros(*shape, dtype) for shape in shapes)
        g, fresh = np.ones((2, most), dtype)
        return cls(cells, column, g, fresh, w, h, gradient, np.empty(rank), np.empty(step), np.empty((step, 3)))


@helper
def _products(
    anchors: np.ndarray, first: int, count: int, stack: np.ndarray, own: OwnFactor, scratch: DenseScratch
) -> None:
    """Each column's product of the other factors' rows, as `scales[c] * w[c]` with `w[c]` summing to 1."""
    rank, product = stack.shape[1], scratch.product
    for c in range(count):
        for r in range(rank):
            product[r] = own.sums[r]
        for other in range(anchors.shape[1]):
            row = anchors[first + c, other]
            for r in range(rank):
                product[r] *= stack[row, r]
        scale = 0.0
        for r in range(rank):
            scale += product[r]
        scratch.scales[c] = scale
        inverse = 1 / scale if scale > 1e-300 else 0.0
        for r in range(rank):
            share = product[r] * inverse
            scratch.w[c, r] = share if share > own.least else 0.0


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
def _row_scalings(span: Span, first: int, count: int, sinkhorn: Sinkhorn, scratch: DenseScratch, last: bool) -> None:
    """`u = (xh / (K v))^phi` and `g = K'u` at the nonzeros. The last sweep turns `cells` from `xh` into `u / xh`."""
    starts, rows, kernel = span.starts, span.rows, sinkhorn.kernel
    cells, u, g = scratch.cells, scratch.column, scratch.g
    width, lanes = kernel.shape[1], BYTES // kernel.itemsize
    zero, exponent = splat(kernel, 0), splat(kernel, sinkhorn.phi)
    for c in range(count):
        j, end = starts[first + c], starts[first + c + 1]
        _spread(j, end, rows, sinkhorn.v, kernel, u)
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
def _column_scalings(span: Span, first: int, count: int, sinkhorn: Sinkhorn, scratch: DenseScratch) -> None:
    """`v = (x / g)^phi`, scaled to a maximum of 1. `masses[c]` is `v . g` before, and after, and that scaling."""
    starts, v, g, fresh, masses = span.starts, sinkhorn.v, scratch.g, scratch.fresh, scratch.masses
    base, exponent = starts[first], splat(v, sinkhorn.phi)
    for j in range(0, starts[first + count] - base, BYTES // v.itemsize):
        store(fresh, j, power(quotient(load(span.values, base + j), load(g, j)), exponent))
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
def _ratios(span: Span, first: int, count: int, sinkhorn: Sinkhorn, peaks: np.ndarray, scratch: DenseScratch) -> float:
    """Turn `cells` from `u / xh` into `Delta / xh` for a `Delta` that sums to 1, and `scales` into its true sums.

    Returns the largest of those.
    """
    cells, spread, scales, masses = scratch.cells, scratch.column, scratch.scales, scratch.masses
    kernel, phi = sinkhorn.kernel, sinkhorn.phi
    width, top = kernel.shape[1], 1e-300
    for c in range(count):
        old, new, peak = masses[c, 0], masses[c, 1], masses[c, 2]
        _spread(span.starts[first + c], span.starts[first + c + 1], span.rows, sinkhorn.v, kernel, spread)
        gain = splat(kernel, peak / new if new > 0 else 0.0)
        for i in range(0, width, BYTES // kernel.itemsize):
            store(cells, c * width + i, multiply(multiply(load(cells, c * width + i), load(spread, i)), gain))
        scales[c] = (
            new * (old / new * scales[c] * peaks[span.first + first + c]) ** (phi / (1 + phi)) if new > 0 else 0.0
        )
        top = scales[c] if scales[c] > top else top
    return top


@helper
def _scatter(anchors: np.ndarray, first: int, count: int, top: float, scratch: DenseScratch, out: np.ndarray) -> None:
    """Credit each column's mass to its rows in the other modes. Then weight `w` by `scales / top`."""
    h, w = scratch.h, scratch.w
    for c in range(count):
        scale = scratch.scales[c]
        for other in range(anchors.shape[1]):
            row = anchors[first + c, other]
            for r in range(w.shape[1]):
                out[row, r] += scale * (h[c, r] * w[c, r])
        weight = scale / top
        for r in range(w.shape[1]):
            w[c, r] *= weight


@compiled
def dense_pass(
    span: Span,
    sinkhorn: Sinkhorn,
    peaks: np.ndarray,
    stack: np.ndarray,
    own: OwnFactor,
    scratch: DenseScratch,
    out: np.ndarray,
) -> None:
    """Add to `out` the other factors' shares of `Delta` over the span, and advance the warm scalings `v`.

    This mode's share is `own.shares` times what is added to `own.gradients.T`. The kernel's rows are padded to
    whole vectors. The span's values are the data over their column's `peaks`, with one spare vector at their end.
    """
    anchors, cells, w, gradient = span.anchors, scratch.cells, scratch.w, scratch.gradient
    step, size, rank = len(cells), len(sinkhorn.kernel), stack.shape[1]
    no, yes = step < 0, step > 0  # numba would compile the product anew for each pair of constants.
    for first in range(0, len(anchors), step):
        count = step if first + step < len(anchors) else len(anchors) - first
        _products(anchors, first, count, stack, own, scratch)
        thin_product(w, no, count, rank, own.transposed, cells, no)
        for sweep in range(sinkhorn.sweeps):
            _row_scalings(span, first, count, sinkhorn, scratch, sweep == sinkhorn.sweeps - 1)
            _column_scalings(span, first, count, sinkhorn, scratch)
        top = _ratios(span, first, count, sinkhorn, peaks, scratch)
        thin_product(cells, no, count, size, own.shares, scratch.h, no)
        _scatter(anchors, first, count, top, scratch, out)
        thin_product(w, yes, rank, count, cells, gradient, no)
        for r in range(rank):
            for i in range(size):
                own.gradients[r, i] += top * gradient[r, i]
