"""Final trials of given settings: one on Ray Train workers, or many side by side."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from pipelines.base import progress
from pipelines.base.errors import UserError
from pipelines.engine.driver import Driver
from pipelines.engine.trials.spec import Outcome, Spec
from pipelines.runs.writer import TrialPlan


def begin(driver: Driver, seeds: int) -> list[TrialPlan]:
    """Check the order's settings, write the run folder, and plan the trials that are still to run."""
    for settings in driver.settings:
        driver.task.check(settings, driver.prepared(settings).summary)
    driver.begin()
    plans = [plan for settings in driver.settings for plan in driver.unfinished_finals(settings.model_dump(), seeds)]
    return list({plan.trial: plan for plan in plans}.values())


def train_on_workers(driver: Driver, plan: TrialPlan) -> None:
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
