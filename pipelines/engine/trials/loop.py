"""One trial on one worker, without Ray: train, checkpoint, prune, and keep the model."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from pkgutil import resolve_name
from typing import Any, TypeVar

from filelock import FileLock
from pyarrow import fs

from geoselect.tables.folders import cache_folder
from pipelines.base import storage
from pipelines.base.cache import Lease
from pipelines.base.errors import StorageError, UserError
from pipelines.base.settings import Value
from pipelines.base.storage import Location
from pipelines.cluster.gpus import require_cuda
from pipelines.engine.trials import checkpoint, pieces, pruning
from pipelines.engine.trials.spec import Outcome, Spec
from pipelines.runs.layout import as_table, history_schema
from pipelines.tasks import own
from pipelines.tasks.contract import Epoch, Metrics, Task, Training, Worker
from pipelines.tasks.model_files import read_arrays, write_arrays, write_model

_LEAST_GAP_S = 1.0
_LONG_EPOCH_S = 10.0
"""An epoch this long is always followed by a checkpoint."""
_WORK_PER_WRITE = 30
"""A checkpoint is due after this many times the last one's duration, so that checkpoints take about 3% of a trial."""

_EPOCHS_THAT_TELL, _NEARLY_ALL = (2, 3), 0.9

T = TypeVar("T")

_loaded: dict[tuple[str, Worker], tuple[Any, Lease | None]] = {}


def run_trial(spec: Spec, worker: Worker) -> Outcome:
    """Every worker of the trial calls this. Errors are raised, so that no worker is left waiting for another."""
    task: Task = resolve_name(spec.task)
    if worker.device != "cpu":
        require_cuda(" on a worker")
    own.unpack(spec.own)
    # A node that joined after the driver's probe has not been checked.
    with _reaching(spec.layout.manifest):
        storage.read_bytes(spec.layout.manifest)
    with _reaching(spec.prepared or spec.layout.root):
        data = spec.prepared and storage.patiently(spec.prepared, partial(_load, task, spec.prepared, worker))
    if spec.piece:
        with _reaching(spec.layout.root):
            return pieces.run_piece(spec, spec.piece, task, data)
    pieces.fittings.clear()
    began = time.perf_counter()
    # A search trial is only validated, which happens before any refit.
    unrefitted = {"refit": "false"} if spec.stage != "final" and "refit" in spec.settings else {}
    settings = task.settings(**{**spec.settings, **unrefitted})
    if spec.start is None:
        training = task.start(data, settings, worker)
    else:
        with _reaching(spec.start):
            earlier = read_arrays(spec.start)
        training = task.updating().start_from(earlier, data, settings, worker)
    with _reaching(folder := spec.layout.checkpoint(spec.trial)):
        history, earlier_seconds = checkpoint.restore(folder, training, worker)
    began -= earlier_seconds
    try:
        stopped = _train(spec, task, training, worker, history, began)
    finally:
        if worker.index == 0:
            _write_history(spec, task, history)
    if isinstance(stopped, dict):
        return Outcome("slow", changes=stopped)

    best = training.best()
    valid = _finite(best.valid) if best else {}
    test = _finite(training.test()) if spec.stage == "final" else {}
    if _agreed(_may_be_kept(spec, valid) if worker.index == 0 else False, worker):
        model = training.model()
        if worker.index == 0:
            write_model(spec.layout.model(spec.trial), model)
            if spec.stage == "final" and model.compared:
                write_arrays(spec.layout.compared(spec.trial), {name: model.arrays[name] for name in model.compared})
    return Outcome(
        "pruned" if stopped else "complete",
        stopped,
        valid,
        test,
        best_epoch=best.epoch if best else None,
        seconds=time.perf_counter() - began,
        parameters=training.parameters(),
        backend=training.backend,
        partitions=training.partitions,
    )


@contextmanager
def _reaching(location: Location) -> Iterator[None]:
    """Storage that fails says nothing of a trial's settings, so it must stop the run and leave no `failed` row."""
    try:
        yield
    except (OSError, UserError) as error:
        cause = error.__cause__ if isinstance(error, UserError) else error
        if not isinstance(cause, OSError):
            raise
        raise StorageError(
            f"A worker cannot use {storage.show(location)}; give every node access to it, "
            f"and run the command again ({cause})."
        ) from error


def _standing(spec: Spec) -> dict[str, Any]:
    with _reaching(spec.layout.standing):
        standing = storage.read_hint(spec.layout.standing) or {}
    return standing.get("models", {}).get(spec.settings.get("model"), standing)


