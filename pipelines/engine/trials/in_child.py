"""One trial in a child process, without Ray."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from pipelines.base import progress
from pipelines.cluster import child_process
from pipelines.engine.trials import loop
from pipelines.engine.trials.spec import Outcome, Spec, outcome_of
from pipelines.tasks.contract import Worker

COMPILING = "Compiling kernels for this processor. That can take half a minute, and later runs reuse them"


def run_in_child(spec: Spec) -> Outcome:
    try:
        return child_process.call(_on_worker, spec, hear=progress.say)
    except child_process.Died as error:
        return Outcome("lost", str(error))


def _on_worker(say: Callable[[str], None], spec: Spec) -> Outcome:
    from numba.core import event

    class Announcer(event.Listener):
        """numba tells only of what its cache lacks."""

        silent = False

        def on_start(self, _: Any) -> None:
            if not self.silent:
                self.silent = True
                say(COMPILING)

        def on_end(self, _: Any) -> None: ...

    began = time.perf_counter()
    try:
        with event.install_listener("numba:compile", Announcer()):
            loop.use_threads(spec.demand.cpus)
            return loop.run_trial(spec, Worker())
    except Exception as error:
        return outcome_of(error, time.perf_counter() - began)
