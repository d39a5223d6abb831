"""The run of an update that needs no training, and so no Ray."""

from __future__ import annotations

import operator
import posixpath
import time

from pipelines.base import progress, storage
from pipelines.base.settings import defaults, resolve
from pipelines.data.datasets import find_data
from pipelines.engine.parent import Parent
from pipelines.engine.preparing import data_hash_of
from pipelines.engine.trials.spec import Outcome
from pipelines.runs import Run
from pipelines.runs.guard import refuse_foreign
from pipelines.runs.layout import RunLayout
from pipelines.runs.lock import locked
from pipelines.runs.manifest import Identity, require_same
from pipelines.runs.run import read_manifest
from pipelines.runs.writer import RunWriter
from pipelines.tasks.contract import Extending, Summary, Task
from pipelines.tasks.model_files import write_model


def extend_run(task: Task, extend: Extending, parent: Parent, old: Summary, place: str, out: storage.PathOrUri) -> Run:
    data, layout, began = find_data(place), RunLayout(storage.locate(out)), time.perf_counter()
    refuse_foreign(layout)
    settings = resolve(task, parent.inherited(parent.trained.settings))
    fitted, summary = extend(parent.trained, old, data, parent.changes)
    for note in (*summary.notes, *(f"Warning: {warning}" for warning in summary.warnings)):
        progress.say(note)
    data_hash = parent.data_hash(data_hash_of(data, task.inputs(data, settings)))
    identity = Identity(task.name, "update", data_hash, [parent.changes], defaults(task), parent=parent.record)
    with locked(layout.root) as check_lock:
        begun = read_manifest(layout) if storage.names(layout.folder("trials")) else None
        require_same(layout.root, begun, identity, operator.eq)
        dataset = posixpath.basename(data.path)
        writer = RunWriter(layout, task, identity, dataset=dataset, summary=summary, check_lock=check_lock)
        plan = writer.plans.get(1) or writer.add_plan("final", parent.trained.settings.model_dump())
        if plan.trial not in writer.rows:
            write_model(layout.model(plan.trial), fitted.model)
            outcome = Outcome.of_fitted(fitted, time.perf_counter() - began)
            writer.add_row(plan, {"data_hash": data_hash, **outcome.cells()})
    return Run(layout.root)
