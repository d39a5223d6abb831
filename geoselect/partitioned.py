"""Training by pairs of partitions, as in PyTorch-BigGraph, with the refinements of Kochsiek and Gemulla (2021).

In a round, each worker holds two partitions that no other has, and trains on the rows between them as a lone worker
would. Only the tables that have no row for an entity, a user or an item are averaged.
"""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import ArrayLike
from torch import Tensor, nn

from geoselect.epochs import Epochs, Model, section
from geoselect.spaces import UNSEEN_BIAS, as_tensor
from geoselect.tables.mapped import pieces
from geoselect.tables.parts import Parts, WorkerGroup
from geoselect.tables.schedule import Deal, buckets, rounds_between, rounds_within
from geoselect.training import Training

STEPS_APART = 32
"""About how many steps the workers take between two averagings."""
_MOMENTS = ".moments"


def capacity(rows: int, partitions: int) -> int:
    return -(-rows // partitions)


class Side:
    """One kind of id: how often training meets each, and the model's attributes for their number and their tables.

    Ids after the last that training meets are in no partition, so that what only held-out data names changes no draw.
    `blank` gives their row in each table.
    """

    parts: Parts
    tables: dict[str, Tensor]
    """Those of the model for one bucket, with their moments."""

    def __init__(self, counter: str, blank: Mapping[str, ArrayLike], degrees: np.ndarray) -> None:
        self.counter, self.blank, self.names, self.count = counter, blank, list(blank), len(degrees)
        degrees = degrees[: np.flatnonzero(degrees)[-1] + 1]
        self.seen = degrees > 0
        self.by_degree = np.argsort(-degrees, kind="stable").astype(np.int32)

    def was_trained(self, rows: Mapping[str, np.ndarray]) -> np.ndarray:
        """For some rows of a model's tables: whether training met their ids. Others are barred by a bias, or are 0."""
        biases = [table[:, -1] > UNSEEN_BIAS / 2 for name, table in rows.items() if name.endswith("biases")]
        return biases[0] if biases else np.asarray(rows[self.names[0]].any(1))


class Partitioned(Epochs[Model]):
    """Has a lone `inner` training go through the buckets of `rows`, whose ends are codes of one side or of two.

    A result depends on the seed, the number of workers and the number of partitions.
    """

    def __init__(
        self,
        inner: Training[Model],
        rows: np.ndarray,
        sides: Sequence[Side],
        partitions: int,
        distributed: bool,
    ) -> None:
        super().__init__(inner._settings, str(inner._device), distributed)
        self._inner, self._model, self._rows, self._sides = inner, inner._model, rows, sides
        self._objective, self._metrics, self.partitions = inner._objective, inner._metrics, partitions
        self._rounds = (rounds_within if len(sides) == 1 else rounds_between)(partitions, self._workers)
        team, self._started = WorkerGroup(distributed), False
        self._inherited: Mapping[str, np.ndarray] = {}
        tables = self._model.state_dict() | {name + _MOMENTS: table.moments for name, table in inner._tables.items()}
        for side in sides:
            own = (name for name in tuple(tables) if name.removesuffix(_MOMENTS) in side.names)
            side.tables = {name: tables.pop(name) for name in own}
            like = {name: np.empty((0, *table.shape[1:])) for name, table in side.tables.items()}
            side.parts = Parts(len(side.seen), like, team)
        self._small = tables
        self._averaged = [table for name, table in tables.items() if name.removesuffix(_MOMENTS) in inner._tables]

    @abstractmethod
    def _first_rows(self) -> Iterator[tuple[Side, Mapping[str, np.ndarray]]]:
        """The untrained weights of this worker's homes, piece by piece."""

    @abstractmethod
    def _offer(self, bucket: np.ndarray, numbers: np.ndarray, members: Sequence[np.ndarray]) -> None:
        """Give the inner training a bucket in its own codes. `members` are the whole data's codes in each partition."""

    @abstractmethod
    def _measure(self, model: Model) -> Mapping[str, float]: ...

    def _untrained_pieces(self, side: Side) -> Iterator[tuple[np.ndarray, Any]]:
        """For each piece of this worker's home: which of its ids training meets, and settings with its own seed."""
        seen = side.seen[side.parts.home]
        for piece in pieces(len(seen), side.tables[side.names[0]][0].nbytes):
            seed = np.random.default_rng([self._settings.seed, side.parts.home.start + piece.start]).integers(2**62)
            yield seen[piece], self._settings.model_copy(update={"seed": int(seed)})

    def start_from(self, model: Model) -> None:
        """Before the first epoch: take the weights of a model of the same ids. An id that it never met starts anew."""
        self._inherited = model.arrays()
        for name in self._small.keys() & self._inherited.keys():
            self._small[name].copy_(torch.tensor(self._inherited[name]))

    def _start(self) -> None:
        starts = dict.fromkeys(self._sides, 0)
        for side, rows in self._first_rows():
            first, count = side.parts.home.start + starts[side], len(rows[side.names[0]])
            if self._inherited:
                old = {name: self._inherited[name][first : first + count] for name in side.names}
                rows = {name: np.where(side.was_trained(old)[:, None], old[name], rows[name]) for name in side.names}
            for name in side.names:
                side.parts.resting[name].write(starts[side], rows[name])
            starts[side] += count
        self._started = True

    def _seats(self) -> list[tuple[Side, int, dict[str, Tensor]]]:
        """For each end of a bucket: its side, its first code in the inner model, and its rows there."""
        first, last = self._sides[0], self._sides[-1]
        room = [capacity(len(side.seen), self.partitions) for side in (first, last)]
        return [
            (side, start, {name: table[start : start + size] for name, table in side.tables.items()})
            for side, start, size in zip((first, last), (0, room[0] * (first is last)), room, strict=True)
        ]

    def _train_epoch(self) -> float:
        if not self._started:
            self._start()
        seed, me, self._inner._epoch = [self._settings.seed, self._epoch], self._worker, self._epoch
        common, rng = np.random.default_rng([*seed, 2]), np.random.default_rng([*seed, 3, me])
        deals = [Deal.drawn(side.by_degree, self.partitions, common) for side in self._sides]
        for side, deal in zip(self._sides, deals, strict=True):
            side.parts.deal(deal)
        mine = buckets(self._rows, ends := (deals[0], deals[-1]), self._rounds, me, common)
        totals, (_, (_, second, _)) = np.zeros(2), self._seats()
        for pair, (bucket, numbers) in zip(self._visits(), mine, strict=True):
            for codes, deal in zip((bucket[:, 0], bucket[:, -1]), ends, strict=True):
                codes[:] = deal.places[codes] + second * (deal.labels[codes] == pair[1])
            batches = np.empty((0, 1, 1), np.int64)
            if len(bucket):
                self._offer(bucket, numbers, [deal.members(part) for deal, part in zip(ends, pair, strict=True)])
                batches = self._inner._batches(rng)
            del bucket, numbers
            totals += self._train_round(rng, batches), len(batches)
            # Or the next bucket would be made beside this one.
            self._inner._examples = np.empty(0, np.int64)
        for side in self._sides:
            side.parts.collect()
        loss, steps = self._sum_over_workers(totals)
        return float(loss / steps)

    def _visits(self) -> Iterator[np.ndarray]:
        """This worker's pair in each round, which the inner model holds meanwhile.

        The first of a pair mostly stays for the next round. If the next second is idle, a thread fetches it now.
        """
        seats, rounds = self._seats(), self._rounds
        stays = np.pad((rounds[1:] == rounds[:-1]).all(1), ((1, 1), (0, 0)))
        ahead: dict[str, np.ndarray] = {}
        coming: Future[None] | None = None
        with ThreadPoolExecutor(1) as prefetcher:
            for pairs, stayed, staying, following in zip(
                rounds, stays, stays[1:], [*rounds[1:], rounds[-1]], strict=False
            ):
                for seat, (side, _, tables) in enumerate(seats):
                    if not stayed[seat]:
                        fetched = coming is not None and seat == 1
                        rows = ahead if fetched else {name: table.cpu().numpy() for name, table in tables.items()}
                        if not fetched:
                            side.parts.fetch(pairs[:, seat], rows)
                        for name, table in tables.items() if fetched or self._device.type != "cpu" else ():
                            table.copy_(torch.from_numpy(rows[name]))
                coming = None
                if not np.isin(following[:, 1], pairs if len(self._sides) == 1 else pairs[:, 1]).any():
                    ahead = ahead or {name: np.zeros(table.shape, np.float32) for name, table in seats[1][2].items()}
                    coming = prefetcher.submit(seats[1][0].parts.fetch, following[:, 1], ahead)
                yield pairs[self._worker]
                if coming is not None:
                    coming.result()
                for seat, (side, _, tables) in enumerate(seats):
                    if not staying[seat]:
                        side.parts.put(pairs[:, seat], {name: table.cpu().numpy() for name, table in tables.items()})

    def _train_round(self, rng: np.random.Generator, batches: np.ndarray) -> float:
        if self._workers == 1 or not self._averaged:
            return self._inner._step_through(rng, batches)
        total, steps = 0.0, int(self._sum_over_workers(np.array(len(batches))))
        for some in np.array_split(batches, max(1, round(steps / self._workers / STEPS_APART))):
            total += self._inner._step_through(rng, some)
            sums = torch.cat([table.flatten() for table in self._averaged])
            dist.all_reduce(sums)
            for table, own in zip(self._averaged, sums.split([each.numel() for each in self._averaged]), strict=True):
                torch.div(own.view_as(table), self._workers, out=table)
        return total

    def _whole(self, small: Mapping[str, Tensor]) -> Model:
        """The resting rows as a model on the CPU, whose large tables are files on this worker's disk."""
        stand_ins = {}
        for side in self._sides:
            for name in side.names:
                own, rows = getattr(self._model, name), as_tensor(side.parts.whole(name, side.count, side.blank[name]))
                stand_ins[id(own)] = nn.Parameter(rows, own.requires_grad) if isinstance(own, nn.Parameter) else rows
        model = copy.deepcopy(self._model, stand_ins).cpu().eval()
        model.load_state_dict(small, strict=False)
        for side in self._sides:
            setattr(model, side.counter, side.count)
        return model

    def _validate(self) -> Mapping[str, float]:
        vars(self).pop("_latest", None)
        self._latest = self._whole({})
        return self._measure(self._latest)

    def _keep(self) -> None:
        self._kept = self._latest

    def model(self) -> Model:
        """The best epoch's model so far, on the CPU. Before the first validation, all workers must call this."""
        if not self._started:
            self._start()
        return self._whole({}) if self.best is None else self._kept

    def _weights(self) -> dict[str, np.ndarray]:
        """Of the large tables: this worker's home, in pieces that are views of files."""
        if not self._started:
            self._start()
        state = {f"model.{name}": table.cpu().numpy() for name, table in self._small.items()}
        state["steps"], kept = np.array([self._inner._tables.steps]), self._kept.arrays() if self.best else {}
        state |= {f"kept.{name}": kept[name] for name in self._small if name in kept}
        for side in self._sides:
            homes = {f"rows.{name}": shelf.view() for name, shelf in side.parts.resting.items()}
            homes |= {f"kept_rows.{name}": kept[name][side.parts.home] for name in side.names if name in kept}
            for name, rows in homes.items():
                state |= {f"{name}@{piece.start}": rows[piece] for piece in pieces(len(rows), rows[:1].nbytes)}
        return state

    def _restore_weights(self, state: Mapping[str, np.ndarray]) -> None:
        def shelve(prefix: str) -> None:
            shelves = {name: shelf for side in self._sides for name, shelf in side.parts.resting.items()}
            for key in (key for key in state if key.startswith(prefix)):
                name, _, start = key.removeprefix(prefix).partition("@")
                shelves[name].write(int(start), state[key])

        if "best" in state:
            shelve("kept_rows.")
            self._kept = self._whole(section(state, "kept."))
        shelve("rows.")
        for name, table in section(state, "model.").items():
            self._small[name].copy_(table)
        self._inner._tables.steps, self._started = int(state["steps"][0]), True