def _train(
    spec: Spec, task: Task, training: Training, worker: Worker, history: list[Epoch], began: float
) -> str | dict[str, Value] | None:
    """Adds to `history`. Returns why the trial was cut short, or the changes with which it should go on, if any."""
    checkpoint_due = history_due = time.perf_counter() + _LEAST_GAP_S
    for epoch in training.epochs():
        history.append(replace(epoch, epoch=int(epoch.epoch), loss=float(epoch.loss), valid=_finite(epoch.valid)))
        now = time.perf_counter()
        reason = (_reason_to_stop(spec, history) or _shortening(spec, task, history)) if worker.index == 0 else None
        reason, save = _agreed((reason, now >= checkpoint_due or epoch.train_seconds >= _LONG_EPOCH_S), worker)
        if isinstance(reason, str):
            return reason
        if save or reason:
            with _reaching(folder := spec.layout.checkpoint(spec.trial)):
                checkpoint.save(folder, training, worker, history, now - began)
            checkpoint_due = _next_due(now)
        if reason:
            return reason
        if worker.index == 0 and (now := time.perf_counter()) >= history_due:
            _write_history(spec, task, history)
            history_due = _next_due(now)
    return None


def _next_due(write_began: float) -> float:
    now = time.perf_counter()
    return now + max(_LEAST_GAP_S, _WORK_PER_WRITE * (now - write_began))


def _reason_to_stop(spec: Spec, history: list[Epoch]) -> str | None:
    latest, epochs = history[-1], int(spec.settings["epochs"] or 0)
    if spec.stage != "search" or spec.objective not in latest.valid or latest.epoch == epochs:
        return None
    if time.time() >= spec.deadline:
        return "the time budget ran out"
    curve = ((entry.epoch, entry.valid[spec.objective]) for entry in history if spec.objective in entry.valid)
    if spec.prune and (reached := pruning.rung_now(curve, latest.epoch, epochs)):
        rung, best = reached
        bar = _standing(spec).get("bars", {}).get(str(rung), -math.inf)
        if best < bar:
            return f"{spec.objective} {best:.4f} at epoch {latest.epoch} was below the median, {bar:.4f}"
    return None


def _shortening(spec: Spec, task: Task, history: list[Epoch]) -> dict[str, Value] | None:
    """Fewer epochs for a training that would end too late. The first one says little, as it may include compiling."""
    if len(history) not in _EPOCHS_THAT_TELL or math.isinf(spec.finish_by):
        return None
    more = (spec.finish_by - time.time()) / max(1e-3, min(epoch.train_seconds for epoch in history))
    epochs = len(history) + max(1, int(more))
    is_late = epochs < _NEARLY_ALL * int(spec.settings["epochs"] or 0)
    return task.shortened(task.settings(**spec.settings), epochs) if is_late else None


def _may_be_kept(spec: Spec, valid: Metrics) -> bool:
    if spec.stage != "search":
        return spec.stage != "race"
    best = _standing(spec).get("best")
    return spec.objective in valid and (best is None or valid[spec.objective] >= best)


def _agreed(decision: T, worker: Worker) -> T:
    """The first worker's decision, on every worker."""
    if worker.count == 1:
        return decision
    import torch.distributed

    box = [decision]
    torch.distributed.broadcast_object_list(box, src=0)
    return box[0]


def _finite(metrics: Metrics) -> dict[str, float]:
    for name, value in metrics.items():
        if not math.isfinite(value):
            raise FloatingPointError(f"{name} is {value}")
    return {name: float(value) for name, value in metrics.items()}


def _write_history(spec: Spec, task: Task, history: list[Epoch]) -> None:
    rows = [
        {"trial": spec.trial, "epoch": entry.epoch, "loss": entry.loss, "train_seconds": entry.train_seconds}
        | {f"valid_{name}": value for name, value in entry.valid.items() if spec.stage != "race"}
        for entry in history
    ]
    storage.write_table(spec.layout.history(spec.trial), as_table(rows, history_schema(task)))


def use_threads(count: int) -> None:
    import numba
    import torch

    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[name] = str(count)
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    _thread_pools().limit(limits=count)
    torch.set_num_threads(count)


@lru_cache(1)
def _thread_pools() -> Any:
    """Finding the pools takes a tenth of a second, so it is done once. Libraries loaded later read the environment."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _load(task: Task, prepared: Location, worker: Worker) -> Any:
    """A process keeps the data of its last trial for the next."""
    key = (prepared.path, worker)
    if key not in _loaded:
        _loaded.clear()
        # One of several workers reads its own shards only, so it has nothing to share with its neighbours.
        if storage.is_local(prepared) or worker.count > 1:
            _loaded[key] = task.load(prepared, worker), None
        else:
            lease = Lease(cache_folder() / "copies" / prepared.path.rpartition("/")[2])
            _loaded[key] = task.load(_node_copy(prepared, lease), worker), lease
    return _loaded[key][0]


def _node_copy(prepared: Location, lease: Lease) -> Location:
    """Download the shards once for all the trials on this node."""
    folder, unfinished = lease.entry / "whole", lease.entry / "partial"
    with FileLock(lease.entry / ".downloading"):
        if not folder.exists():
            for file in prepared.filesystem.get_file_info(fs.FileSelector(prepared.path, recursive=True)):
                if file.is_file:
                    target = storage.locate(unfinished / file.path.removeprefix(prepared.path + "/"))
                    storage.copy(Location(prepared.filesystem, file.path), target)
            unfinished.rename(folder)
            lease.evict_others()
    return storage.locate(folder)
