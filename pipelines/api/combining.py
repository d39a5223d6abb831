"""`combine`: a jury from runs that exist."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import Any

from pipelines.base import storage
from pipelines.base.errors import UserError
from pipelines.base.settings import given_values
from pipelines.base.storage import PathOrUri
from pipelines.engine.combining import combine_runs
from pipelines.runs import Run, open_runs
from pipelines.runs.guard import refuse_inputs
from pipelines.runs.layout import RunLayout
from pipelines.tasks.registry import get_task


def combine(*runs: Run | PathOrUri, out: PathOrUri, settings: Mapping[str, Any] | None = None) -> Run:
    """Fit a jury over the models that `runs` keep, test it, and keep it in the new run folder `out`.

    The runs must share their data and its split, and are only read. A search gives its best few models, and a jury
    its experts. `settings` are the jury's own, such as `evidence`.
    """
    opened = open_runs(runs)
    refuse_inputs(out, [run.location for run in opened.values()])
    if len(tasks := sorted({run.task for run in opened.values()})) > 1:
        raise UserError(f"These runs are of the tasks {' and '.join(tasks)}; combine runs of one task.")
    task = get_task(tasks[0])
    combining, given = task.combining(), given_values(task, settings)
    if task.is_ensemble(given.get("model")):
        del given["model"]
    if other := sorted(given.keys() - combining.settings):
        allowed = ", ".join(sorted(combining.settings))
        raise UserError(f"combine trains no model, so it takes no {other[0]}; its settings are {allowed}.")
    layout = RunLayout(storage.locate(out))
    # Ray prints news of its nodes to standard output, which is for results.
    with redirect_stdout(sys.stderr):
        combine_runs(task, opened, given, layout)
    return Run(layout.root)
