"""The driver's side of a run folder: plans, rows, and which model is kept."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import pyarrow as pa

from pipelines.base import storage
from pipelines.base.settings import Value, earlier_values
from pipelines.base.version import own_version
from pipelines.runs import migrations
from pipelines.runs.layout import (
    COLUMNS_FILE,
    FORMAT,
    RunLayout,
    as_table,
    history_schema,
    results_schema,
    setting_columns,
)
from pipelines.runs.manifest import Identity
from pipelines.runs.run import read_manifest, read_plan, read_results, stored_columns
from pipelines.runs.seeds import recipe
from pipelines.tasks.contract import Row, Summary, Task, is_refitted
from pipelines.tasks.model_files import has_model

_SNAPSHOT_EVERY = 100
_KEPT_BY_AUTO = 3
"""Of each model, for the ensembles that are still to come."""
_ENSEMBLES_CREDIT = 1.02
"""It also gives reasons and probabilities and places cold ids, so `auto` keeps it unless it clearly loses."""


@dataclass(frozen=True)
class TrialPlan:
    """What a trial runs. It is stored before the trial starts, so that another driver can finish it."""

    trial: int
    stage: str
    settings: Mapping[str, Value]
    params: Mapping[str, Value] = field(default_factory=dict)
    """What Optuna drew, from which the task made the settings."""
    distributions: Mapping[str, str] = field(default_factory=dict)
    race: Mapping[str, float] = field(default_factory=dict)
    """Of a `race` trial: its `round`, its core's `share` of the rows, its `epochs`, and their product, `fidelity`."""
    members: Sequence[int] = ()
    """The trials that an ensemble is made of."""


def read_plans(layout: RunLayout) -> dict[int, TrialPlan]:
    """Trials are numbered on from 1, so a lost plan shows by a later one or by its row."""
    names = [*storage.names(layout.folder("trials")), *storage.names(layout.folder("results"))]
    numbers = [int(number) for name in names if (number := name.partition(".")[0]).isdecimal()]
    with ThreadPoolExecutor(8) as pool:
        stored = list(pool.map(lambda number: read_plan(layout, number), range(1, max(numbers, default=0) + 1)))
    known = TrialPlan.__dataclass_fields__
    return {plan["trial"]: TrialPlan(**{key: plan[key] for key in plan if key in known}) for plan in stored}


