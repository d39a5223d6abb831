"""Tables of which each worker computes some columns."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor


class Columns:
    """For tables of one width, on the default group's workers."""

    def __init__(self, tables: Sequence[Tensor]) -> None:
        self._me, workers, width = dist.get_rank(), dist.get_world_size(), tables[0].shape[1]
        self._blocks = [slice(width * each // workers, width * (each + 1) // workers) for each in range(workers)]
        self._rows, self.mine = [len(table) for table in tables], self._blocks[self._me]
        # They last, since fresh memory costs more than the message.
        self._rooms = tables[0].detach().new_empty(2, sum(self._rows) * -(-width // workers))

    def _room(self, which: int, columns: slice) -> Tensor:
        shape = sum(self._rows), columns.stop - columns.start
        return self._rooms[which, : shape[0] * shape[1]].view(shape)

    def _turns(self) -> list[tuple[int, int]]:
        count = len(self._blocks)
        return [((self._me + shift) % count, (self._me - shift) % count) for shift in range(1, count)]

    def _swap(self, sent: Tensor, to: int, received: Tensor, source: int) -> Sequence[Tensor]:
        both = (dist.isend, sent, to), (dist.irecv, received, source)
        if messages := [dist.P2POp(*each) for each in both if each[1].numel()]:
            for waiting in dist.batch_isend_irecv(messages):
                waiting.wait()
        return received.split(self._rows)

    def summed(self, tables: Sequence[Tensor]) -> list[Tensor]:
        """This worker's columns of the sum of all workers' tables."""
        totals = [table[:, self.mine].clone(memory_format=torch.contiguous_format) for table in tables]
        for to, source in self._turns():
            sent = torch.cat([table[:, self._blocks[to]] for table in tables], out=self._room(0, self._blocks[to]))
            for total, more in zip(totals, self._swap(sent, to, self._room(1, self.mine), source), strict=True):
                total.add_(more)
        return totals

    def fill(self, tables: Sequence[Tensor], own: Sequence[Tensor]) -> None:
        """Write every worker's `own` columns into the tables."""
        sent = torch.cat(list(own), out=self._room(0, self.mine))
        for table, block in zip(tables, own, strict=True):
            table[:, self.mine] = block
        for to, source in self._turns():
            theirs = self._swap(sent, to, self._room(1, self._blocks[source]), source)
            for table, block in zip(tables, theirs, strict=True):
                table[:, self._blocks[source]] = block
