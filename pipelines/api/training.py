"""`train`: final trials of settings that the user chose."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pipelines.base import storage
from pipelines.base.errors import GeoswiftError
from pipelines.base.settings import given_values, resolve
from pipelines.base.storage import PathOrUri
from pipelines.cluster.resources import demand_of, narrowed_to_free
from pipelines.data.frames import Data, as_file
from pipelines.engine import finals
from pipelines.engine.driver import Order, driving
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
    """Train one model with Ray Train, test it, and keep it in the run folder `out`. The same call again resumes.

    Each of the `workers` holds `cpus` CPUs (by default as many as are free, up to 16) and, with `gpu`, one GPU.
    Raises `UserError` for bad input, and `GeoswiftError` if the training diverges or fails.
    """
    found = get_task(task)
    demand = demand_of(workers, cpus, gpu)
    order = Order(found, "train", out, [given_values(found, settings)], resolve, demand, widen=cpus is None)
    with as_file(data, "data") as path, driving(order, path) as driver:
        for plan in finals.begin(driver, seeds=1):
            if order.widen:
                driver.demand = narrowed_to_free(driver.demand)
            finals.train_on_workers(driver, plan)
        row = driver.writer.rows[max(driver.writer.rows)]
        if row["status"] == "diverged":
            raise GeoswiftError(f"The training diverged ({row['error']}); try gentler settings in another --out.")
        if row["status"] == "failed":
            trace = storage.show(driver.layout.traceback(row["trial"]))
            raise GeoswiftError(f"The training failed ({row['error']}); the details are in {trace}.")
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

    A trial that diverges or fails leaves its row, and the others go on. `completed` is called for each
    trial that completes, before its model can be dropped for a better one.
    """
    found, demand = get_task(task), demand_of(1, cpus, gpu)
    order = Order(found, "train", out, [given_values(found, settings) for settings in grid], resolve, demand)
    with as_file(data, "data") as path, driving(order, path) as driver:
        from pipelines.engine.trials.tuner import run_trials

        if plans := finals.begin(driver, seeds):
            run_trials(finals.Queue(driver, plans, completed), driver.demand, driver.concurrency)
    return Run(driver.layout.root)
