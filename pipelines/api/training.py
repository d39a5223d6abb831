"""`train`: final trials of settings that the user chose."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pipelines.base.errors import UserError
from pipelines.base.settings import given_values, resolve
from pipelines.base.storage import PathOrUri
from pipelines.cluster.resources import demand_of
from pipelines.data.frames import Data, as_file
from pipelines.engine.driver import Order, driving
from pipelines.engine.training import train_grid, train_one
from pipelines.engine.trials.spec import Spec
from pipelines.runs import Run
from pipelines.tasks.registry import get_task


def train(
    task: str,
    data: Data,
    *,
    out: PathOrUri,
    settings: Mapping[str, Any] | None = None,
    workers: int = 1,
    gpu: bool = False,
    cpus: int | None = None,
) -> Run:
    """Train one model, test it, and keep it in the run folder `out`. The same call again resumes.

    Each of the `workers` holds `cpus` CPUs (by default as many as are free, up to 16) and, with `gpu`, one GPU.
    They are Ray Train's; but where no Ray runs, one worker on CPUs is a plain child process, which starts sooner.
    With `model=jury` the experts train side by side, and share the CPUs.
    Raises `UserError` for bad input, and `GeoswiftError` if the training diverges or fails.
    """
    found = get_task(task)
    demand = demand_of(workers, cpus, gpu)
    given = found.with_model(given_values(found, settings))
    order = Order(found, "train", out, [given], resolve, demand, widen=cpus is None, by_data=True)
    if order.given[0].get("update_epochs") is not None:
        raise UserError("update_epochs is a setting of geoswift update; set epochs.")
    return train_in_order(order, data)


def train_in_order(order: Order, data: Data) -> Run:
    with as_file(data, "data") as path, driving(order, path) as driver:
        train_one(driver)
    return Run(driver.layout.root)


def train_many(
    task: str,
    data: Data,
    *,
    out: PathOrUri,
    grid: Sequence[Mapping[str, Any]],
    seeds: int = 1,
    gpu: bool = False,
    cpus: int | None = None,
    completed: Callable[[Spec], None] | None = None,
) -> Run:
    """One final trial for each entry of `grid` and each seed, side by side on reused processes.

    No default follows the data. A trial that diverges or fails leaves its row, and the others go on.
    `completed` is called for each trial that completes, before its model can be dropped for a better one.
    """
    found, demand = get_task(task), demand_of(1, cpus, gpu)
    order = Order(found, "train", out, [given_values(found, settings) for settings in grid], resolve, demand)
    with as_file(data, "data") as path, driving(order, path) as driver:
        train_grid(driver, seeds, completed)
    return Run(driver.layout.root)
