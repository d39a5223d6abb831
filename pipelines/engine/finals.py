"""Final trials of given settings: one on its own workers, or many side by side."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from pipelines.base import progress, storage
from pipelines.base.errors import GeoswiftError, UserError
from pipelines.engine.driver import Driver
from pipelines.engine.trials.spec import Outcome, Spec
from pipelines.runs.layout import RunLayout
from pipelines.runs.writer import TrialPlan
from pipelines.tasks.contract import JURY, Row, is_refitted

_BEFORE_AN_EPOCH = "Waiting for the workers to start, compile what is new to them, and finish an epoch"


def begin(driver: Driver, seeds: int) -> list[TrialPlan]:
    """Check the order's settings, write the run folder, and plan the trials that are still to run."""
    for settings in driver.settings:
        if settings.model != JURY:
            driver.task.check(settings, driver.prepared(settings).summary)
    driver.begin()
    plans = [plan for settings in driver.settings for plan in driver.unfinished_finals(settings.model_dump(), seeds)]
    return list({plan.trial: plan for plan in plans}.values())


def train_on_workers(driver: Driver, plan: TrialPlan) -> None:
    if driver.is_lone:
        from pipelines.engine.trials.alone import run_alone as run
    else:
        from pipelines.engine.trials.workers import run_on_workers as run

    spec, row = driver.spec(plan), None
    progress.say(f"Training on {spec.demand}")
    with showing_epochs(driver, [plan]):
        while row is None:
            outcome = run(spec)
            row = driver.record(spec, outcome)
    if outcome.user_error:
        raise UserError(outcome.error)
    if outcome.status == "complete":
        progress.say(driver.describe(row))


def require_complete(layout: RunLayout, row: Row, what: str = "The training") -> None:
    if row["status"] == "diverged":
        raise GeoswiftError(f"{what} diverged ({row['error']}); try gentler settings in another --out.")
    if row["status"] == "failed":
        trace = storage.show(layout.traceback(row["trial"]))
        raise GeoswiftError(f"{what} failed ({row['error']}); the details are in {trace}.")


@contextmanager
def showing_epochs(driver: Driver, plans: Sequence[TrialPlan]) -> Iterator[None]:
    done, objective = threading.Event(), driver.writer.objective

    def states() -> Iterator[str]:
        for plan in plans:
            if plan.trial not in driver.writer.rows and (history := driver.history(plan.trial)):
                values = [row[objective] for row in history if row[objective] is not None]
                best = f", best {objective} {max(values):.4f}" if values else ""
                name = f"{plan.settings['model']}: epoch" if len(plans) > 1 else "Epoch"
                loss = history[-1]["loss"]
                most = plan.settings.get("update_epochs") or plan.settings["epochs"]
                limit = f"of at most {most}" + " and a refit" * is_refitted(plan.settings)
                yield f"{name} {len(history)} {limit}, loss {loss:.4g}{best}"

    def watch() -> None:
        with progress.live() as show:
            while not done.wait(1.0):
                with suppress(OSError):
                    show("; ".join(states()) or _BEFORE_AN_EPOCH)

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class Queue:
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
