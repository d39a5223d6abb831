"""Filling this machine's cache of compiled kernels, so that trials side by side do not each compile the same ones."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name

import ray

from pipelines.base import storage
from pipelines.base.settings import Value, resolve
from pipelines.base.storage import Location
from pipelines.engine.preparing import data_hash_of, prepare
from pipelines.engine.trials.loop import use_threads
from pipelines.tasks.contract import Task, Worker
from pipelines.tasks.registry import get_task, task_reference


def compile_kernels(examples: Mapping[str, tuple[Path, Mapping[str, Value]]]) -> None:
    """Train each task for one epoch on its small data and settings, a CPU each. Ray must be running, embedded."""
    cache, started = storage.locate(storage.cache_folder() / "prepared"), []
    for name, (path, given) in examples.items():
        task, data, values = get_task(name), storage.locate(path), {**given, "epochs": 1}
        settings = resolve(task, values)
        data_hash = data_hash_of(data, task.inputs(data, settings))
        prepared = prepare(task, data, settings, data_hash, cache, cluster=False)
        started.append(ray.remote(_one_epoch).remote(task_reference(name), prepared.location, values))
    ray.get(started)


def _one_epoch(reference: str, prepared: Location, values: Mapping[str, Value]) -> None:
    task: Task = resolve_name(reference)
    use_threads(1)
    list(task.start(task.load(prepared, Worker()), resolve(task, values), Worker()).epochs())
