"""SWIFT's transport step in plain torch: the twin of the compiled kernels. It never waits for the device."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from swift.costs import Cost
from swift.kernels.cpu.neighbours import split_islands
from swift.kernels.interface import NEGLIGIBLE, Span, spans
from swift.options import Options
from swift.team import Team
from swift.tensors import Columns

BLOCK_NUMBERS = 2**26
"""The size of a block's largest temporary."""


def over(top: Tensor, bottom: Tensor) -> Tensor:
    return torch.where(bottom > 0, top / bottom, 0)


class Block:
    """A span of columns. Subclasses say which cells they reconstruct and how `K` links those to the nonzeros."""

    def __init__(self, span: Span, kernel: Tensor, scalings: Tensor) -> None:
        starts, nonzeros = span.starts - span.starts[0], slice(span.starts[0], span.starts[-1])
        owners = np.repeat(np.arange(len(span.anchors)), np.diff(starts))
        peaks = np.maximum.reduceat(span.values[nonzeros], starts[:-1])
        self.own, self.kernel, self.v = slice(span.offset, span.offset + span.size), kernel, scalings[nonzeros]
        self.anchors, self.starts, self.rows, self.owners = (
            torch.as_tensor(array, dtype=torch.int64, device=kernel.device)
            for array in (span.anchors, starts[:-1], span.rows[nonzeros], owners)
        )
        self.peaks = torch.as_tensor(peaks, device=kernel.device)
        self.x = torch.as_tensor(span.values[nonzeros] / peaks[owners], dtype=scalings.dtype, device=kernel.device)

    def spread(self, v: Tensor) -> Tensor:
        """`K v`, for each cell."""
        raise NotImplementedError

    def collect(self, u: Tensor) -> Tensor:
        """`K'u`, for each nonzero."""
        raise NotImplementedError

    def add_statistics(self, stack: Tensor, options: Options, out: Tensor) -> None:
        raise NotImplementedError

    def solve(self, xh: Tensor, options: Options) -> tuple[Tensor, Tensor]:
        """Sweep; return `Delta / xh` up to a gain for each column, and that gain, which corrects the mass."""
        phi, zeros = options.phi, torch.zeros_like(self.peaks)
        for _ in range(options.sweeps):
            u = over(xh, self.spread(self.v)).log_().mul_(phi).exp_()
            g, old = self.collect(u), self.v.clone()
            fresh = over(self.x, g).log_().mul_(phi).exp_()
            peak = zeros.to(fresh.dtype).scatter_reduce(0, self.owners, fresh, "amax")
            self.v[:] = torch.where(g > 0, fresh / peak[self.owners], 1)
        before, after = (zeros.index_add(0, self.owners, v.double() * g) for v in (old, fresh))
        gain = peak * over(before, after) ** (phi / (1 + phi))
        return over(u, xh) * self.spread(self.v), gain


class DenseBlock(Block):
    def spread(self, v: Tensor) -> Tensor:
        return embedding_bag(self.rows, self.kernel, self.starts, mode="sum", per_sample_weights=v)

    def collect(self, u: Tensor) -> Tensor:
        return torch.linalg.vecdot(self.kernel[self.rows], u[self.owners])

    def add_statistics(self, stack: Tensor, options: Options, out: Tensor) -> None:
        sums = stack[self.own].sum(0)
        products = stack[self.anchors].prod(1) * sums
        sizes = products.sum(1)
        own, w = (
            torch.where(shares > NEGLIGIBLE[options.precision], shares, 0).to(self.kernel.dtype)
            for shares in (over(stack[self.own], sums), over(products, sizes[:, None]))
        )
        ratio, gain = self.solve(w @ own.T, options)
        ratio *= gain.to(ratio.dtype)[:, None]
        scales = (sizes * self.peaks)[:, None] ** (options.phi / (1 + options.phi))
        top = scales.max()
        out[self.own] += top * (own * (ratio.T @ (w * over(scales, top)).to(w.dtype))).double()
        credit = scales * (w * (ratio @ own))
        for rows in self.anchors.T:
            out.index_add_(0, rows, credit)