class RunWriter:
    """Only the holder of the run's lock makes one."""

    def __init__(
        self,
        layout: RunLayout,
        task: Task,
        identity: Identity,
        *,
        dataset: str,
        summary: Summary,
        check_lock: Callable[[], None],
    ) -> None:
        self.layout, self.objective = layout, f"valid_{task.objective(summary)}"
        self._columns, self._check_lock = setting_columns(task), check_lock
        self._constants = {"task": task.name, "dataset": dataset, "version": own_version()}
        self.plans, self._each_model = read_plans(layout), bool(identity.models)
        stored = read_manifest(layout) if self.plans else None
        manifest = stored or {
            "checksums": True,
            **self._constants,
            **asdict(identity),
            "objective": self.objective,
            "summary": asdict(summary),
        }
        manifest["format"] = FORMAT
        manifest["columns"] = {**manifest.get("columns", {}), **self._columns}
        manifest["metrics"] = list(dict.fromkeys([*manifest.get("metrics", []), *task.metrics]))
        manifest["defaults"] = {**identity.defaults, **manifest["defaults"]}
        storage.write_json(layout.manifest, manifest)
        if not stored:
            for name in ("results", "history"):
                storage.remove(layout.folder(name))
        self._task, self._is_auto = task, identity.command == "auto"
        self._given = {name for given in identity.given for name in given}
        self._defaults = earlier_values(task)
        self._schema = self._widen("results", results_schema(task))
        self._widen("history", history_schema(task))
        self.rows: dict[int, Row] = {row["trial"]: row for row in read_results(layout).to_pylist()}
        self._tidy()

    def _widen(self, name: str, schema: pa.Schema) -> pa.Schema:
        """Give every file of a table this version's columns too, so that the table keeps one schema."""
        folder = self.layout.folder(name)
        header = storage.child(folder, COLUMNS_FILE)
        if (stored := stored_columns(folder)) is not None:
            schema = pa.unify_schemas([stored, schema], promote_options="permissive")
            if schema == stored:
                return schema
            storage.remove(self.layout.snapshot)
            for file in (storage.child(folder, file) for file in storage.names(folder) if file != COLUMNS_FILE):
                rows = migrations.rows(self._task, migrations.results(storage.read_table(file)).to_pylist())
                storage.write_table(file, as_table(rows, schema))
        storage.write_table(header, schema.empty_table())
        return schema

    def _tidy(self) -> None:
        """Finish what a killed driver left undone."""
        for name in storage.names(self.layout.folder("checkpoints")):
            if int(name) in self.rows:
                storage.remove(self.layout.checkpoint(int(name)))
        self.keep_best_model()

    def add_plan(self, stage: str, settings: Mapping[str, Value], **drawn: Any) -> TrialPlan:
        self._check_lock()
        plan = TrialPlan(max(self.plans, default=0) + 1, stage, settings, **drawn)
        storage.write_json(self.layout.plan(plan.trial), asdict(plan))
        self.plans[plan.trial] = plan
        return plan

    def planned(self, stage: str, recipe: Sequence[Mapping[str, Value]], **drawn: Any) -> TrialPlan:
        """The trial of a model; or of an ensemble, whose settings follow its members'.

        A search trial is always new. Any other that the run has already is used again, and runs again if it must.
        """
        return self.reopened(self._found(stage, recipe, drawn))

    def _found(self, stage: str, recipe: Sequence[Mapping[str, Value]], drawn: Mapping[str, Any]) -> TrialPlan:
        *parts, settings = recipe
        members = [self._found("final" if stage == "final" else "member", [part], {}).trial for part in parts]
        alike = (plan for plan in self.plans.values() if plan.stage == stage != "search")
        plan = next((p for p in alike if list(p.members) == members and self.settings_of(p) == settings), None)
        return plan or self.add_plan(stage, settings, members=members, **drawn)

    def reopened(self, plan: TrialPlan) -> TrialPlan:
        """A trial that failed or was stopped loses its row, and so runs again, with the members that lack a model."""
        if self.rows.get(plan.trial, {}).get("status") in ("failed", "pruned"):
            self._forget(plan.trial)
        for trial in plan.members if plan.trial not in self.rows else ():
            status = self.rows.get(trial, {}).get("status")
            if status == "failed" or (status in ("complete", "pruned") and not has_model(self.layout.model(trial))):
                self._forget(trial)
        return plan

    def _forget(self, trial: int) -> None:
        self._check_lock()
        storage.remove(self.layout.snapshot)
        storage.remove(self.layout.row(trial))
        del self.rows[trial]

    def revise(self, trial: int, changes: Mapping[str, Value]) -> TrialPlan:
        if changes:
            self._check_lock()
            self.plans[trial] = replace(self.plans[trial], settings={**self.plans[trial].settings, **changes})
            storage.write_json(self.layout.plan(trial), asdict(self.plans[trial]))
        return self.plans[trial]

    def add_row(self, plan: TrialPlan, measured: Row) -> Row:
        self._check_lock()
        settings = {self._columns[name]: value for name, value in self.settings_of(plan).items()}
        row = {"trial": plan.trial, "stage": plan.stage, "fidelity": plan.race.get("fidelity", 1.0)}
        if plan.members:
            # The other defaults say nothing of an ensemble: only its members have such settings.
            owned = self._task.combining().settings | self._task.models[str(plan.settings["model"])].settings
            owned |= {"model", "refit", *self._task.data_settings, *self._given}
            settings |= {column: None for name, column in self._columns.items() if name not in owned}
            row["members"] = "+".join(map(str, plan.members))
        table = as_table([row | self._constants | settings | measured], self._schema)
        storage.write_table(self.layout.row(plan.trial), table)
        self.rows[plan.trial] = table.to_pylist()[0]
        storage.remove(self.layout.checkpoint(plan.trial))
        self.keep_best_model()
        if len(self.rows) % _SNAPSHOT_EVERY == 0:
            storage.write_table(self.layout.snapshot, as_table(self.rows.values(), self._schema))
        return self.rows[plan.trial]

    def settings_of(self, plan: TrialPlan) -> dict[str, Value]:
        """A plan's settings as this version declares them."""
        return migrations.settings(self._task, plan.settings)

    def recipe_of(self, plan: TrialPlan) -> list[dict[str, Value]]:
        return [self.settings_of(self.plans[trial]) for trial in (*plan.members, plan.trial)]

    def score(self, trial: int) -> float:
        """Minus infinity for a trial that cannot be the best."""
        row = self.rows.get(trial)
        if row is None or row["status"] not in ("complete", "pruned") or row[self.objective] is None:
            return -math.inf
        return row[self.objective]

    def searched(self, model: str | None = None) -> list[TrialPlan]:
        """The search trials: all, or those of one model."""
        return [p for p in self.plans.values() if p.stage == "search" and model in (None, p.settings["model"])]

    def winners(self) -> list[TrialPlan]:
        """The search trial that validated best, the earliest among equals; with `--models`, then each other model's."""
        scored = [plan for plan in self.searched() if self.score(plan.trial) > -math.inf]
        firsts: dict[Value, TrialPlan] = {}
        for plan in sorted(scored, key=lambda plan: (-self.score(plan.trial), plan.trial)):
            firsts.setdefault(plan.settings["model"] if self._each_model else None, plan)
        return list(firsts.values())

    def models_kept(self) -> int:
        """Of how many different settings the run keeps a model. Runners-up are not refitted, so cannot join one."""
        if self._is_auto:
            return _KEPT_BY_AUTO
        first = self.plans.get(1)
        if first is None or first.stage == "final" or is_refitted(first.settings):
            return 1
        return int(self.settings_of(first).get("keep_models") or 1)

    def keep_best_model(self) -> None:
        """Name the run's model, and delete those that nothing needs. The members of an unfinished ensemble stay."""
        saved = [int(name) for name in storage.names(self.layout.folder("models")) if int(name) in self.rows]
        whole = [trial for trial in saved if self.rows[trial]["status"] != "failed"]
        whole = [trial for trial in whole if has_model(self.layout.model(trial))]
        ensembles = [plan for plan in self.plans.values() if plan.members]
        unfinished = [plan for plan in ensembles if self.rows.get(plan.trial, {}).get("status", "failed") == "failed"]
        if not self._is_auto:
            members = {trial for plan in ensembles for trial in plan.members}
            kept = self._best_of_search([trial for trial in whole if trial not in members])
            if (storage.read_hint(self.layout.best) or {}).get("trial") in members:
                storage.remove(self.layout.best)
        elif any(plan.trial not in self.rows for plan in ensembles):
            return
        else:
            kept = self._best_of_each_model(whole)
        if kept and storage.read_hint(self.layout.best) != {"trial": kept[0]}:
            storage.write_json(self.layout.best, {"trial": kept[0]})
        needed = (trial for plan in (*unfinished, *self.winners()) for trial in plan.members)
        for trial in set(saved).difference(kept, needed):
            storage.remove(self.layout.model(trial))

    def _best_of_search(self, trials: Sequence[int]) -> list[int]:
        """The best final trial of the winning settings, or the best trial; then other winners and runners-up."""
        recipes = {trial: recipe(self.settings_of(self.plans[trial]), self._defaults) for trial in trials}
        winners = [recipe(self.settings_of(plan), self._defaults) for plan in self.winners()]

        def merit(trial: int) -> tuple[bool, bool, bool, float, int]:
            leads, wins = recipes[trial] in winners[:1], not winners or recipes[trial] in winners
            return leads, wins, wins and self.plans[trial].stage == "final", self.score(trial), -trial

        firsts: dict[tuple[Any, ...], int] = {}
        for trial in sorted(trials, key=merit, reverse=True):
            firsts.setdefault(recipes[trial], trial)
        return list(firsts.values())[: max(self.models_kept(), len(winners))]

    def _best_of_each_model(self, trials: Sequence[int]) -> list[int]:
        """First the best final trial."""
        plans = [self.plans[trial] for trial in trials]
        plans.sort(key=lambda plan: (-self.score(plan.trial) * (_ENSEMBLES_CREDIT if plan.members else 1), plan.trial))
        kept = [plan for plan in plans if plan.stage == "final"][:1]
        for model in dict.fromkeys(plan.settings["model"] for plan in plans if not plan.members):
            kept += [plan for plan in plans if plan.settings["model"] == model][:_KEPT_BY_AUTO]
        return [plan.trial for plan in kept]
