"""A jury's run from the models of other runs, which are only read."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from pipelines.base import progress, storage
from pipelines.base.errors import Damaged, UserError
from pipelines.base.settings import Value, defaults, resolve
from pipelines.data.reading import list_files
from pipelines.engine.jury import blanks, fit_jury
from pipelines.engine.preparing import content_hash
from pipelines.runs import Run
from pipelines.runs.guard import refuse_foreign
from pipelines.runs.layout import RunLayout, as_table, history_schema, setting_columns
from pipelines.runs.lock import locked
from pipelines.runs.manifest import Identity, require_same
from pipelines.runs.run import read_manifest, stored_models
from pipelines.runs.writer import RunWriter, TrialPlan
from pipelines.tasks.contract import JURY, Combining, Row, Task, Trained
from pipelines.tasks.model_files import weights_hash

_MEASURED = ("data_hash", "best_epoch", "epochs_run", "seconds", "workers", "parameters", "backend", "partitions_run")


@dataclass(frozen=True)
class _Expert:
    trained: Trained
    run: Run


def combine_runs(task: Task, runs: Mapping[str, Run], given: Mapping[str, Value], layout: RunLayout) -> None:
    assert isinstance(task, Combining)
    refuse_foreign(layout)
    stored, first = {name: stored_models(run) for name, run in runs.items()}, next(iter(runs.values()))
    data = task.common_data({name: models[0] for name, models in stored.items()})
    experts: dict[str, _Expert] = {}
    for name, models in stored.items():
        for model in models:
            for each in task.members(model) if model.settings.model == JURY else [model]:
                # A model that several runs hold sits on the jury once.
                experts.setdefault(weights_hash(each.model), _Expert(each, runs[name]))
    trained = [expert.trained for expert in experts.values()]
    reading = trained[0].settings.model_dump(include={"refit", *task.data_settings})
    names = "+".join(each.settings.model for each in trained)
    settings = resolve(task, {**reading, **given, "model": JURY, "experts": names})
    task.check_jury(settings, [each.settings for each in trained], first.summary)
    files = task.jury_files(None, settings)
    fitting = task.fitting(data, settings, files, [own[0] for own in stored.values() if own[0].settings.model == JURY])
    del stored
    for note in fitting.notes:
        progress.say(f"Warning: {note}")

    inputs = {name: content_hash(list_files(file)) for name, file in files.items()}
    inputs["the combined runs"] = "+".join(experts)
    identity = Identity(task.name, "combine", first.manifest["data_hash"], [given], defaults(task), inputs=inputs)
    with locked(layout.root) as check_lock:
        begun = read_manifest(layout) if storage.names(layout.folder("trials")) else None
        require_same(layout.root, begun, identity, operator.eq)
        dataset = first.manifest["dataset"]
        writer = RunWriter(layout, task, identity, dataset=dataset, summary=first.summary, check_lock=check_lock)
        *plans, last = (
            writer.plans.get(trial) or writer.add_plan("final", own.model_dump())
            for trial, own in enumerate([*(each.settings for each in trained), settings], 1)
        )
        for plan, expert in zip(plans, experts.values(), strict=True):
            if plan.trial not in writer.rows:
                _copy_row(task, writer, plan, expert)
        if writer.rows.get(last.trial, {}).get("status") != "complete":
            fit_jury(writer, last, fitting, trained, {"data_hash": identity.data_hash} | blanks(task, given))


def _copy_row(task: Task, writer: RunWriter, plan: TrialPlan, expert: _Expert) -> None:
    """An expert's figures and history, from its own run. One that was only a search trial there is tested now."""
    source = _source_row(task, expert.run.rows(), plan)
    if source is None:
        raise UserError(f"{storage.show(expert.run.location)} lacks the row of a model; copy the whole run folder.")
    cells = {name: source.get(name) for name in _MEASURED} | {"status": "complete"}
    cells |= {f"{split}_{name}": source.get(f"{split}_{name}") for split in ("valid", "test") for name in task.metrics}
    if source["stage"] != "final" and expert.run.summary.counts.get("test"):
        tested = task.answers(expert.trained.model, expert.trained.settings).evaluate("test")
        cells |= {f"test_{name}": value for name, value in tested.metrics.items()}
    with suppress(FileNotFoundError, Damaged):
        history = storage.read_table(RunLayout(expert.run.location).history(source["trial"]))
        epochs = [row | {"trial": plan.trial} for row in history.to_pylist()]
        storage.write_table(writer.layout.history(plan.trial), as_table(epochs, history_schema(task)))
    writer.add_row(plan, cells)


def _source_row(task: Task, rows: Sequence[Row], plan: TrialPlan) -> Row | None:
    """A jury's experts have no trial numbers, so a row is found by the model's own settings. Finals go first."""
    unrelated = {"keep_models", "update_epochs", *task.data_settings}
    own = {column: plan.settings[name] for name, column in setting_columns(task).items() if name not in unrelated}
    ended = (row for row in rows if row["status"] in ("complete", "pruned"))
    alike = [row for row in ended if all(row.get(column, value) == value for column, value in own.items())]
    return max(alike, key=lambda row: row["stage"] == "final", default=None)
