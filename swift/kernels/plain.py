"""SWIFT's transport step in torch, for CUDA. It mirrors `swift.cpu`, and never waits for the device."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from swift.costs import Cost
from swift.kernels.cpu.transport import NEGLIGIBLE, split_islands
from swift.options import Options
from swift.team import divide
from swift.tensors import Columns

_BLOCK_NUMBERS = 2**26
"""The size of a block's largest temporary."""


def _over(top: Tensor, bottom: Tensor) -> Tensor:
    return torch.where(bottom > 0, top / bottom, 0)


class _Block:
    """A run of columns. Subclasses say which cells they reconstruct and how `K` links those to the nonzeros."""

    def __init__(self, columns: Columns, first: int, last: int, dtype: torch.dtype, device: str) -> None:
        starts = columns.starts[first : last + 1] - columns.starts[first]
        span = slice(columns.starts[first], columns.starts[last])
        owners = np.repeat(np.arange(last - first), np.diff(starts))
        peaks = np.maximum.reduceat(columns.values[span], starts[:-1])
        self.own = slice(columns.offset, columns.offset + columns.size)
        self.anchors, self.starts, self.rows, self.owners = (
            torch.as_tensor(array, dtype=torch.int64, device=device)
            for array in (columns.anchors[first:last], starts[:-1], columns.rows[span], owners)
        )
        self.peaks = torch.as_tensor(peaks, device=device)
        self.x = torch.as_tensor(columns.values[span] / peaks[owners], dtype=dtype, device=device)
        self.v = torch.ones_like(self.x)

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
            u = _over(xh, self.spread(self.v)).log_().mul_(phi).exp_()
            g, old = self.collect(u), self.v
            fresh = _over(self.x, g).log_().mul_(phi).exp_()
            peak = zeros.to(fresh.dtype).scatter_reduce(0, self.owners, fresh, "amax")
            self.v = torch.where(g > 0, fresh / peak[self.owners], 1)
        before, after = (zeros.index_add(0, self.owners, v.double() * g) for v in (old, fresh))
        gain = peak * _over(before, after) ** (phi / (1 + phi))
        return _over(u, xh) * self.spread(self.v), gain


class _DenseBlock(_Block):
    def __init__(self, columns: Columns, first: int, last: int, kernel: Tensor) -> None:
        super().__init__(columns, first, last, kernel.dtype, str(kernel.device))
        self.kernel = kernel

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
            for shares in (_over(stack[self.own], sums), _over(products, sizes[:, None]))
        )
        ratio, gain = self.solve(w @ own.T, options)
        ratio *= gain.to(ratio.dtype)[:, None]
        scales = (sizes * self.peaks)[:, None] ** (options.phi / (1 + options.phi))
        top = scales.max()
        out[self.own] += top * (own * (ratio.T @ (w * _over(scales, top)).to(w.dtype))).double()
        credit = scales * (w * (ratio @ own))
        for rows in self.anchors.T:
            out.index_add_(0, rows, credit)


class _NeighbourBlock(_Block):
    def __init__(self, columns: Columns, first: int, last: int, neighbours: Tensor, kernel: Tensor) -> None:
        super().__init__(columns, first, last, torch.float64, str(kernel.device))
        self.kernel = kernel
        cells, self.links = torch.unique(
            self.owners[:, None] * columns.size + neighbours[self.rows], return_inverse=True
        )
        self.cell_columns, self.cell_rows = cells // columns.size, cells % columns.size + columns.offset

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


def _blocks(columns: Columns, cost: Cost | None, options: Options, device: str) -> list[_Block]:
    if cost is None:  # No transport is each index being its own only neighbour.
        cost = Cost(np.zeros((columns.size, 1)), np.arange(columns.size, dtype=np.int32)[:, None])
    precision = options.precision if cost.values.shape[1] > 1 or cost.neighbours is None else "float64"
    kernel = torch.as_tensor(cost.kernel(options.rho, precision), device=device)
    numbers = len(columns.rows) * kernel.shape[1]
    if cost.neighbours is None:
        bounds = np.unique(divide(columns, numbers // _BLOCK_NUMBERS + 1, 0))
        return [_DenseBlock(columns, first, last, kernel) for first, last in pairwise(bounds)]
    columns, neighbours = split_islands(columns, cost), torch.as_tensor(cost.neighbours, device=device)
    bounds = np.unique(divide(columns, numbers * options.rank // _BLOCK_NUMBERS + 1, 0))
    return [_NeighbourBlock(columns, first, last, neighbours, kernel) for first, last in pairwise(bounds)]


class TorchTransport:
    """One worker's columns on a torch device, with the warm scalings `v` that carry over from step to step."""

    def __init__(self, modes: Sequence[Columns], costs: Sequence[Cost | None], options: Options, device: str) -> None:
        self._options, self._device = options, device
        self._modes = [_blocks(columns, cost, options, device) for columns, cost in zip(modes, costs, strict=True)]

    def upload(self, stack: np.ndarray) -> Tensor:
        return torch.as_tensor(stack, device=self._device)

    def download(self, stack: Tensor) -> np.ndarray:
        return stack.to("cpu", copy=True).numpy()

    def statistics(self, stack: Tensor) -> Tensor:
        """`A_m * MTTKRP_m(sum over n of Delta_n / Xh)` for every mode m, stacked like the factors."""
        out = torch.zeros_like(stack)
        for blocks in self._modes:
            for block in blocks:
                block.add_statistics(stack, self._options, out)
        return out

    def scalings(self) -> list[np.ndarray]:
        return [torch.cat([block.v.cpu() for block in blocks] or [torch.ones(0)]).numpy() for blocks in self._modes]

    def restore(self, scalings: Sequence[np.ndarray]) -> None:
        for blocks, v in zip(self._modes, scalings, strict=True):
            parts = torch.tensor(v).split([len(block.v) for block in blocks]) if blocks else []
            for block, part in zip(blocks, parts, strict=True):
                block.v.copy_(part)
