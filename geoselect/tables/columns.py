"""Tables of which each worker computes some columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor, nn

from geoselect.tables.whole import Pace, Table, Tables


class Columns:
    """For tables of one width, with no more rows in all than these, on the default group's workers."""

    def __init__(self, tables: Sequence[Tensor]) -> None:
        self._me, workers, width = dist.get_rank(), dist.get_world_size(), tables[0].shape[1]
        self._blocks = [slice(width * each // workers, width * (each + 1) // workers) for each in range(workers)]
        self._mine = self._blocks[self._me]
        # They last, since fresh memory costs more than the message.
        self._rooms = tables[0].detach().new_empty(2, sum(map(len, tables)) * -(-width // workers))

    def _room(self, which: int, tables: Sequence[Tensor], columns: slice) -> Tensor:
        shape = sum(map(len, tables)), columns.stop - columns.start
        return self._rooms[which, : shape[0] * shape[1]].view(shape)

    def _turns(self) -> list[tuple[int, int]]:
        count = len(self._blocks)
        return [((self._me + shift) % count, (self._me - shift) % count) for shift in range(1, count)]

    def _swap(self, sent: Tensor, to: int, received: Tensor, source: int) -> Tensor:
        both = (dist.isend, sent, to), (dist.irecv, received, source)
        if messages := [dist.P2POp(*each) for each in both if each[1].numel()]:
            for waiting in dist.batch_isend_irecv(messages):
                waiting.wait()
        return received

    def summed(self, tables: Sequence[Tensor]) -> list[Tensor]:
        """This worker's columns of the sum of all workers' tables."""
        totals, lengths = [table[:, self._mine] for table in tables], list(map(len, tables))
        for to, source in self._turns():
            theirs = self._blocks[to]
            sent = torch.cat([table[:, theirs] for table in tables], out=self._room(0, tables, theirs))
            more = self._swap(sent, to, self._room(1, tables, self._mine), source).split(lengths)
            totals = list(map(torch.add, totals, more))
        return totals

    def fill(self, tables: Sequence[Tensor], own: Sequence[Tensor]) -> None:
        """Write every worker's `own` columns into the tables."""
        sent, lengths = torch.cat(list(own), out=self._room(0, tables, self._mine)), list(map(len, tables))
        for table, block in zip(tables, own, strict=True):
            table[:, self._mine] = block
        for to, source in self._turns():
            theirs = self._swap(sent, to, self._room(1, tables, self._blocks[source]), source)
            for table, block in zip(tables, theirs.split(lengths), strict=True):
                table[:, self._blocks[source]] = block

    @contextmanager
    def apart(self, tables: Tables, names: Sequence[str]) -> Iterator[None]:
        """Inside, these Adam tables are this worker's columns alone. Afterwards all have all, moments included."""
        whole = [tables[name] for name in names]
        own = [Table(nn.Parameter(each.rows[:, self._mine].contiguous()), Pace(exchanged=False)) for each in whole]
        for part, table in zip(own, whole, strict=True):
            part.moments.copy_(table.moments[..., self._mine])
        tables.update(zip(names, own, strict=True))
        try:
            yield
        finally:
            tables.update(zip(names, whole, strict=True))
        self.fill([each.rows for each in whole], [each.rows for each in own])
        for kind in range(2):
            self.fill([each.moments[:, kind] for each in whole], [each.moments[:, kind] for each in own])
