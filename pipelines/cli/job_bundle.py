"""What travels with a job: our code, and the small local files that its command names."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import typer

from pipelines.api.auto import with_ensemble
from pipelines.api.searching import check_counts, seconds_in
from pipelines.base import progress, storage
from pipelines.base.errors import UserError
from pipelines.base.imports import ROOT
from pipelines.base.settings import given_values, read_options, resolve, resolve_for_data
from pipelines.cli.commands import app
from pipelines.cluster.resources import demand_of
from pipelines.data.datasets import PUBLIC_SETS, find_local
from pipelines.data.reading import list_files
from pipelines.engine.space import checked_models, checked_space
from pipelines.reproduce import find_reproduction
from pipelines.tasks import own
from pipelines.tasks.registry import get_task

MOST_BYTES = 90 * 2**20
"""Ray's uploads stop at 100 MiB, and the code needs room too."""

_PACKAGES = ("geoselect", "swift", "pipelines")
_COMMANDS = ("auto", "train", "search", "reproduce")


def pack(arguments: Sequence[str], folder: Path) -> list[str]:
    """Fill `folder`, the job's working directory, and return the command line to run in it.

    Mistakes that can be seen from here are refused here, not minutes later on the cluster.
    """
    if not arguments or arguments[0] not in _COMMANDS:
        raise UserError("Give the job after `--`: auto, train, search or reproduce, without the word geoswift.")
    command = typer.main.get_group(app).commands[arguments[0]]
    try:
        values = command.make_context(arguments[0], list(arguments[1:])).params
    except typer.TyperException as error:
        raise UserError(f"{error.format_message().rstrip('.')}. See geoswift {arguments[0]} --help.") from None
    for value in values.values():
        for text in value if isinstance(value, list | tuple) else [value]:
            if "://" in str(text):
                storage.refuse_credentials(str(text))
    _require_shared("--out", values["out"], "would be deleted with the job's own folder")
    if arguments[0] == "reproduce":
        find_reproduction(values["name"])
    else:
        _check_options(arguments[0], values)
        values |= _pack_inputs(arguments[0], values, folder)
    for package in _PACKAGES:
        source = Path(ROOT, package)
        shutil.copytree(source, folder / package, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
    return [arguments[0], *(word for param in command.params for word in _words(param, values[str(param.name)]))]


def _check_options(command: str, values: dict[str, Any]) -> None:
    workers = 1 if values["workers"] is None else values["workers"]
    demand_of(workers, values.get("cpus"), values["gpu"], values.get("trials_per_gpu", 1))
    if values.get("time") is not None:
        seconds_in(values["time"])
    if command == "search":
        check_counts(values["trials"], values["parallel"], values["seeds"])
        _require_shared("--start-from", values["start_from"], "does not travel with the job")


def _require_shared(flag: str, place: str | None, fate: str) -> None:
    if place is not None and "://" not in place and not os.path.isabs(place):
        raise UserError(
            f"{flag} {place} {fate}; give an s3:// URI, or an absolute path on a disk that all nodes share."
        )


def _words(param: Any, value: Any) -> list[str]:
    if param.param_type_name == "argument":
        return [value]
    if isinstance(value, bool):
        return list(param.opts if value else param.secondary_opts)[:1]
    return [f"{param.opts[0]}={entry}" for entry in (value or () if param.multiple else [value]) if entry is not None]


_SIDE_FILES = "features", "types", "false_triples"


def _pack_inputs(command: str, values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Copy the config file and the data; return the arguments that name the copies."""
    task, config = get_task(values["task"]), Path(values["config"]) if values["config"] else None
    given, space = read_options(config, values["assignments"] or [])
    pinned = given_values(task, given)
    if command == "search":
        checked_models(task, values["models"] or (), pinned, checked_space(task, space, pinned))
    settings = (resolve if command == "train" else resolve_for_data)(
        task,
        with_ensemble(task, pinned) if command == "auto" else task.with_model(pinned) if command == "train" else pinned,
    )
    for name in own.named_in(pinned, *space.get("model", ()), *(values.get("models") or ())):
        _pack_module(name, folder)
    changed = {}
    if config:
        changed["config"] = "job-config.yaml"
        shutil.copyfile(config, folder / changed["config"])

    named = values["data"]
    data = None if "://" in named else find_local(named)
    if data is None or not storage.is_local(data):
        if data is None and "://" not in named and not os.path.isabs(named) and named.lower() not in PUBLIC_SETS:
            raise UserError(f"Found no data at {named}; give a local path, a URI, or an absolute path on the cluster.")
        for file in (Path(str(value)) for name, value in pinned.items() if value and name.endswith(_SIDE_FILES)):
            if os.path.isfile(file) and not file.is_absolute() and ".." not in file.parts:
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, folder / file)
        return changed
    besides = [file for each in task.ensemble_files(data, settings).values() for file in list_files(each)]
    files = [Path(file.path) for file in (*task.inputs(data, settings), *besides) if storage.is_local(file)]
    root = Path(data.path)
    copies = {target: file for file in files for target in _targets(file, root)}
    if (size := sum(file.stat().st_size for file in copies.values())) > MOST_BYTES:
        if not os.path.isabs(named) and named.lower() not in PUBLIC_SETS:
            raise UserError(
                f"{named} has {size / 2**20:,.0f} MiB, and at most {MOST_BYTES >> 20} MiB travel with a job; "
                "copy it to S3 and give its s3:// URI, or to a disk that all nodes share and give its absolute path."
            )
        progress.say(f"{named} is too large to travel with the job; the cluster must find it under the same name")
        return changed
    for file in sorted(set(files) - set(copies.values())):
        progress.say(f"{file} is outside the current folder and does not travel; the cluster must have it too")
    for target, file in copies.items():
        (folder / target).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / target)
    return {**changed, "data": f"job-data/{root.name}"}


def _pack_module(name: str, folder: Path) -> None:
    """The file or the package of a user's own model, unless it is installed: then the cluster must have it too."""
    own.import_modules([name])
    top = sys.modules[re.split("[.:]", name)[0]]
    source = Path(next(iter(getattr(top, "__path__", ())), top.__file__ or ""))
    if source.is_relative_to(sys.prefix):
        progress.say(f"{top.__name__} is installed here and does not travel; the cluster must have it too")
    elif source.is_file():
        shutil.copyfile(source, folder / source.name)
    else:
        for file in source.rglob("*.py"):
            (target := folder / file.relative_to(source.parent)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)


def _targets(file: Path, data: Path) -> list[Path]:
    """A setting names a file relative to the data or to the current folder, so it keeps its place from both."""
    file, here = Path(os.path.normpath(file)), Path.cwd()
    targets = [Path("job-data", file.relative_to(data.parent))] if file.is_relative_to(data.parent) else []
    found_beside = file.is_relative_to(data) or (data.is_file() and data.parent == here)
    if file.is_relative_to(here) and not found_beside:
        targets.append(file.relative_to(here))
    return targets
