"""Prepared data: written once by the task with Ray Data, and found again by its content."""

from __future__ import annotations

import functools
import hashlib
import inspect
import json
import logging
import os
import posixpath
import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from pipelines.base import progress, storage
from pipelines.base.cache import Lease
from pipelines.base.errors import UserError
from pipelines.base.storage import Location
from pipelines.base.version import own_version
from pipelines.cluster.start import ray_session
from pipelines.data import encoders
from pipelines.engine.parent import Parent
from pipelines.tasks.contract import Summary, Task


@dataclass(frozen=True)
class Prepared:
    location: Location
    summary: Summary
    data_hash: str
    lease: Lease | None = None
    """In this machine's cache, the data stays for as long as this object lives."""


def content_hash(files: Sequence[Location]) -> str:
    """The same for the same bytes, wherever they lie."""
    whole = hashlib.sha256()
    for file in files:
        try:
            with file.filesystem.open_input_stream(file.path, compression=None) as stream:
                whole.update(hashlib.file_digest(stream, "sha256").digest())
        except OSError as error:
            raise UserError(f"Cannot read {storage.show(file)}: {error}") from error
    return whole.hexdigest()[:16]


def data_hash_of(data: Location, files: Sequence[Location]) -> str:
    """In a folder the names count too: a document's folder is its class, and its name is its id."""
    inside = [file.path.removeprefix(data.path + "/") for file in files if file.path.startswith(data.path + "/")]
    content = content_hash(files)
    return hashlib.sha256(json.dumps([content, inside]).encode()).hexdigest()[:16] if inside else content


def data_settings(task: Task, settings: Any) -> str:
    return json.dumps({name: getattr(settings, name) for name in sorted(task.data_settings)})


def _cache_key(task: Task, data: Location, settings: Any, data_hash: str) -> str:
    # Names carry meaning too: a file's ending is its format, and a document's folder is its label.
    base = data.path if storage.kind(data).name == "Directory" else posixpath.dirname(data.path)
    names = [posixpath.relpath(file.path, base) for file in task.inputs(data, settings)]
    code = _code_hash(Path(inspect.getfile(type(task))).parent)
    parts = [own_version(), code, data_hash, names, data_settings(task, settings), encoders.is_installed()]
    return f"{task.name}-{hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]}"


@functools.cache
def _code_hash(task_folder: Path) -> str:
    """In a checkout the code changes while the version does not."""
    own = Path(__file__).parent.parent
    # Which of a library's files a preparation runs is easily missed, so all count.
    folders = (
        task_folder,
        own / "tasks",
        own / "data",
        own / "base",
        own.with_name("geoselect"),
        own.with_name("swift"),
    )
    return content_hash([storage.locate(file) for folder in folders for file in sorted(folder.rglob("*.py"))])


def prepare(
    task: Task,
    data: Location,
    settings: Any,
    data_hash: str,
    cache: Location,
    *,
    cluster: bool,
    parent: Parent | None = None,
) -> Prepared:
    """Starts Ray if it is needed and not running. With a `parent`, `data` holds the additions to its own."""
    content = data_hash if parent is None else f"{data_hash}-{parent.record['weights_hash']}"
    entry = storage.child(cache, _cache_key(task, data, settings, content))
    lease = None if cluster else Lease(Path(entry.path))
    # Each attempt has its own folder, which this file names once it is whole: two drivers may share a cache.
    record = storage.child(entry, "prepared.json")
    if (stored := storage.read_hint(record)) is None:
        progress.say("Preparing the data")
        name = uuid.uuid4().hex
        out, staged = storage.child(entry, name), storage.child(entry, f"{name}-input")
        try:
            source = _within_reach(task, data, settings, staged) if cluster and parent is None else data
            summary = parent.prepare(task, data, settings, out) if parent else _run_task(task, source, settings, out)
            stored = {"folder": name, "summary": asdict(summary)}
            storage.write_json(record, stored)
        except BaseException:
            storage.remove(out)
            raise
        finally:
            storage.remove(staged)
            # Or the driver would keep gigabytes that a worker on this machine needs.
            pa.default_memory_pool().release_unused()
    if lease:
        lease.evict_others()
    return Prepared(storage.child(entry, stored["folder"]), Summary(**stored["summary"]), data_hash, lease)


def quiet_ray_data() -> None:
    import ray.data

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)


def _run_task(task: Task, data: Location, settings: Any, out: Location) -> Summary:
    out.filesystem.create_dir(out.path)
    if task.is_small(data, settings):
        return task.prepare(data, settings, out)
    with ray_session():
        return _run_on_ray(task, data, settings, out)


def _run_on_ray(task: Task, data: Location, settings: Any, out: Location) -> Summary:
    import ray

    quiet_ray_data()
    try:
        return task.prepare(data, settings, out)
    except ray.exceptions.RayTaskError as error:
        cause: BaseException | None = error.cause
        while cause is not None and (isinstance(cause, ray.exceptions.RayError) or not isinstance(cause, UserError)):
            cause = getattr(cause, "cause", None) or cause.__cause__
        raise cause or error from None


def _within_reach(task: Task, data: Location, settings: Any, staged: Location) -> Location:
    """The data where every node can read it: a copy beside the shards, if it is on the driver's own disk."""
    from pipelines.cluster.reach import nodes_blind_to

    files = task.inputs(data, settings)
    if not storage.is_local(data):
        if blind := nodes_blind_to([data]):
            raise UserError(
                f"{len(blind)} node(s), such as {blind[0]}, cannot read {storage.show(data)}; give them keys."
            )
        return data
    # Nodes that start later see neither a job's own folder nor, where runs go to an object store, any disk of ours.
    travelled = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ and Path(data.path).is_relative_to(Path.cwd())
    if storage.is_local(staged) and not travelled and not nodes_blind_to([data]):
        return data
    parent = posixpath.dirname(data.path)
    for file in files:
        # Settings name files relative to the data, so those beside it keep their place too.
        if storage.is_local(file) and not (name := posixpath.relpath(file.path, parent)).startswith("../"):
            storage.copy(file, storage.child(staged, name))
    return storage.child(staged, posixpath.basename(data.path))