class NeighbourBlock(Block):
    def __init__(self, span: Span, kernel: Tensor, scalings: Tensor, neighbours: Tensor) -> None:
        super().__init__(span, kernel, scalings)
        cells, self.links = torch.unique(self.owners[:, None] * span.size + neighbours[self.rows], return_inverse=True)
        self.cell_columns, self.cell_rows = cells // span.size, cells % span.size + span.offset

    def spread(self, v: Tensor) -> Tensor:
        flows = self.kernel[self.rows] * v[:, None]
        return v.new_zeros(len(self.cell_rows)).index_add_(0, self.links.ravel(), flows.ravel())

    def collect(self, u: Tensor) -> Tensor:
        return (self.kernel[self.rows] * u[self.links]).sum(1)

    def add_statistics(self, stack: Tensor, options: Options, out: Tensor) -> None:
        parts = stack[self.anchors].prod(1)[self.cell_columns] * stack[self.cell_rows]
        ratio, gain = self.solve(parts.sum(1), options)
        parts *= (ratio * (gain * self.peaks ** (options.phi / (1 + options.phi)))[self.cell_columns])[:, None]
        out.index_add_(0, self.cell_rows, parts)
        credit = parts.new_zeros(len(self.anchors), parts.shape[1]).index_add_(0, self.cell_columns, parts)
        for rows in self.anchors.T:
            out.index_add_(0, rows, credit)


class _Sparse:
    """A sparse matrix that multiplies dense ones. torch's own may wait for the device, to size its work space."""

    def __init__(self, matrix: scipy.sparse.sparray, device: str) -> None:
        rows, self._matrix, self._device = matrix.tocsr(), matrix, device
        self._columns, self._starts = (
            torch.tensor(each, dtype=torch.int64, device=device) for each in (rows.indices, rows.indptr[:-1])
        )
        self._values = torch.tensor(rows.data, dtype=torch.float64, device=device)

    @cached_property
    def T(self) -> _Sparse:
        return _Sparse(self._matrix.T, self._device)

    def __matmul__(self, dense: Tensor) -> Tensor:
        return embedding_bag(self._columns, dense, self._starts, mode="sum", per_sample_weights=self._values)


class TorchTransport:
    name = "torch"
    dense: type[DenseBlock] = DenseBlock
    neighbours: type[NeighbourBlock] = NeighbourBlock

    def __init__(self, modes: Sequence[Columns], costs: Sequence[Cost | None], options: Options, team: Team) -> None:
        self._options, self._device = options, team.device
        built = [self._mode(*pair) for pair in zip(modes, costs, strict=True)]
        self._blocks, self.scalings = [block for blocks, _ in built for block in blocks], [v for _, v in built]

    def _mode(self, columns: Columns, cost: Cost | None) -> tuple[list[Block], Tensor]:
        """A mode's blocks, and the scalings of which each holds a part."""
        options, device = self._options, self._device
        if cost is None:  # No transport is each index being its own only neighbour.
            cost = Cost(np.zeros((columns.size, 1)), np.arange(columns.size, dtype=np.int32)[:, None])
        precision = options.precision if cost.values.shape[1] > 1 or cost.neighbours is None else "float64"
        kernel = torch.as_tensor(cost.kernel(options.rho, precision), device=device).contiguous()
        numbers = len(columns.rows) * kernel.shape[1]
        if cost.neighbours is None:
            parts, v = spans(columns, numbers // BLOCK_NUMBERS + 1, 0), kernel.new_ones(len(columns.rows))
            return [self.dense(span, kernel, v) for span in parts if len(span.anchors)], v
        parts = spans(split_islands(columns, cost), numbers * options.rank // BLOCK_NUMBERS + 1, 0)
        kernel, neighbours = kernel.double(), torch.as_tensor(cost.neighbours, device=device)
        v = kernel.new_ones(len(columns.rows))
        return [self.neighbours(span, kernel, v, neighbours) for span in parts if len(span.anchors)], v

    def upload(self, array: np.ndarray | scipy.sparse.sparray) -> Any:
        if scipy.sparse.issparse(array):
            return _Sparse(array, self._device)
        return torch.as_tensor(array, device=self._device)

    def download(self, array: Tensor) -> np.ndarray:
        return array.to("cpu", copy=True).numpy()

    def statistics(self, stack: Tensor) -> Tensor:
        out = torch.zeros_like(stack)
        for block in self._blocks:
            block.add_statistics(stack, self._options, out)
        return out
