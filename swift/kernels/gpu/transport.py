"""The plain transport's blocks, with Triton kernels for the passes over their cells. Dense products stay in torch."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from triton import cdiv

from swift.kernels.gpu import passes
from swift.kernels.interface import Span
from swift.kernels.plain import Block, DenseBlock, NeighbourBlock, TorchTransport, over
from swift.options import Options


def _launch(kernel: Any, programs: int, first: Tensor, *rest: Any, **constants: Any) -> None:
    """On the device of `first`, which need not be the current one."""
    with torch.cuda.device_of(first):
        kernel[(programs,)](first, *rest, **constants)


class _Swept(Block):
    _dense: bool
    _runs: Tensor
    """With `_order`, what `passes.spread` sums for each line."""
    _order: Tensor
    _links: Tensor

    def _spread(self, u: Tensor, xh: Tensor, phi: Tensor, *, last: bool) -> None:
        count, reach = len(self._runs) - 1, self.kernel.shape[1]
        lines, width = (8, 64) if self._dense else (128, 1)
        given = xh, self.v, self.kernel, self.rows, self._runs, self._order, phi, count, reach, int(last)
        programs = cdiv(count, lines) * (cdiv(reach, width) if self._dense else 1)
        _launch(passes.spread, programs, u, *given, DENSE=self._dense, LINES=lines, WIDTH=width)

    def solve(self, xh: Tensor, options: Options) -> tuple[Tensor, Tensor]:
        u, g, fresh = torch.empty_like(xh), torch.empty_like(self.v), torch.empty_like(self.v)
        phi, (lines, width) = xh.new_full((1,), options.phi), (8, 64) if self._dense else (32, 16)
        given = u, self.x, self.v, self.kernel, self.rows, self.owners, self._links, phi, len(g), self.kernel.shape[1]
        for _ in range(options.sweeps):
            self._spread(u, xh, phi, last=False)
            peak, masses = g.new_zeros(len(self.peaks)), self.peaks.new_zeros(len(self.peaks), 2)
            found = g, fresh, peak, masses
            _launch(passes.collect, cdiv(len(g), lines), *found, *given, DENSE=self._dense, LINES=lines, WIDTH=width)
            self.v[:] = torch.where(g > 0, fresh / peak[self.owners], 1)
        self._spread(u, xh, phi, last=True)
        return u, peak * over(*masses.unbind(1)) ** (options.phi / (1 + options.phi))


class _Dense(_Swept, DenseBlock):
    _dense = True

    def __init__(self, span: Span, kernel: Tensor, scalings: Tensor) -> None:
        super().__init__(span, kernel, scalings)
        self._runs = self._order = self._links = torch.nn.functional.pad(self.starts, (0, 1), value=len(self.rows))


class _Neighbours(_Swept, NeighbourBlock):
    _dense = False

    def __init__(self, span: Span, kernel: Tensor, scalings: Tensor, neighbours: Tensor) -> None:
        super().__init__(span, kernel, scalings, neighbours)
        self._links, self.anchors = self.links.flatten(), self.anchors.contiguous()
        cells, self._order = self._links.sort(stable=True)
        self._runs = torch.searchsorted(cells, torch.arange(len(self.cell_rows) + 1, device=cells.device))

    def add_statistics(self, stack: Tensor, options: Options, out: Tensor) -> None:
        def mttkrp(values: Tensor, adding: int) -> Tensor:
            cells = self.cell_rows, self.cell_columns, self.anchors, len(values), self.anchors.shape[1]
            given = values, out, stack, *cells, stack.shape[1], adding
            _launch(passes.mttkrp, cdiv(len(values), 16), *given, LINES=16, WIDTH=16)
            return values

        ratio, gain = self.solve(mttkrp(stack.new_empty(len(self.cell_rows)), 0), options)
        mttkrp(ratio * (gain * self.peaks ** (options.phi / (1 + options.phi)))[self.cell_columns], 1)


class TritonTransport(TorchTransport):
    name, dense, neighbours = "triton", _Dense, _Neighbours

    def statistics(self, stack: Tensor) -> Tensor:
        return super().statistics(stack.contiguous())
