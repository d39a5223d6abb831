"""Executors run the steps of a preparation and hold its tables between steps: in this process, or on Ray Data."""

from __future__ import annotations

import itertools
import math
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from pipelines.base import storage
from pipelines.base.errors import GeoswiftError
from pipelines.base.storage import Location

Item = TypeVar("Item")
Result = TypeVar("Result")
Columns = Mapping[str, np.ndarray | pa.Array]
Gather = Callable[[int], list[pa.RecordBatch]]
"""From a piece's number to that piece of each of some tables, in their order."""

MOST_MERGED = 16
"""So many files of an object store are read for one piece."""


class DataExecutor:
    """This process alone, with the tables in its memory."""

    def __init__(self) -> None:
        self._tables: dict[str, list[pa.RecordBatch]] = {}

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """The results in the items' order, or the first one's error. What is large goes through `put` instead."""
        return [work(item) for item in items]

    def put(self, name: str, columns: Columns, lengths: Sequence[int] | np.ndarray | None = None) -> None:
        """Keep a table as `folder/name`, in pieces of these lengths or else in one."""
        table = pa.record_batch(dict(columns))
        edges = [0, len(table)] if lengths is None else [0, *np.cumsum(lengths).tolist()]
        self._store(name, [table.slice(start, end - start) for start, end in itertools.pairwise(edges)])

    def get(self, name: str, piece: int = 0) -> pa.RecordBatch:
        return self.pieces(name, piece, piece + 1)[0]

    def pieces(self, name: str, start: int, stop: int) -> list[pa.RecordBatch]:
        return self._tables[name][start:stop]

    def shuffled(self, names: Sequence[str], pieces: int) -> Gather:
        """For tables of one folder that have so many pieces each. It lasts until the folder is forgotten."""
        return lambda piece: [self.get(name, piece) for name in names]

    def array(self, name: str, piece: int = 0) -> np.ndarray:
        """The first column, read-only."""
        return self.get(name, piece).column(0).to_numpy(zero_copy_only=False)

    def forget(self, *folders: str) -> None:
        self._tables = {name: own for name, own in self._tables.items() if name.partition("/")[0] not in folders}

    def _store(self, name: str, pieces: list[pa.RecordBatch]) -> None:
        self._tables[name] = pieces


class _Merged(NamedTuple):
    """Some tables, piece by piece: the files `names` begin at the pieces `edges`, which end with the count of all."""

    names: list[str]
    edges: np.ndarray
    tables: int

    def read(self, executor: DataExecutor, start: int, stop: int) -> list[list[pa.RecordBatch]]:
        """Pieces of one file."""
        file = int(np.searchsorted(self.edges, start, "right")) - 1
        first, last = (int(piece - self.edges[file]) * self.tables for piece in (start, stop))
        batches = executor.pieces(self.names[file], first, last)
        return [batches[at : at + self.tables] for at in range(0, len(batches), self.tables)]


class RayDataExecutor(DataExecutor):
    """A Ray Data task for each item, with the tables as files in a folder that every node reaches.

    In Ray's object store, they would count towards the memory of each process that has read them.
    """

    def __init__(self, folder: Location) -> None:
        self._folder = folder

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return map_on_ray(work, items)

    def pieces(self, name: str, start: int, stop: int) -> list[pa.RecordBatch]:
        location = storage.child(self._folder, name)

        def read() -> list[pa.RecordBatch]:
            with location.filesystem.open_input_file(location.path) as file:
                offsets = np.frombuffer(file.read_at(8 * (stop - start + 1), 8 * start), "<i8").tolist()
                file.seek(offsets[0])
                content = file.read_buffer(offsets[-1] - offsets[0])
            return [pa.ipc.open_stream(content[at - offsets[0] :]).read_next_batch() for at in offsets[:-1]]

        return storage.patiently(location, read)

    def shuffled(self, names: Sequence[str], pieces: int) -> Gather:
        """To read each piece of each table would take requests by the square of the rows.

        So on an object store, neighbouring tables are merged in rounds, and cut into files of their old size.
        """
        if storage.is_local(self._folder) or len(names) <= MOST_MERGED:
            return super().shuffled(names, pieces)
        width = math.ceil(len(names) ** (1 / math.ceil(math.log(len(names), MOST_MERGED))))
        merged = [_Merged([name], np.array([0, pieces]), 1) for name in names]
        while len(merged) > width:
            merged = self._merge(merged, width)
        return lambda piece: [batch for each in merged for batch in each.read(self, piece, piece + 1)[0]]

    def _merge(self, sources: Sequence[_Merged], width: int) -> list[_Merged]:
        cuts = [np.linspace(*ends, width + 1, dtype=int) for ends in itertools.pairwise(sources[0].edges)]
        edges, groups = np.unique(cuts), [sources[at : at + width] for at in range(0, len(sources), width)]
        merged = [
            _Merged([f"{group[0].names[0]}+{start}" for start in edges[:-1]], edges, sum(each.tables for each in group))
            for group in groups
        ]

        def write(job: tuple[int, int]) -> None:
            group, file = job
            by_piece = zip(*(each.read(self, *edges[file : file + 2]) for each in groups[group]), strict=True)
            self._store(merged[group].names[file], [batch for piece in by_piece for own in piece for batch in own])

        self.map(write, list(itertools.product(range(len(groups)), range(len(edges) - 1))))
        return merged

    def forget(self, *folders: str) -> None:
        for folder in folders:
            storage.remove(storage.child(self._folder, folder))

    def _store(self, name: str, pieces: list[pa.RecordBatch]) -> None:
        """The pieces' offsets and then an Arrow stream for each, so that any run of them is one request."""
        parts = [(piece.schema.serialize(), piece.serialize()) for piece in pieces]
        offsets = np.cumsum([8 * (len(parts) + 1), *(schema.size + rows.size for schema, rows in parts)])
        with storage.writing(storage.child(self._folder, name)) as stream:
            for content in (offsets.astype("<i8").tobytes(), *itertools.chain(*parts)):
                stream.write(content)


def map_on_ray(work: Callable[[Item], Result], items: Sequence[Item], num_gpus: int = 0) -> list[Result]:
    """As `DataExecutor.map`. An error travels as a result, so it keeps its one line and Ray Data cancels no task."""
    import ray.data
    from ray import cloudpickle

    def run(batch: pa.Table) -> pa.Table:
        outcomes: list[tuple[Result | None, GeoswiftError | None]] = []
        for item in batch["item"].to_pylist():
            try:
                outcomes.append((work(pickle.loads(item)), None))
            except GeoswiftError as error:
                outcomes.append((None, error))
        return pa.table({"number": batch["number"], "outcome": list(map(cloudpickle.dumps, outcomes))})

    rows = [{"number": number, "item": cloudpickle.dumps(item)} for number, item in enumerate(items)]
    if not rows:
        return []
    tasks = ray.data.from_items(rows, override_num_blocks=len(rows))
    done = tasks.map_batches(run, batch_size=None, batch_format="pyarrow", num_gpus=num_gpus).take_all()
    outcomes = [pickle.loads(row["outcome"]) for row in sorted(done, key=lambda row: row["number"])]
    for _, error in outcomes:
        if error is not None:
            raise error
    return [result for result, _ in outcomes]
