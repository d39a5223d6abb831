"""An ensemble's run from the models of other runs, which are only read."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pipelines.base import storage
from pipelines.base.errors import Damaged, UserError
from pipelines.base.settings import Value, defaults, resolve
from pipelines.cluster import resources
from pipelines.cluster.private import is_embedded
from pipelines.cluster.resources import Demand
from pipelines.cluster.start import ray_session
from pipelines.data.reading import list_files
from pipelines.engine.executors import in_this_process, on_ray_tune, run_stages
from pipelines.engine.preparing import content_hash
from pipelines.engine.queue import Queue, require_complete
from pipelines.engine.training import MOST_PROCESSES
from pipelines.engine.trials.spec import Spec
from pipelines.runs import Run
from pipelines.runs.guard import refuse_foreign
from pipelines.runs.layout import RunLayout, as_table, history_schema, setting_columns
from pipelines.runs.lock import locked
from pipelines.runs.manifest import Identity, require_same
from pipelines.runs.run import read_manifest, stored_models
from pipelines.runs.writer import RunWriter, TrialPlan
from pipelines.tasks.contract import Row, Task, Trained, has_its_refit
from pipelines.tasks.model_files import weights_hash, write_model
from pipelines.tasks.registry import task_reference

RAY_ROWS = 50_000
"""With fewer training rows, this process is done before Ray's workers would have started."""
_MEASURED = ("data_hash", "best_epoch", "epochs_run", "seconds", "workers", "parameters", "backend", "partitions_run")


@dataclass(frozen=True)
class _Member:
    trained: Trained
    run: Run


def combine_runs(task: Task, runs: Mapping[str, Run], given: Mapping[str, Value], layout: RunLayout) -> None:
    refuse_foreign(layout)
    combining, first = task.combining(), next(iter(runs.values()))
    # What `auto` kept is already made of its best trials.
    stored = {
        name: stored_models(run)[: 1 if run.manifest["command"] == "auto" else None] for name, run in runs.items()
    }
    data = combining.common_data({name: models[0] for name, models in stored.items()})
    members: dict[tuple[Value, ...], _Member] = {}
    for name, models in stored.items():
        for model in filter(has_its_refit, models):
            for member in combining.members(model) if task.is_ensemble(model.settings.model) else [model]:
                # A model that several runs hold is a member once.
                members.setdefault(
                    tuple(_of_the_model(task, dict(member.settings)).values()), _Member(member, runs[name])
                )
    parts = [member.trained.settings for member in members.values()]
    settings = resolve(task, combining.over(given, [part.model_dump() for part in parts]))
    combining.check(settings, parts, first.summary)
    files = task.ensemble_files(None, settings)
    whole = (models[0] for name, models in stored.items() if runs[name].best().get("fidelity", 1) == 1)
    ensembles = [model for model in whole if task.is_ensemble(model.settings.model)]
    inputs = {**combining.read_files(files, data, settings), **combining.reusable(ensembles, settings)}
    del stored, ensembles, data

    hashes = {name: content_hash(list_files(file)) for name, file in files.items()}
    hashes["the combined runs"] = "+".join(weights_hash(member.trained.model) for member in members.values())
    identity = Identity(task.name, "combine", first.manifest["data_hash"], [given], defaults(task), inputs=hashes)
    with locked(layout.root) as check_lock:
        begun = read_manifest(layout) if storage.names(layout.folder("trials")) else None
        require_same(layout.root, begun, identity, operator.eq)
        dataset = first.manifest["dataset"]
        writer = RunWriter(layout, task, identity, dataset=dataset, summary=first.summary, check_lock=check_lock)
        trials = range(1, len(parts) + 1)
        plans = [writer.plans.get(n) or writer.add_plan("final", parts[n - 1].model_dump()) for n in trials]
        last = writer.plans.get(len(parts) + 1) or writer.add_plan("final", settings.model_dump(), members=[*trials])
        if writer.rows.get(last.trial, {}).get("status") == "complete":
            return
        writer.reopened(last)
        for plan in plans:
            _copy(task, writer, plan, members.pop(next(iter(members))))
        objective, reference = task.objective(first.summary), task_reference(task.name)
        spec = Spec(
            reference, last.trial, "final", last.settings, objective, None, identity.data_hash, layout, Demand()
        )
        if first.summary.counts["train"] < RAY_ROWS:
            run_stages([Queue(writer, lambda plan: spec, [last], inputs=inputs)], in_this_process)
        else:
            _on_ray(writer, spec, inputs)
        require_complete(writer, last)


def _on_ray(writer: RunWriter, spec: Spec, inputs: Mapping[str, np.ndarray]) -> None:
    with ray_session():
        if not is_embedded():
            from pipelines.cluster.reach import require_shared

            require_shared(writer.layout.root)
        demand = resources.shared_out(Demand(), MOST_PROCESSES)
        fitting = resources.trials_that_fit(demand, resources.live_nodes())
        queue = Queue(writer, lambda plan: replace(spec, demand=demand), [writer.plans[spec.trial]], inputs=inputs)
        run_stages([queue], partial(on_ray_tune, demand=demand, concurrency=lambda: max(1, fitting)))


def _copy(task: Task, writer: RunWriter, plan: TrialPlan, member: _Member) -> None:
    """A member's model, figures and history, from its own run. One that was only a search trial is tested now."""
    source = _source_row(task, member.run.rows(), plan)
    if source is None:
        raise UserError(f"{storage.show(member.run.location)} lacks the row of a model; copy the whole run folder.")
    cells = {name: source.get(name) for name in _MEASURED} | {"status": "complete"}
    cells |= {f"{split}_{name}": source.get(f"{split}_{name}") for split in ("valid", "test") for name in task.metrics}
    if source["stage"] != "final" and member.run.summary.counts.get("test"):
        tested = task.answers(member.trained.model, member.trained.settings).evaluate("test")
        cells |= {f"test_{name}": value for name, value in tested.metrics.items()}
    with suppress(FileNotFoundError, Damaged):
        history = storage.read_table(RunLayout(member.run.location).history(source["trial"]))
        epochs = [row | {"trial": plan.trial} for row in history.to_pylist()]
        storage.write_table(writer.layout.history(plan.trial), as_table(epochs, history_schema(task)))
    write_model(writer.layout.model(plan.trial), member.trained.model)
    writer.add_row(plan, cells)


def _of_the_model(task: Task, settings: Mapping[str, Value]) -> dict[str, Value]:
    """The settings that an ensemble stores of a member."""
    unrelated = {"keep_models", "update_epochs", "refit", "scheme", "partitions", "memory_gb", *task.data_settings}
    return {name: value for name, value in settings.items() if name not in unrelated}


def _source_row(task: Task, rows: Sequence[Row], plan: TrialPlan) -> Row | None:
    """A stored ensemble's members have no trial numbers, so a row is found by its settings. Finals go first."""
    cells = {setting_columns(task)[name]: value for name, value in _of_the_model(task, plan.settings).items()}
    ended = (row for row in rows if row["status"] in ("complete", "pruned"))
    alike = [row for row in ended if all(row.get(column, value) == value for column, value in cells.items())]
    return max(alike, key=lambda row: row["stage"] == "final", default=None)
