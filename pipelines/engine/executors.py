"""A run is a list of stages. An executor runs their pieces: in this process, in a child process or on Ray."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from pipelines.base import progress
from pipelines.cluster.resources import Demand, narrowed_to_free
from pipelines.engine.queue import Queue
from pipelines.engine.trials import loop
from pipelines.engine.trials.spec import Outcome, Schedule, Spec, outcome_of
from pipelines.tasks.contract import Worker

Executor = Callable[[Schedule], None]
"""Runs what a schedule gives, until it has nothing more and every piece has ended."""


def run_stages(stages: Iterable[Queue], executor: Executor, watch: Callable[[], None] = lambda: None) -> None:
    """One after another, on the same workers and under one line of progress. `watch` may stop them by raising."""
    schedule, done = _InTurn(stages, watch), threading.Event()

    def display() -> None:
        with progress.live() as show:
            while not done.wait(1.0):
                with suppress(OSError):
                    show(schedule.status())

    thread = threading.Thread(target=display, daemon=True)
    thread.start()
    try:
        executor(schedule)
    finally:
        done.set()
        thread.join()


class _InTurn:
    """Each stage is made when the one before it has ended, so it can build on those results."""

    def __init__(self, stages: Iterable[Queue], watch: Callable[[], None]) -> None:
        self._stages = iter(stages)
        self._watch = watch
        self._stage = next(self._stages, None)

    def next(self) -> Spec | None:
        while self._stage is not None:
            if (spec := self._stage.next()) or self._stage.running:
                return spec
            self._stage = next(self._stages, None)
        return None

    def ended(self, spec: Spec, outcome: Outcome) -> None:
        assert self._stage is not None
        self._stage.ended(spec, outcome)

    def tick(self, running: int) -> None:
        self._watch()
        if self._stage is not None:
            self._stage.tick(running)

    def status(self) -> str:
        return stage.status() if (stage := self._stage) else "Ending"


def _one_at_a_time(run: Callable[[Spec], Outcome], schedule: Schedule) -> None:
    while (spec := schedule.next()) is not None:
        schedule.ended(spec, run(spec))
        schedule.tick(0)


def in_this_process(schedule: Schedule) -> None:
    def run(spec: Spec) -> Outcome:
        began = time.perf_counter()
        try:
            return loop.run_trial(spec, Worker())
        except Exception as error:
            return outcome_of(error, time.perf_counter() - began)

    _one_at_a_time(run, schedule)


def in_a_child_process(schedule: Schedule) -> None:
    from pipelines.engine.trials.in_child import run_in_child

    _one_at_a_time(run_in_child, schedule)


def on_ray_train(schedule: Schedule, *, flexible: bool) -> None:
    """`flexible` workers do with fewer CPUs where others hold some."""
    from pipelines.engine.trials.workers import run_on_workers

    def run(spec: Spec) -> Outcome:
        while True:
            spec = replace(spec, demand=narrowed_to_free(spec.demand)) if flexible else spec
            if (outcome := run_on_workers(spec, patient=not flexible or spec.demand.cpus == 1)).status != "unplaced":
                return outcome
            progress.say("The workers found no room; asking for fewer CPUs")

    _one_at_a_time(run, schedule)


def on_ray_tune(schedule: Schedule, demand: Demand, concurrency: Callable[[], int]) -> None:
    from pipelines.engine.trials import tuner

    tuner.run_trials(schedule, demand, concurrency)
