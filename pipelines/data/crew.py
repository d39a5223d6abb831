"""Who does the steps of a preparation, and where their tables lie between steps: this process, or Ray Data."""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa

from pipelines.base import storage
from pipelines.base.errors import GeoswiftError
from pipelines.base.storage import Location

Item = TypeVar("Item")
Result = TypeVar("Result")
Columns = Mapping[str, np.ndarray | pa.Array]


class Crew:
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
        return self._tables[name][piece]

    def array(self, name: str, piece: int = 0) -> np.ndarray:
        """The first column, read-only."""
        return self.get(name, piece).column(0).to_numpy(zero_copy_only=False)

    def forget(self, *folders: str) -> None:
        self._tables = {name: own for name, own in self._tables.items() if name.partition("/")[0] not in folders}

    def _store(self, name: str, pieces: list[pa.RecordBatch]) -> None:
        self._tables[name] = pieces


class RayCrew(Crew):
    """A Ray Data task for each item, with the tables as files in a folder that every node reaches.

    In Ray's object store, they would count towards the memory of each process that has read them.
    """

    def __init__(self, folder: Location) -> None:
        self._folder = folder

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return map_on_ray(work, items)

    def get(self, name: str, piece: int = 0) -> pa.RecordBatch:
        with self._folder.filesystem.open_input_file(storage.child(self._folder, name).path) as file:
            return pa.ipc.open_file(file).get_batch(piece)

    def forget(self, *folders: str) -> None:
        for folder in folders:
            storage.remove(storage.child(self._folder, folder))

    def _store(self, name: str, pieces: list[pa.RecordBatch]) -> None:
        content = pa.BufferOutputStream()
        with pa.ipc.new_file(content, pieces[0].schema) as writer:
            for piece in pieces:
                writer.write_batch(piece)
        storage.write_bytes(storage.child(self._folder, name), content.getvalue())


def map_on_ray(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """As `Crew.map`. An error travels as a result, so that it keeps its one line and Ray Data cancels no task."""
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
    done = tasks.map_batches(run, batch_size=None, batch_format="pyarrow").take_all()
    outcomes = [pickle.loads(row["outcome"]) for row in sorted(done, key=lambda row: row["number"])]
    for _, error in outcomes:
        if error is not None:
            raise error
    return [result for result, _ in outcomes]
