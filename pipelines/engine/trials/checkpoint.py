"""A trial's checkpoint: each worker's arrays, and one record that names the epoch which all of them have stored."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from geoselect.tables.mapped import let_go
from pipelines.base import checksums, storage
from pipelines.base.storage import Location
from pipelines.tasks.contract import Epoch, Training, Worker

_RECORD = "checkpoint.json"


def _arrays(folder: Location, epoch: int, worker: Worker) -> Location:
    return storage.child(folder, f"{epoch}-{worker.index}-of-{worker.count}.npz")


def _shape(worker: Worker) -> list[int | str]:
    return [worker.count, worker.device.partition(":")[0]]


def _write(file: Location, state: Mapping[str, Any]) -> None:
    """As `np.savez`, but an array that lies in a file does not stay in memory once it is written."""
    with storage.writing(file) as stream, checksums.filling_in(stream) as sink, zipfile.ZipFile(sink, "w") as archive:
        archive.comment = f"{checksums.KEY} {checksums.BLANK}".encode()
        for name, array in state.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)
            let_go()


def save(folder: Location, training: Training, worker: Worker, history: Sequence[Epoch], seconds: float) -> None:
    epoch = history[-1].epoch
    _write(_arrays(folder, epoch, worker), training.state())
    if worker.count > 1:
        import torch.distributed

        torch.distributed.barrier()
    if worker.index == 0:
        record = {"shape": _shape(worker), "seconds": seconds, "history": [asdict(entry) for entry in history]}
        storage.write_json(storage.child(folder, _RECORD), record)
        for name in storage.names(folder):
            if name != _RECORD and not name.startswith(f"{epoch}-"):
                storage.remove(storage.child(folder, name))


def restore(folder: Location, training: Training, worker: Worker) -> tuple[list[Epoch], float]:
    """The history and the seconds so far. A damaged checkpoint is passed over, as is one of other workers."""
    record = storage.read_hint(storage.child(folder, _RECORD))
    if record is None or record["shape"] != _shape(worker):
        return [], 0.0
    history = [Epoch(**entry) for entry in record["history"]]
    file = _arrays(folder, history[-1].epoch, worker)
    verdicts = [_is_whole(file)] * worker.count
    if worker.count > 1:
        import torch.distributed

        torch.distributed.all_gather_object(verdicts, verdicts[0])
    if not all(verdicts):
        return [], 0.0
    with file.filesystem.open_input_file(file.path) as stream, np.load(stream) as state:
        training.restore(state)
    return history, record["seconds"]


def _is_whole(file: Location) -> bool:
    """An archive's index and its checksum are its last parts, so one that is cut short has neither."""
    try:
        storage.check(file)
        with file.filesystem.open_input_file(file.path) as stream:
            return zipfile.is_zipfile(stream)
    except (FileNotFoundError, ValueError):
        return False


def epochs_saved(folder: Location) -> int:
    record = storage.read_hint(storage.child(folder, _RECORD))
    return len(record["history"]) if record else 0
