"""A trial's checkpoint: each worker's arrays, and one record that names the epoch which all of them have stored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from pipelines.base import storage
from pipelines.base.storage import Location
from pipelines.tasks.contract import Epoch, Training, Worker

_RECORD = "checkpoint.json"


def _arrays(folder: Location, epoch: int, worker: Worker) -> Location:
    return storage.child(folder, f"{epoch}-{worker.index}-of-{worker.count}.npz")


def _shape(worker: Worker) -> list[int | str]:
    return [worker.count, worker.device.partition(":")[0]]


def _write(file: Location, state: Mapping[str, Any]) -> None:
    """A few megabytes at a time. safetensors would first copy all of the state, which is most of a worker's memory."""
    with storage.writing(file) if storage.is_local(file) else file.filesystem.open_output_stream(file.path) as stream:
        np.savez(stream, **state)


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
    """The history and the seconds so far. A checkpoint of other workers or another kind of device is passed over."""
    record = storage.read_json(storage.child(folder, _RECORD))
    if record is None or record["shape"] != _shape(worker):
        return [], 0.0
    history = [Epoch(**entry) for entry in record["history"]]
    file = _arrays(folder, history[-1].epoch, worker)
    with file.filesystem.open_input_file(file.path) as stream, np.load(stream) as state:
        training.restore(state)
    return history, record["seconds"]


def epochs_saved(folder: Location) -> int:
    record = storage.read_json(storage.child(folder, _RECORD))
    return len(record["history"]) if record else 0
