"""`train`: final trials of settings that the user chose."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from pipelines.base import progress, storage
from pipelines.base.errors import GeoswiftError, UserError
from pipelines.base.settings import given_values, resolve
from pipelines.base.storage import PathOrUri
from pipelines.cluster.resources import demand_of, narrowed_to_free
from pipelines.engine.driver import Driver, Order, driving
from pipelines.engine.trials.spec import Outcome, Spec
from pipelines.runs import Run
from pipelines.runs.writer import TrialPlan
from pipelines.tasks.registry import get_task


def train(
    task: str,
    data: PathOrUri,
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
    order = Order(found, "train", data, out, [given_values(found, settings)], resolve, demand, widen=cpus is None)
    with driving(order) as driver:
        for plan in _begin(driver, seeds=1):
            if order.widen:
                driver.demand = narrowed_to_free(driver.demand)
            _train_on_workers(driver, plan)
        row = driver.writer.rows[max(driver.writer.rows)]
        if row["status"] == "diverged":
            raise GeoswiftError(f"The training diverged ({row['error']}); try gentler settings in another --out.")
        if row["status"] == "failed":
            trace = storage.show(driver.layout.traceback(row["trial"]))
            raise GeoswiftError(f"The training failed ({row['error']}); the details are in {trace}.")
    return Run(driver.layout.root)


def train_many(
    task: str,
    data: PathOrUri,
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
    found = get_task(task)
    given = [given_values(found, settings) for settings in grid]
    with driving(Order(found, "train", data, out, given, resolve, demand_of(1, cpus, gpu))) as driver:
        from pipelines.engine.trials.tuner import run_trials

        if plans := _begin(driver, seeds):
            run_trials(_Queue(driver, plans, completed), driver.demand, driver.concurrency)
    return Run(driver.layout.root)


def _begin(driver: Driver, seeds: int) -> list[TrialPlan]:
    for settings in driver.settings:
        driver.task.check(settings, driver.prepared(settings).summary)
    driver.begin()
    plans = [plan for settings in driver.settings for plan in driver.unfinished_finals(settings.model_dump(), seeds)]
    return list({plan.trial: plan for plan in plans}.values())


def _train_on_workers(driver: Driver, plan: TrialPlan) -> None:
    from pipelines.engine.trials.workers import run_on_workers

    spec, row = driver.spec(plan), None
    progress.say(f"Training on {spec.demand}")
    with _showing_epochs(driver, spec):
        while row is None:
            outcome = run_on_workers(spec)
            row = driver.record(spec, outcome)
    if outcome.user_error:
        raise UserError(outcome.error)
    if outcome.status == "complete":
        progress.say(driver.describe(row))


@contextmanager
def _showing_epochs(driver: Driver, spec: Spec) -> Iterator[None]:
    done, objective = threading.Event(), driver.writer.objective

    def watch() -> None:
        with progress.live() as show:
            while not done.wait(1.0):
                with suppress(OSError):
                    history = driver.history(spec.trial)
                    if not history:
                        show("Waiting for the workers to start and finish an epoch")
                        continue
                    values = [row[objective] for row in history if row[objective] is not None]
                    best = f", best {objective} {max(values):.4f}" if values else ""
                    loss = history[-1]["loss"]
                    show(f"Epoch {len(history)} of at most {spec.settings['epochs']}, loss {loss:.4g}{best}")

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class _Queue:
    """A schedule of trials that are all known beforehand."""

    def __init__(self, driver: Driver, plans: Sequence[TrialPlan], completed: Callable[[Spec], None] | None) -> None:
        self._completed = completed
        # Making a spec may prepare data, which needs CPUs that running trials would hold.
        self._driver, self._waiting = driver, deque(driver.spec(plan) for plan in plans)

    def next(self) -> Spec | None:
        return self._waiting.popleft() if self._waiting else None

    def ended(self, spec: Spec, outcome: Outcome) -> None:
        if self._completed and outcome.status == "complete":
            self._completed(spec)
        if (row := self._driver.record(spec, outcome)) is None:
            self._waiting.appendleft(spec)
        else:
            writer = self._driver.writer
            progress.say(f"[{len(writer.rows)}/{len(writer.plans)}] {self._driver.describe(row)}")

    def tick(self, running: int) -> None:
        pass
