"""CPU passes whose work grows with the nonzeros alone: transport among neighbours, and no transport. In float64."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from swift.kernels.cpu.compiling import compiled, helper
from swift.kernels.interface import Sinkhorn, Span


class SparseScratch(NamedTuple):
    """One thread's room for a column. It is made in Python, since allocations are slow to compile."""

    w: np.ndarray
    h: np.ndarray
    slots: np.ndarray
    reached: np.ndarray
    links: np.ndarray
    xh: np.ndarray
    u: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, rank: int, size: int = 0, neighbours: int = 0, longest: int = 0) -> SparseScratch:
        """For columns of up to `longest` nonzeros."""
        most = min(size, longest * neighbours)
        places = np.full(size, -1, np.int32), np.empty(most, np.int32), np.empty((longest, neighbours), np.int32)
        return cls(np.empty(rank), np.zeros(rank), *places, np.empty(most), np.empty(most), np.empty(most))


@helper
def _product(anchors: np.ndarray, c: int, stack: np.ndarray, w: np.ndarray) -> None:
    for r in range(len(w)):
        w[r] = stack[anchors[c, 0], r]
    for other in range(1, anchors.shape[1]):
        for r in range(len(w)):
            w[r] *= stack[anchors[c, other], r]


@helper
def _reconstruct(stack: np.ndarray, row: int, w: np.ndarray) -> float:
    xh = 0.0
    for r in range(len(w)):
        xh += stack[row, r] * w[r]
    return xh


@helper
def _credit_row(stack: np.ndarray, row: int, w: np.ndarray, ratio: float, h: np.ndarray, out: np.ndarray) -> None:
    for r in range(len(w)):
        share = ratio * (stack[row, r] * w[r])
        out[row, r] += share
        h[r] += share


@helper
def _credit_anchors(anchors: np.ndarray, c: int, h: np.ndarray, out: np.ndarray) -> None:
    for other in range(anchors.shape[1]):
        for r in range(len(h)):
            out[anchors[c, other], r] += h[r]
    for r in range(len(h)):
        h[r] = 0.0


@compiled
def diagonal_pass(span: Span, phi: float, stack: np.ndarray, scratch: SparseScratch, out: np.ndarray) -> None:
    """As `dense_pass` where no mass may move, so that `Delta = exp(-(1-phi)/(1+phi)) * (x xh)^(phi/(1+phi))`."""
    anchors, starts, rows, x, offset = span.anchors, span.starts, span.rows, span.values, span.offset
    w, h = scratch.w, scratch.h
    exponent, kept = phi / (1 + phi), np.exp(-(1 - phi) / (1 + phi))
    for c in range(len(anchors)):
        _product(anchors, c, stack, w)
        for j in range(starts[c], starts[c + 1]):
            xh = _reconstruct(stack, offset + rows[j], w)
            if xh > 1e-300:
                _credit_row(stack, offset + rows[j], w, kept * (x[j] * xh) ** exponent / xh, h, out)
        _credit_anchors(anchors, c, h, out)


@compiled
def neighbour_pass(
    span: Span, sinkhorn: Sinkhorn, neighbours: np.ndarray, stack: np.ndarray, scratch: SparseScratch, out: np.ndarray
) -> None:
    """As `dense_pass`, over the cells that each column's nonzeros reach: `K[neighbours[j, k], j] = kernel[j, k]`."""
    anchors, starts, rows, x, offset = span.anchors, span.starts, span.rows, span.values, span.offset
    kernel, v, phi, sweeps, width = sinkhorn.kernel, sinkhorn.v, sinkhorn.phi, sinkhorn.sweeps, neighbours.shape[1]
    w, h, slots, reached, links, xh, u, spread = scratch
    for c in range(len(anchors)):
        begin, end, count = starts[c], starts[c + 1], 0
        for j in range(begin, end):
            for k in range(width):
                row = neighbours[rows[j], k]
                if slots[row] < 0:
                    slots[row], reached[count] = count, row
                    count += 1
                links[j - begin, k] = slots[row]
        _product(anchors, c, stack, w)
        for i in range(count):
            slots[reached[i]] = -1
            xh[i] = _reconstruct(stack, offset + reached[i], w)
        old = new = peak = 0.0
        for sweep in range(sweeps + 1):
            for i in range(count):
                spread[i] = 0.0
            for j in range(begin, end):
                for k in range(width):
                    spread[links[j - begin, k]] += kernel[rows[j], k] * v[j]
            if sweep == sweeps:
                break
            for i in range(count):
                u[i] = (xh[i] / spread[i]) ** phi if xh[i] > 1e-300 else 0.0
            old = new = peak = 0.0
            for j in range(begin, end):
                g = 0.0
                for k in range(width):
                    g += kernel[rows[j], k] * u[links[j - begin, k]]
                old += v[j] * g
                v[j] = (x[j] / g) ** phi if g > 0 else 0.0
                new += v[j] * g
                peak = v[j] if v[j] > peak else peak
            for j in range(begin, end):
                v[j] = v[j] / peak if v[j] > 0 else 1.0
        if new == 0:
            continue
        gain = peak * (old / new) ** (phi / (1 + phi))
        for i in range(count):
            if u[i] > 0:
                _credit_row(stack, offset + reached[i], w, gain * u[i] * spread[i] / xh[i], h, out)
        _credit_anchors(anchors, c, h, out)
