"""Tables that no worker holds whole. Each row has a home on one worker's disk, and travels with its partition."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import ArrayLike

from geoselect.tables.mapped import pieces
from geoselect.tables.schedule import Deal
from geoselect.tables.shelf import Shelf

Arrays = Mapping[str, np.ndarray]


class WorkerGroup:
    """The workers, over a gloo group of their own: rows travel between disks, and beside the training's messages."""

    def __init__(self, distributed: bool) -> None:
        self.me, self.size = (dist.get_rank(), dist.get_world_size()) if distributed else (0, 1)
        self._group = dist.new_group(backend="gloo") if self.size > 1 else None

    def turns(self) -> Iterator[tuple[int, int]]:
        """To whom to send and from whom to receive, so that all pairs of workers have had a turn."""
        return (((self.me + shift) % self.size, (self.me - shift) % self.size) for shift in range(1, self.size))

    def swap(self, sent: np.ndarray, to: int, received: np.ndarray, source: int) -> np.ndarray:
        waiting = [dist.isend(torch.from_numpy(sent), to, self._group)] if sent.size else []
        waiting += [dist.irecv(torch.from_numpy(received), source, self._group)] if received.size else []
        for each in waiting:
            assert each is not None
            each.wait()
        return received


class Parts:
    """Tables with the same rows, such as an entity's weights and moments. All workers make the same calls.

    A worker is home to a run of codes. Between epochs they lie in `resting`, in order; during one they lie partition by
    partition, so the disk is only ever read and written in long runs.
    """

    def __init__(self, rows: int, like: Arrays, team: WorkerGroup) -> None:
        self.rows, self._team = rows, team
        self._ends = np.arange(team.size + 1) * rows // team.size
        self.home = slice(*self._ends[team.me : team.me + 2].tolist())
        shapes = {name: (self.home.stop - self.home.start, *each.shape[1:]) for name, each in like.items()}
        self.resting, self._dealt = ({name: Shelf(shape) for name, shape in shapes.items()} for _ in range(2))

    def deal(self, deal: Deal) -> None:
        counts = np.stack([np.bincount(own, minlength=deal.parts) for own in np.split(deal.labels, self._ends[1:-1])])
        self._labels, self._counts, self._within = deal.labels[self.home], counts, counts.cumsum(0) - counts
        self._starts = counts[self._team.me].cumsum() - counts[self._team.me]
        for name, shelf in self.resting.items():
            for piece, runs in self._runs(shelf):
                rows = shelf.rows(piece.start, piece.stop - piece.start)
                for start, members in runs:
                    self._dealt[name].write(start, rows[members])

    def collect(self) -> None:
        for name, shelf in self.resting.items():
            for piece, runs in self._runs(shelf):
                rows = np.empty((piece.stop - piece.start, *shelf.shape[1:]), np.float32)
                for start, members in runs:
                    rows[members] = self._dealt[name].rows(start, len(members))
                shelf.write(piece.start, rows)

    def _runs(self, shelf: Shelf) -> Iterator[tuple[slice, list[tuple[int, np.ndarray]]]]:
        """For each piece of the home and each partition: where their common rows lie when dealt, and in the piece."""
        starts = self._starts
        for piece in pieces(shelf.shape[0], shelf.row_bytes):
            counts = np.bincount(self._labels[piece], minlength=len(starts))
            members = np.split(np.argsort(self._labels[piece], kind="stable"), counts.cumsum()[:-1])
            yield piece, list(zip(starts.tolist(), members, strict=True))
            starts = starts + counts

    def _share(self, home: int, part: int) -> slice:
        """The places in a partition of the rows from one home."""
        return slice(self._within[home, part], self._within[home, part] + self._counts[home, part])

    def fetch(self, parts: np.ndarray, into: Arrays) -> None:
        """Worker w gets partition `parts[w]`."""
        me = self._team.me
        for name, shelf in self._dealt.items():
            shelf.read(self._starts[parts[me]], into[name][self._share(me, parts[me])])
            for to, source in self._team.turns():
                theirs = shelf.rows(self._starts[parts[to]], self._counts[me, parts[to]])
                self._team.swap(theirs, to, into[name][self._share(source, parts[me])], source)

    def put(self, parts: np.ndarray, rows: Arrays) -> None:
        me = self._team.me
        for name, shelf in self._dealt.items():
            shelf.write(self._starts[parts[me]], rows[name][self._share(me, parts[me])])
            for to, source in self._team.turns():
                room = np.empty((self._counts[me, parts[source]], *shelf.shape[1:]), np.float32)
                self._team.swap(rows[name][self._share(to, parts[me])], to, room, source)
                shelf.write(self._starts[parts[source]], room)

    def scatter(self, name: str, table: np.ndarray | None) -> np.ndarray:
        """This worker's home of a table that the first worker gives."""
        if table is None:
            room = np.empty(self.resting[name].shape, np.float32)
            return self._team.swap(room[:0], 0, room, 0)
        for to, _ in self._team.turns():
            self._team.swap(table[self._ends[to] : self._ends[to + 1]], to, table[:0], to)
        return table[self.home]

    def whole(self, name: str, count: int, blank: ArrayLike) -> np.ndarray:
        """One resting table from all homes, on this worker's disk, and filled up to `count` with `blank` rows."""
        own, sizes = self.resting[name], np.diff(self._ends)
        shelf = Shelf((count, *own.shape[1:]))
        for piece in pieces(count - self.rows, own.row_bytes):
            shelf.write(self.rows + piece.start, np.full((piece.stop - piece.start, *own.shape[1:]), blank))
        for piece in pieces(sizes.max(), own.row_bytes):
            counts = (sizes - piece.start).clip(0, piece.stop - piece.start)
            shelf.write(self.home.start + piece.start, mine := own.rows(piece.start, counts[self._team.me]))
            for to, source in self._team.turns():
                theirs = self._team.swap(mine, to, np.empty((counts[source], *own.shape[1:]), np.float32), source)
                shelf.write(self._ends[source] + piece.start, theirs)
        return shelf.view()
