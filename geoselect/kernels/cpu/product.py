"""The matrix product inside the CPU kernels: some rows of one matrix times a narrow panel of another.

BLAS rounds an entry differently by its place in the matrix, so a query's scores, and with them its rank among near
ties, would depend on its batch. Here every entry is summed in one order. The kernels' matrices are also small enough
that BLAS would spend much of its time repacking them.
"""

import numpy as np
from numpy import ndarray

from geoselect.kernels.cpu.compiled import inlined, inner
from geoselect.kernels.cpu.vectors import LANES, Pointer, load, prefetch, shifted, single, store, transpose

PANEL = 2 * LANES
"""Four rows of a panel's sums fill eight vector registers."""


@inner
def panel_rows(count: int) -> ndarray:
    """Room for `count` rows of a panel and some spare ones, starting on a cache line."""
    memory = np.empty((count + LANES + 1) * PANEL, np.float32)
    start = np.int64(16 - (memory.ctypes.data >> 2 & 15))
    return memory[start : start + (count + LANES) * PANEL].reshape(count + LANES, PANEL)


@inner
def turn(rows: tuple, width: int, ahead: int, panel: Pointer, norms: Pointer) -> None:
    """Make the first `width` numbers of some indexed rows the panel's columns, and take their squared norms.

    `rows` is a table, its stride, an index and a count. What lies so far `ahead` of each number is fetched meanwhile.
    """
    table, stride, index, count = rows
    for first in range(0, count, LANES):
        norm = single(0.0)
        for j in range(0, width, LANES):
            square = shifted(panel, j * PANEL + first)
            for i in range(LANES):
                source = shifted(table, index[min(first + i, count - 1)] * stride)
                store(square, i * PANEL, LANES, load(source, j, width - j))
                prefetch(source, j + ahead)
            transpose(square, PANEL)
            for i in range(LANES):
                norm += load(square, i * PANEL, LANES) * load(square, i * PANEL, LANES)
        store(norms, first, LANES, norm)


@inner
def multiply(
    a: Pointer, starts: Pointer, rows: int, step: int, panel: Pointer, depth: int, width: int, out: Pointer
) -> None:
    """out[i, :width] = the sum over k < depth of a[starts[i] + k * step] * panel[k, :width], for i < rows."""
    for i in range(0, rows, 4):
        a0, a1 = shifted(a, starts[i]), shifted(a, starts[min(i + 1, rows - 1)])
        a2, a3 = shifted(a, starts[min(i + 2, rows - 1)]), shifted(a, starts[min(i + 3, rows - 1)])
        p0 = p1 = p2 = p3 = q0 = q1 = q2 = q3 = single(0.0)
        if width > LANES:
            for k in range(depth):
                p, q, at = load(panel, k * PANEL, LANES), load(panel, k * PANEL + LANES, LANES), k * step
                p0, p1, p2, p3 = p0 + p * a0[at], p1 + p * a1[at], p2 + p * a2[at], p3 + p * a3[at]
                q0, q1, q2, q3 = q0 + q * a0[at], q1 + q * a1[at], q2 + q * a2[at], q3 + q * a3[at]
        else:
            for k in range(depth):
                p, at = load(panel, k * PANEL, LANES), k * step
                p0, p1, p2, p3 = p0 + p * a0[at], p1 + p * a1[at], p2 + p * a2[at], p3 + p * a3[at]
        sums = (p0, q0, p1, q1, p2, q2, p3, q3)
        for j in range(8):
            store(out, i * PANEL + j * LANES, LANES, sums[j])


@inlined
def pack(table: Pointer, starts: Pointer, rows: int, width: int, panel: Pointer) -> None:
    """Make `width` numbers from each of the `starts` on the panel's rows."""
    for i in range(rows):
        for j in range(0, PANEL, LANES):
            store(panel, i * PANEL + j, LANES, load(table, starts[i] + j, width - j))
