"""Filling this machine's cache of compiled kernels."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pkgutil import resolve_name

from pipelines.base import progress, storage
from pipelines.base.settings import Value, resolve
from pipelines.base.storage import Location
from pipelines.cluster import lone
from pipelines.cluster.start import this_machine
from pipelines.engine.preparing import data_hash_of, prepare
from pipelines.engine.trials.loop import use_threads
from pipelines.tasks.contract import Task, Worker
from pipelines.tasks.registry import TASKS, get_task, task_reference

Example = tuple[str, Path, Mapping[str, Value]]
"""A task's name, its small data, and settings."""


def compile_kernels(examples: Sequence[Example], cache: Location) -> None:
    """Train each example for one epoch, a CPU each. Its data is prepared into `cache`."""
    progress.say("Compiling the kernels, which takes under a minute the first time")
    with ThreadPoolExecutor(int(this_machine()[0]["CPU"])) as pool:
        started = []
        # Ranking goes last, since most of its kernels are those of links.
        for name, path, given in sorted(examples, key=lambda example: example[0] == "rank"):
            task, data, values = get_task(name), storage.locate(path), {**given, "epochs": 1}
            settings = resolve(task, values)
            data_hash = data_hash_of(data, task.inputs(data, settings))
            where = prepare(task, data, settings, data_hash, cache, cluster=False).location
            started.append(pool.submit(lone.call, _one_epoch, task_reference(name), where, values, hear=progress.say))
        for each in started:
            each.result()


def _one_epoch(_: Callable[[str], None], reference: str, prepared: Location, values: Mapping[str, Value]) -> None:
    task: Task = resolve_name(reference)
    use_threads(1)
    list(task.start(task.load(prepared, Worker()), resolve(task, values), Worker()).epochs())


def compile_defaults() -> None:
    """What `train` needs by default, for every task. A dense graph gets a pool with `C`, and a sparse one does not."""
    with tempfile.TemporaryDirectory(prefix="geoswift-") as folder:
        examples = [(name, *get_task(name).demo(Path(tempfile.mkdtemp(dir=folder)))) for name in TASKS]
        examples += [(name, path, {**given, "pool": "C8"}) for name, path, given in examples if name == "link"]
        compile_kernels(examples, storage.locate(Path(folder, "prepared")))
