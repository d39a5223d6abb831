"""`update`: a run's model, with more data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pipelines.api.training import train_in_order
from pipelines.base.errors import UserError
from pipelines.base.settings import given_values, resolve
from pipelines.base.storage import PathOrUri
from pipelines.cluster.resources import demand_of
from pipelines.data.frames import Data, as_file
from pipelines.engine.driver import Order
from pipelines.engine.extending import extend_run
from pipelines.engine.parent import Parent
from pipelines.runs import Run, open_run
from pipelines.runs.guard import refuse_inputs
from pipelines.tasks.registry import get_task

_OF_THE_TRAINING = ("update_epochs", "refit", "false_triples")


def update(
    run: Run | PathOrUri,
    data: Data,
    *,
    out: PathOrUri,
    settings: Mapping[str, Any] | None = None,
    workers: int = 1,
    gpu: bool = False,
) -> Run:
    """Give a run's model the additions in `data`, and keep the result in the new run folder `out`.

    Old ids keep their codes and start from their embeddings, and no trained row is held out. `run` is only read.
    `settings` say how `data` is written, where that differs from the run's, and may hold `update_epochs` and `refit`.
    The new run's `manifest["parent"]` names the old, and `summary.counts["before"]` has its figures on the new test.
    """
    opened, demand = open_run(run), demand_of(workers, None, gpu)
    refuse_inputs(out, [opened.location])
    task = get_task(opened.task)
    changes = given_values(task, settings)
    if other := sorted(changes.keys() - {*task.data_settings, *_OF_THE_TRAINING}):
        raise UserError(f"An update keeps the run's {other[0]}; train anew to change it.")
    parent = Parent.of(task, opened, changes)
    if extend := task.extending():
        with as_file(data, "data") as path:
            return extend_run(task, extend, parent, opened.summary, path, out)
    task.updating()
    own = {"model", "refit", *task.data_settings, *changes}
    given = {name: value for name, value in parent.inherited(parent.trained.settings).items() if name in own}
    return train_in_order(
        Order(task, "update", out, [given], resolve, demand, widen=True, by_data=True, parent=parent), data
    )
