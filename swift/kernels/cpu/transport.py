"""SWIFT's transport step on the CPU: one pass object for each mode, run by threads over spans of columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from swift.costs import Cost
from swift.kernels.cpu.dense import DenseScratch, OwnFactor, dense_pass
from swift.kernels.cpu.lanes import BYTES, aligned_zeros, padded
from swift.kernels.cpu.neighbours import split_islands
from swift.kernels.cpu.sparse import SparseScratch, diagonal_pass, neighbour_pass
from swift.kernels.interface import NEGLIGIBLE, Sinkhorn, spans
from swift.options import Options
from swift.team import Team, in_threads
from swift.tensors import Columns

_BLOCK_CELLS = 32_768
"""A block of reconstructed cells stays in the second-level cache."""


class _DiagonalMode:
    def __init__(self, columns: Columns, options: Options, threads: int) -> None:
        self.spans, self.options, self.v = spans(columns, threads, 1), options, np.ones(0)

    def run(self, thread: int, stack: np.ndarray, out: np.ndarray) -> None:
        diagonal_pass(self.spans[thread], self.options.phi, stack, SparseScratch.of(self.options.rank), out)


class _NeighbourMode:
    def __init__(self, columns: Columns, cost: Cost, options: Options, threads: int) -> None:
        islands = split_islands(columns, cost)
        self.spans, self.neighbours, self.v = spans(islands, threads, 0.2), cost.neighbours, np.ones(len(islands.rows))
        self.sinkhorn = Sinkhorn(cost.kernel(options.rho, options.precision), self.v, options.phi, options.sweeps)
        self.room = options.rank, *cost.values.shape, np.diff(islands.starts).max(initial=0)

    def run(self, thread: int, stack: np.ndarray, out: np.ndarray) -> None:
        neighbour_pass(self.spans[thread], self.sinkhorn, self.neighbours, stack, SparseScratch.of(*self.room), out)


class _DenseMode:
    def __init__(self, columns: Columns, cost: Cost, options: Options, threads: int) -> None:
        dtype, width = options.precision, padded(columns.size, options.precision)
        self.dtype, self.rows = dtype, slice(columns.offset, columns.offset + columns.size)
        kernel = aligned_zeros(columns.size, width, dtype)
        kernel[:, : columns.size] = cost.kernel(options.rho, dtype)
        kernel[:, columns.size :] = 1
        self.peaks = np.maximum.reduceat(columns.values, columns.starts[:-1])
        x = np.append(columns.values / self.peaks[columns.owners()], np.ones(BYTES)).astype(dtype)
        self.spans = spans(replace(columns, values=x), threads, 3 + options.rank / 3)
        self.v = np.ones(len(columns.rows), dtype)
        self.sinkhorn = Sinkhorn(kernel, self.v, options.phi, options.sweeps)
        step = max(72, _BLOCK_CELLS // width // 6 * 6)
        self.scratch = [DenseScratch.of(span.starts, step, columns.size, options.rank, dtype) for span in self.spans]

    def run(self, thread: int, stack: np.ndarray, out: np.ndarray) -> None:
        factor, dtype, least = stack[self.rows], self.dtype, NEGLIGIBLE[self.dtype]
        (size, rank), sums = factor.shape, factor.sum(axis=0)
        shares = aligned_zeros(size, padded(rank, dtype), dtype)
        np.divide(factor, sums, out=shares[:, :rank], where=factor > least * sums, casting="same_kind")
        own = OwnFactor(shares, aligned_zeros(rank, padded(size, dtype), dtype), sums, least, np.zeros((rank, size)))
        own.transposed[:, :size] = shares[:, :rank].T
        dense_pass(self.spans[thread], self.sinkhorn, self.peaks, stack, own, self.scratch[thread], out)
        out[self.rows] += own.gradients.T * shares[:, :rank]


def _mode(
    columns: Columns, cost: Cost | None, options: Options, threads: int
) -> _DiagonalMode | _NeighbourMode | _DenseMode:
    if cost is None:
        return _DiagonalMode(columns, options, threads)
    return (_DenseMode if cost.neighbours is None else _NeighbourMode)(columns, cost, options, threads)


class CpuTransport:
    name = "numba"

    def __init__(self, modes: Sequence[Columns], costs: Sequence[Cost | None], options: Options, team: Team) -> None:
        reach = [1 if cost is None else cost.values.shape[1] for cost in costs]
        work = sum(len(columns.rows) * cells for columns, cells in zip(modes, reach, strict=True))
        self._threads = team.thread_count(work * options.rank / 4)
        self._modes = [_mode(*pair, options, self._threads) for pair in zip(modes, costs, strict=True)]
        self.scalings = [mode.v for mode in self._modes]

    def upload(self, array: np.ndarray) -> np.ndarray:
        return array

    def download(self, array: np.ndarray) -> np.ndarray:
        return array.copy()

    def statistics(self, stack: np.ndarray) -> np.ndarray:
        def job(thread: int) -> np.ndarray:
            out = np.zeros(stack.shape)
            for mode in self._modes:
                mode.run(thread, stack, out)
            return out

        total, *others = in_threads(job, self._threads)
        for other in others:
            total += other
        return total
