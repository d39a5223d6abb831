"""The exchange of touched rows between workers."""

from __future__ import annotations

from operator import mul

import torch
import torch.distributed as dist
from torch import Tensor

Touched = list[tuple[Tensor, Tensor]]
"""For each table, row numbers [n] and their gradients [n, width]."""

HEADROOM = 1.03
"""Messages vary a little from step to step, and each growth costs a second round."""


class Exchange:
    """Gives every worker the rows of all, in the workers' order, by one all-gather a step.

    A message is the count of each table's rows, then the row numbers, then the gradients. All travel as bytes, padded
    to one length, because NCCL takes neither ragged nor sparse tensors. If a message is too long, only its counts go;
    every worker sees that, makes the same room, and sends again.
    """

    def __init__(self) -> None:
        self._room = torch.empty(0, 0, dtype=torch.uint8)

    def __call__(self, touched: Touched) -> Touched:
        indices, grads = zip(*touched, strict=True)
        head, like = torch.tensor([len(index) for index in indices], device=indices[0].device), grads[0]
        widths = [grad.shape[1] for grad in grads]

        def ends(counts: list[int]) -> tuple[int, int]:
            """Where a message's row numbers end, and where its gradients do."""
            middle = 8 * (len(counts) + sum(counts))
            return middle, middle + like.itemsize * sum(map(mul, counts, widths))

        (middle, end), longest = ends([len(index) for index in indices]), head.nbytes
        while True:
            if longest > self._room.shape[1]:
                length = 8 * int(HEADROOM * longest / 8 + 1)
                self._room = head.new_zeros(1 + dist.get_world_size(), length, dtype=torch.uint8)
            mine, *everyone = self._room
            mine[: head.nbytes].view(torch.int64).copy_(head)
            if end <= len(mine):
                torch.cat(indices, out=mine[head.nbytes : middle].view(torch.int64))
                torch.cat([grad.flatten() for grad in grads], out=mine[middle:end].view(like.dtype))
            dist.all_gather(everyone, mine)
            counts = self._room[1:, : head.nbytes].view(torch.int64).tolist()
            longest = max(ends(each)[1] for each in counts)
            if longest <= len(mine):
                break

        numbers, values = [], []
        for message, each in zip(everyone, counts, strict=True):
            middle, end = ends(each)
            numbers.append(message[head.nbytes : middle].view(torch.int64).split(each))
            flat = message[middle:end].view(like.dtype).split(list(map(mul, each, widths)))
            values.append(list(map(Tensor.view, flat, each, widths)))
        return [
            (torch.cat([each[table] for each in numbers]), torch.cat([each[table] for each in values]))
            for table in range(len(widths))
        ]
