"""SWIFT's transport step on the CPU: one pass object for each mode, run by threads over runs of columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from swift.costs import Cost
from swift.kernels.cpu import dense, sparse
from swift.kernels.cpu.dense import dense_pass
from swift.kernels.cpu.lanes import BYTES, aligned_zeros, padded
from swift.kernels.cpu.sparse import diagonal_pass, islands, neighbour_pass
from swift.options import Options
from swift.team import Team, divide, in_threads
from swift.tensors import Columns, run_starts

NEGLIGIBLE = {"float32": 1e-15, "float64": 1e-140}
"""Shares below this are flushed to zero, so that the product of two is never a slow denormal."""

_BLOCK_CELLS = 32_768
"""A block of reconstructed cells stays in the second-level cache."""


def split_islands(columns: Columns, cost: Cost) -> Columns:
    """Split each column into the groups of nonzeros that share no neighbour.

    Each is a transport problem of its own. Apart, each gets its own mass correction, which solves a lone nonzero in
    one sweep, and scalings of unrelated sizes never have to fit into one float's range.
    """
    assert cost.neighbours is not None
    roots = islands(columns.starts, columns.rows, cost.neighbours)
    order = np.argsort(roots, kind="stable")
    starts = run_starts(roots[order, None])
    anchors = columns.anchors[columns.owners()[order[starts[:-1]]]]
    return replace(columns, anchors=anchors, starts=starts, rows=columns.rows[order], values=columns.values[order])


class _DiagonalMode:
    def __init__(self, columns: Columns, options: Options, threads: int) -> None:
        self.columns, self.options = columns, options
        self.bounds = divide(columns, threads, 1)
        self.v = np.ones(0)

    def run(self, thread: int, stack: np.ndarray, out: np.ndarray) -> None:
        columns, (first, last) = self.columns, self.bounds[thread : thread + 2]
        part = columns.anchors[first:last], columns.starts[first : last + 1], columns.rows, columns.values
        diagonal_pass(*part, stack, self.options.phi, columns.offset, sparse.Scratch.of(self.options.rank), out)


class _NeighbourMode:
    def __init__(self, columns: Columns, cost: Cost, options: Options, threads: int) -> None:
        self.columns, self.options = split_islands(columns, cost), options
        self.bounds = divide(self.columns, threads, 0.2)
        self.links = cost.neighbours, cost.kernel(options.rho, options.precision)
        self.v = np.ones(len(columns.rows))
        self.room = options.rank, *cost.values.shape, np.diff(self.columns.starts).max(initial=0)

    def run(self, thread: int, stack: np.ndarray, out: np.ndarray) -> None:
        columns, (first, last) = self.columns, self.bounds[thread : thread + 2]
        part = columns.anchors[first:last], columns.starts[first : last + 1], columns.rows, columns.values
        solving = self.options.phi, self.options.sweeps, columns.offset, sparse.Scratch.of(*self.room)
        neighbour_pass(*part, self.v, *self.links, stack, *solving, out)


class _DenseMode:
    def __init__(self, columns: Columns, cost: Cost, options: Options, threads: int) -> None:
        self.columns, self.options = columns, options
        self.bounds = divide(columns, threads, 3 + options.rank / 3)
        dtype, width = options.precision, padded(columns.size, options.precision)
        self.kernel = aligned_zeros(columns.size, width, dtype)
        self.kernel[:, : columns.size] = cost.kernel(options.rho, dtype)
        self.kernel[:, columns.size :] = 1
        self.peaks = np.maximum.reduceat(columns.values, columns.starts[:-1])
        self.x = np.append(columns.values / self.peaks[columns.owners()], np.ones(BYTES)).astype(dtype)
        self.v = np.ones(len(columns.rows), dtype)
        step = max(72, _BLOCK_CELLS // width // 6 * 6)
        self.scratch = [
            dense.Scratch.of(columns.starts[first : last + 1], step, columns.size, options.rank, dtype)
            for first, last in pairwise(self.bounds)
        ]

    def run(self, thread: int, stack: np.ndarray, out: np.ndarray) -> None:
        columns, options, (first, last) = self.columns, self.options, self.bounds[thread : thread + 2]
        least = NEGLIGIBLE[options.precision]
        factor = stack[columns.offset : columns.offset + columns.size]
        sums = factor.sum(axis=0)
        own = aligned_zeros(columns.size, padded(options.rank, options.precision), options.precision)
        own_t = aligned_zeros(options.rank, self.kernel.shape[1], options.precision)
        np.divide(factor, sums, out=own[:, : options.rank], where=factor > least * sums, casting="same_kind")
        own_t[:, : columns.size] = own[:, : options.rank].T
        part = columns.anchors[first:last], columns.starts[first : last + 1], columns.rows, self.x
        transport = self.peaks[first:last], self.v, self.kernel
        solving = least, options.phi, options.sweeps, self.scratch[thread]
        gradients = np.zeros((options.rank, columns.size))
        dense_pass(*part, *transport, stack, own, own_t, sums, *solving, gradients, out)
        out[columns.offset : columns.offset + columns.size] += gradients.T * own[:, : options.rank]


class CpuTransport:
    """One worker's columns, with the warm scalings `v` that carry over from step to step."""

    def __init__(self, modes: Sequence[Columns], costs: Sequence[Cost | None], options: Options, team: Team) -> None:
        reach = [1 if cost is None else cost.values.shape[1] for cost in costs]
        work = sum(len(columns.rows) * cells for columns, cells in zip(modes, reach, strict=True))
        self._threads = team.thread_count(work * options.rank / 4)
        self._modes = [self._mode(columns, cost, options) for columns, cost in zip(modes, costs, strict=True)]

    def _mode(
        self, columns: Columns, cost: Cost | None, options: Options
    ) -> _DiagonalMode | _NeighbourMode | _DenseMode:
        if cost is None:
            return _DiagonalMode(columns, options, self._threads)
        return (_DenseMode if cost.neighbours is None else _NeighbourMode)(columns, cost, options, self._threads)

    def upload(self, stack: np.ndarray) -> np.ndarray:
        return stack

    def download(self, stack: np.ndarray) -> np.ndarray:
        return stack.copy()

    def statistics(self, stack: np.ndarray) -> np.ndarray:
        """`A_m * MTTKRP_m(sum over n of Delta_n / Xh)` for every mode m, stacked like the factors."""

        def job(thread: int) -> np.ndarray:
            out = np.zeros(stack.shape)
            for mode in self._modes:
                mode.run(thread, stack, out)
            return out

        total, *others = in_threads(job, self._threads)
        for other in others:
            total += other
        return total

    def scalings(self) -> list[np.ndarray]:
        return [mode.v.copy() for mode in self._modes]

    def restore(self, scalings: Sequence[np.ndarray]) -> None:
        for mode, v in zip(self._modes, scalings, strict=True):
            mode.v[:] = v
