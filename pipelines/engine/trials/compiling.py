"""Filling this machine's cache of compiled kernels."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pkgutil import resolve_name

from geoselect.retrieval.stages import run_stages
from pipelines.base import progress, storage
from pipelines.base.settings import Value, resolve
from pipelines.base.storage import Location
from pipelines.cluster import child_process
from pipelines.cluster.start import this_machine
from pipelines.engine.preparing import Prepared, data_hash_of, prepare
from pipelines.engine.trials.loop import use_threads
from pipelines.tasks.contract import Task, Trained, Worker
from pipelines.tasks.registry import TASKS, get_task, task_reference

Example = tuple[str, Path, Mapping[str, Value]]
"""A task's name, its small data, and settings."""
Plan = Sequence[Mapping[str, Value]]


def compile_kernels(examples: Sequence[Example], cache: Location) -> None:
    """Train each example for one epoch, a CPU each. Its data is prepared into `cache`."""
    progress.say("Compiling the kernels, which takes a minute or two the first time")
    with ThreadPoolExecutor(int(this_machine()[0]["CPU"])) as pool:
        started = []
        # Ranking goes last, since most of its kernels are those of links.
        for name, path, given in sorted(examples, key=lambda example: example[0] == "rank"):
            task, data, values = get_task(name), storage.locate(path), {**given, "epochs": 1}
            settings = resolve(task, values)
            data_hash = data_hash_of(data, task.inputs(data, settings))
            prepared = prepare(task, data, settings, data_hash, cache, cluster=False)
            plan = task.plan(values, prepared.summary) if task.is_ensemble(values.get("model")) else [values]
            started.append(pool.submit(_train_apart, name, prepared, plan))
        for training in started:
            training.result()


def _train_apart(name: str, prepared: Prepared, plan: Plan) -> None:
    child_process.call(_train, task_reference(name), prepared.location, plan, hear=progress.say)


def _train(_: Callable[[str], None], reference: str, prepared: Location, plan: Plan) -> None:
    task: Task = resolve_name(reference)
    use_threads(1)
    data, members = task.load(prepared, Worker()), list[Trained]()
    for settings in (resolve(task, values) for values in plan):
        if task.is_ensemble(settings.model):
            run_stages(task.combining().fitting(data, settings, members, {}, final=True).stages)
        else:
            list((training := task.start(data, settings, Worker())).epochs())
            members.append(Trained(training.model(), settings))


def compile_defaults() -> None:
    """What `auto` needs, for every task. A dense graph gets a pool with `C`, and a sparse one does not."""
    with tempfile.TemporaryDirectory(prefix="geoswift-") as folder:
        examples = [(name, *get_task(name).demo(Path(tempfile.mkdtemp(dir=folder)))) for name in TASKS]
        examples += [(name, path, {**given, "pool": "C8"}) for name, path, given in examples if name == "link"]
        examples += [
            (name, path, {"model": model})
            for name, path, _ in examples[: len(TASKS)]
            for model in filter(get_task(name).is_ensemble, get_task(name).models)
        ]
        compile_kernels(examples, storage.locate(Path(folder, "prepared")))
