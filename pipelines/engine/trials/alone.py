"""One trial on a lone worker, without Ray."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import ExitStack
from pkgutil import resolve_name
from typing import Any

from pipelines.base import progress
from pipelines.cluster import lone
from pipelines.engine.trials.loop import run_trial
from pipelines.engine.trials.spec import Outcome, Spec, outcome_of
from pipelines.tasks.contract import Rehearsing, Worker

COMPILING = "Compiling kernels for this processor. That can take half a minute, and later runs reuse them"


def run_alone(spec: Spec) -> Outcome:
    def hear(line: str) -> None:
        progress.say(line)
        if line == COMPILING and spec.demand.cpus > 1 and isinstance(resolve_name(spec.task), Rehearsing):
            # A process compiles on one thread.
            helpers.enter_context(lone.meanwhile(_rehearse, spec.task))

    try:
        with ExitStack() as helpers:
            return lone.call(_on_worker, spec, hear=hear)
    except lone.Died as error:
        return Outcome("lost", str(error))


def _rehearse(_: Callable[[str], None], task: str) -> None:
    resolve_name(task).rehearse()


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
            return run_trial(spec, Worker())
    except Exception as error:
        return outcome_of(error, time.perf_counter() - began)
