"""A trial's checkpoint: each worker's arrays, and one record that names the epoch which all of them have stored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict

from pipelines import storage
from pipelines.runs.model import read_arrays, write_arrays
from pipelines.task import Epoch, Location, Training, Worker

_RECORD = "checkpoint.json"


def _arrays(folder: Location, epoch: int, worker: Worker) -> Location:
    return storage.child(folder, f"{epoch}-{worker.index}-of-{worker.count}.safetensors")


def _shape(worker: Worker) -> list[int | str]:
    return [worker.count, worker.device.partition(":")[0]]


def save(folder: Location, training: Training, worker: Worker, history: Sequence[Epoch], seconds: float) -> None:
    epoch = history[-1].epoch
    write_arrays(_arrays(folder, epoch, worker), training.state())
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
    training.restore(read_arrays(_arrays(folder, history[-1].epoch, worker)))
    return history, record["seconds"]


def epochs_saved(folder: Location) -> int:
    record = storage.read_json(storage.child(folder, _RECORD))
    return len(record["history"]) if record else 0
