"""`demo`: a small real search of every task, on generated data."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from geoselect.tables.folders import cache_folder
from pipelines.api.searching import search
from pipelines.base import progress
from pipelines.base.storage import PathOrUri, locate
from pipelines.cluster.private import is_embedded
from pipelines.cluster.start import ray_session
from pipelines.reporting.tables import gap_note, results_text
from pipelines.runs.layout import subrun
from pipelines.tasks.registry import TASKS, get_task

_TRIALS, _SEEDS = 6, 2


def demo(*, out: PathOrUri = "runs/demo") -> None:
    """Search each task's generated data into `out/<task>`, and print the tables and what to try next."""
    out = os.fspath(out)
    folder = cache_folder() / "demo" if "://" in out else Path(out, "data")
    examples = {}
    for name in TASKS:
        (folder / name).mkdir(parents=True, exist_ok=True)
        examples[name] = get_task(name).demo(folder / name)
    with ray_session():
        if is_embedded():
            from pipelines.engine.trials.compiling import compile_kernels

            compile_kernels([(name, *each) for name, each in examples.items()], locate(cache_folder() / "prepared"))
        for name, (data, settings) in examples.items():
            progress.say(f"\nSearching {name} on {data}: {_TRIALS} trials, then the winner with {_SEEDS} seeds")
            run = search(name, data, out=subrun(out, name), settings=settings, trials=_TRIALS, seeds=_SEEDS)
            print(f"\n{name}\n{results_text(run, top=5)}", flush=True)
    progress.say(f"\n{gap_note(*(subrun(out, name) for name in examples))}")
    name, (data, _) = next(iter(examples.items()))
    run_folder = shlex.quote(subrun(out, name))
    print(
        "\nWhat to try next:\n"
        f"  geoswift results {run_folder} --format latex\n"
        f"  geoswift evaluate {run_folder}\n"
        f"  geoswift export {run_folder} --out exported\n"
        f"  geoswift inspect {name} {shlex.quote(str(data))}\n"
        f"  geoswift search {name} YOUR_FILE --out runs/mine --trials 30"
    )
