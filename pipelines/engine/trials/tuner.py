"""Many trials on Ray Tune. Tune places them and reuses their processes; the run folder is the only record."""

from __future__ import annotations

import logging
import os
import signal
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from pipelines.cluster.gpus import free_gpu_memory
from pipelines.cluster.resources import Demand
from pipelines.cluster.start import environment
from pipelines.engine.trials.loop import run_trial, use_threads
from pipelines.engine.trials.spec import Outcome, Schedule, Spec, outcome_of
from pipelines.tasks.contract import Row, Worker


class _Box:
    """Keeps Tune from flattening, copying and logging what it only has to carry."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def __deepcopy__(self, memo: Any) -> _Box:
        return self


def _metrics(spec: Spec, outcome: Outcome) -> Row:
    """What Tune is told of a trial, under the names of its row."""
    return {"trial": spec.trial, "stage": spec.stage} | {k: v for k, v in outcome.cells(spec).items() if v is not None}


class _Trial(tune.Trainable):
    _spoiled = False

    def step(self) -> dict[str, Any]:
        if self._spoiled:
            # A CUDA error outlasts its trial. The driver starts this one again in a new process.
            os._exit(1)
        spec: Spec = self.config["spec"].content
        began = time.perf_counter()
        try:
            if spec.demand.workers > 1:
                from pipelines.engine.trials.workers import run_on_workers

                outcome = run_on_workers(spec)
            else:
                use_threads(spec.demand.cpus)
                outcome = run_trial(spec, Worker("cuda" if spec.demand.gpus else "cpu"))
        except Exception as error:  # Caught here, the process lives on for the next trial.
            outcome = outcome_of(error, time.perf_counter() - began)
            self._spoiled = any(sign in str(error) for sign in ("CUDA error", "Triton Error [CUDA]"))
        if spec.demand.gpus and spec.demand.workers == 1:
            with suppress(RuntimeError):  # After a CUDA error, which the outcome holds.
                free_gpu_memory()
        # Ray's dashboard has no page for Tune's results, but shows each actor's log.
        print(metrics := _metrics(spec, outcome), file=sys.stderr, flush=True)
        return {**metrics, "outcome": _Box(outcome), "done": True}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True


class _Feeder(Searcher):
    def __init__(self, schedule: Schedule, concurrency: Callable[[], int]) -> None:
        super().__init__()
        self.schedule, self.concurrency = schedule, concurrency
        self.started: dict[str, Spec] = {}

    def suggest(self, trial_id: str) -> Any:
        if len(self.started) >= self.concurrency():
            return None
        if (spec := self.schedule.next()) is None:
            return None if self.started else Searcher.FINISHED
        self.started[trial_id] = spec
        return {"spec": _Box(spec)}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """The callback hears of this too, and with the cause of an error."""

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher, for a way of resuming that is not ours.


class _Stop(Exception):
    """Raised between Tune's steps, where it makes Tune free every actor."""


class _Listener(tune.Callback):
    def __init__(self, feeder: _Feeder) -> None:
        self.feeder = feeder
        self.reason: BaseException | None = None
        self.running: set[str] = set()

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self.running.add(trial.trial_id)

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._ended(trial, trial.last_result["outcome"].content)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._ended(trial, Outcome("lost", Path(trial.error_file).read_text() if trial.error_file else None))

    def _ended(self, trial: Trial, outcome: Outcome) -> None:
        self.running.discard(trial.trial_id)
        if (spec := self.feeder.started.pop(trial.trial_id, None)) is not None:
            try:
                self.feeder.schedule.ended(spec, outcome)
            except Exception as error:  # Tune would blame the trial, or bury the error in one of its own.
                self.reason = self.reason or error

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        try:
            self.feeder.schedule.tick(len(self.running))
        except Exception as error:
            self.reason = self.reason or error
        if self.reason:
            # Tune would wait ten seconds for each trial that is still at work.
            for trial in trials:
                if trial.trial_id in self.running and (actor := trial.temporary_state.ray_actor):
                    ray.kill(actor)
            raise _Stop

    def __getstate__(self) -> dict[str, Any]:
        return {}


def run_trials(schedule: Schedule, demand: Demand, concurrency: Callable[[], int]) -> None:
    """Until the schedule has nothing more to start and every trial has ended."""
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    # With several workers the trial only drives Ray Train, whose workers Tune does not count: see `concurrency`.
    bundle = {"memory": 1e6} if demand.workers > 1 else {"CPU": demand.cpus, "GPU": demand.gpus}
    feeder = _Feeder(schedule, concurrency)
    listener = _Listener(feeder)
    switches = {
        "TUNE_MAX_PENDING_TRIALS_PG": str(10**6),
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",
        # Tune's snapshots grow with the number of trials.
        "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),
        "RAY_AIR_NEW_OUTPUT": "0",
    }

    def interrupt() -> None:
        listener.reason = KeyboardInterrupt()

    with (
        tempfile.TemporaryDirectory(prefix="geoswift-", ignore_cleanup_errors=True) as scratch,
        environment(switches),
        _on_interrupt(interrupt),
        warnings.catch_warnings(action="ignore"),
        suppress(_Stop),
    ):
        tune.run(
            _Trial,
            name="trials",
            search_alg=feeder,
            num_samples=-1,
            resources_per_trial=tune.PlacementGroupFactory([bundle]),
            reuse_actors=True,
            callbacks=[listener],
            storage_path=scratch,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            trial_dirname_creator=lambda trial: trial.trial_id,
            raise_on_failed_trial=False,
            verbose=0,
        )
    if listener.reason:
        raise listener.reason


@contextmanager
def _on_interrupt(action: Callable[[], None]) -> Iterator[None]:
    """The first Ctrl-C calls `action`; a second one interrupts as usual."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.getsignal(signal.SIGINT)

    def handle(number: int, frame: Any) -> None:
        signal.signal(signal.SIGINT, before)
        action()

    signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
