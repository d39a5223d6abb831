"""`auto`: the best model that can be made in a given time."""

from __future__ import annotations

from collections.abc import Mapping
from time import time as now
from typing import Any

from pipelines.api.searching import seconds_in
from pipelines.base.errors import require_counts
from pipelines.base.settings import Value, given_values, resolve_for_data
from pipelines.base.storage import PathOrUri
from pipelines.cluster.resources import demand_of
from pipelines.data.frames import Data, as_file
from pipelines.engine.auto import Auto
from pipelines.engine.driver import Order, driving
from pipelines.runs import Run
from pipelines.tasks.contract import Task
from pipelines.tasks.registry import get_task


def auto(
    task: str,
    data: Data,
    *,
    out: PathOrUri,
    time: str = "10m",
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
    gpu: bool = False,
) -> Run:
    """Make the best model that there is `time` for, and keep it in the run folder `out` with all its trials.

    It trains the simplest baseline and the default model, searches, combines the best different trials where the task
    can, and keeps what validates best. The same call again resumes it, and a longer `time` extends it.
    `settings` are pinned. The `workers` train side by side and share the CPUs; with `gpu`, each holds one GPU.
    """
    return auto_since(now(), task, data, out, time, settings, workers, gpu)


def auto_since(
    began: float,
    name: str,
    data: Data,
    out: PathOrUri,
    time: str,
    settings: Mapping[str, Any] | None,
    workers: int | None,
    gpu: bool,
) -> Run:
    """`auto` for a command that `began` earlier, in seconds since 1970."""
    task, budget = get_task(name), seconds_in(time)
    require_counts(workers=workers)
    given = given_values(task, settings)
    demand = demand_of(1, None, gpu)
    order = Order(task, "auto", out, [with_ensemble(task, given)], resolve_for_data, demand, parallel=workers)
    with as_file(data, "data") as path, driving(order, path) as driver:
        Auto(driver, budget, began, any_model="model" not in given).run()
    return Run(driver.layout.root)


def with_ensemble(task: Task, given: Mapping[str, Value]) -> dict[str, Value]:
    """The settings of the first choice, which is the task's ensemble unless they name a model."""
    ensemble = next(filter(task.is_ensemble, task.models), None)
    return {"model": ensemble, **given} if ensemble else dict(given)
