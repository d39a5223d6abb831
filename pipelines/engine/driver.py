"""What the commands that train share: the checks before any training, the run folder, and a trial's way into it."""

from __future__ import annotations

import math
import posixpath
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass, field
from typing import Any

from pipelines.base import progress, storage
from pipelines.base.errors import Damaged, StorageError, UserError
from pipelines.base.settings import Value, defaults, earlier_values, resolve
from pipelines.base.storage import Location
from pipelines.cluster import lone, resources
from pipelines.cluster.gpus import require_cuda
from pipelines.cluster.private import is_embedded
from pipelines.cluster.resources import Demand
from pipelines.cluster.start import ray_session, this_machine, will_embed
from pipelines.data.datasets import find_data
from pipelines.data.reading import list_files
from pipelines.engine.parent import Parent, start_of
from pipelines.engine.preparing import Prepared, content_hash, data_hash_of, data_settings, prepare
from pipelines.engine.trials import checkpoint
from pipelines.engine.trials.spec import Outcome, Spec
from pipelines.runs.guard import refuse_foreign
from pipelines.runs.layout import PREPARED, RunLayout
from pipelines.runs.lock import locked
from pipelines.runs.manifest import Identity, changed_defaults, require_same
from pipelines.runs.run import read_manifest, read_plan
from pipelines.runs.writer import RunWriter, TrialPlan, read_plans
from pipelines.tasks import own
from pipelines.tasks.contract import JURY, Combining, Row, Suiting, Summary, Task
from pipelines.tasks.registry import task_reference

_RECOUNT_S = 5.0
_MOST_DEATHS = 3
"""A trial whose process dies this often with no checkpoint in between is taken to be the cause."""


@dataclass(frozen=True)
class Order:
    """A command's arguments but the data, checked as far as they can be without it."""

    task: Task
    command: str
    out: storage.PathOrUri
    given: Sequence[Mapping[str, Value]]
    resolve: Callable[[Task, Mapping[str, Value]], Any]
    demand: Demand
    widen: bool = False
    """Give the workers all the CPUs that fit."""
    space: Mapping[str, Any] = field(default_factory=dict)
    cost: bool = False
    parallel: int | None = None
    suit: bool = False
    """Train one model or one jury, with the defaults that suit the data."""
    models: Sequence[str] = ()
    """Search each of these with the same budget."""
    parent: Parent | None = None
    """Of an update."""
    race: bool = False

    @property
    def is_jury(self) -> bool:
        return self.suit and self.given[0].get("model") == JURY

    @property
    def is_lone(self) -> bool:
        """Whether one worker on CPUs is all, where no Ray runs. Ray and Ray Train would only make it wait."""
        return self.suit and not self.is_jury and self.demand.workers == 1 and not self.demand.gpus and will_embed()


@contextmanager
def driving(order: Order, place: storage.PathOrUri) -> Iterator[Driver]:
    """Refuse what is wrong, cheapest check first, and find the data at `place`; then hold the lock and workers."""
    for given in order.given:
        order.resolve(order.task, given)
        if order.parent is None:
            named = given.get("model"), given.get("experts"), *order.space.get("model", ()), *order.models
            own.import_modules(own.own_names(*named))
    data, layout = find_data(place), RunLayout(storage.locate(order.out))
    refuse_foreign(layout)
    if order.demand.gpus and will_embed():
        require_cuda()
    is_new = not storage.exists(layout.root)
    # Ray prints news of its nodes to standard output, which is for results.
    with locked(layout.root) as check_lock, redirect_stdout(sys.stderr):
        try:
            driver = Driver(order, data, layout, check_lock)
            # Ray Train's clean-up after a killed trial asks the dashboard.
            dashboard = (order.command == "search" or order.is_jury) and order.demand.workers > 1
            with (
                lone.started_ahead(driver.is_lone),
                nullcontext() if driver.is_lone else ray_session(dashboard=dashboard),
            ):
                driver.join_cluster()
                if order.suit:
                    driver.suit()
                yield driver
        except UserError:
            if is_new and storage.is_local(layout.root) and not storage.names(layout.root):
                storage.remove(layout.root)
            raise


def jury_files(task: Task, data: Location | None, settings: Any) -> Mapping[str, Location]:
    return task.jury_files(data, settings) if isinstance(task, Combining) and settings.model == JURY else {}


class Driver:
    writer: RunWriter
    """From `begin` on."""

    def __init__(self, order: Order, data: Location, layout: RunLayout, check_lock: Callable[[], None]) -> None:
        self.order, self.task, self.layout = order, order.task, layout
        self._data, self._check_lock = data, check_lock
        self._prepared: dict[str, Prepared] = {}
        self._hashes: dict[tuple[str, ...], str] = {}
        self._deaths: Counter[tuple[int, int]] = Counter()
        self._warned, self.is_lone = False, order.is_lone
        self.demand, self._to_start, self._counted_at = order.demand, 1, 0.0

        stored = read_manifest(layout) if storage.names(layout.folder("trials")) else None
        same_task = stored if stored and stored["task"] == self.task.name else None
        self._kept_defaults = changed_defaults(same_task, defaults(self.task))
        first = read_plan(layout, 1)["settings"] if same_task else defaults(self.task)
        self.newer = {name: value for name, value in earlier_values(self.task).items() if name not in first}
        """The settings that are newer than the run. They keep what held before them, whatever a recipe says."""
        self.settings = [order.resolve(self.task, self.with_kept_defaults(given)) for given in order.given]
        """For each entry of `order.given`; after `suit`, for each trial."""
        self.jury_files = jury_files(self.task, data, self.settings[0])
        self._identity = Identity(
            self.task.name,
            order.command,
            self._hash(self.settings[0]),
            order.given,
            defaults(self.task),
            order.space,
            order.cost,
            {name: content_hash(list_files(file)) for name, file in self.jury_files.items()},
            order.models,
            order.parent.record if order.parent else {},
            order.race,
        )
        plans = read_plans(layout) if same_task and order.suit else {}
        self._begun = [self._spelled_out(plans[trial].settings) for trial in sorted(plans)]

        def same(before: Mapping[str, Value], now: Mapping[str, Value]) -> bool:
            if stored and order.suit:
                return self._suited(now, Summary(**stored["summary"])) == self._begun
            return self._spelled_out(before) == self._spelled_out(now)

        require_same(layout.root, stored, self._identity, same)

    def with_kept_defaults(self, values: Mapping[str, Value]) -> dict[str, Value]:
        """Add the run's own defaults where this version's would apply, but not where one setting implies another."""
        if not self._kept_defaults:
            return {**self.newer, **values}
        implied, declared = self.order.resolve(self.task, values), defaults(self.task)
        kept = {name: value for name, value in self._kept_defaults.items() if getattr(implied, name) == declared[name]}
        return {**self.newer, **kept, **values}

    def _spelled_out(self, given: Mapping[str, Value]) -> dict[str, Value]:
        declared = {name: value for name, value in given.items() if name in self.task.settings.model_fields}
        return resolve(self.task, self.with_kept_defaults(declared)).model_dump()

    def _suited(self, given: Mapping[str, Value], summary: Summary) -> list[dict[str, Value]]:
        """The settings of one model; or of a jury's experts, and then its own."""
        task, values = self.task, self.with_kept_defaults(given)
        trials: Sequence[Mapping[str, Value]]
        if self.order.parent:
            trials = self.order.parent.trials(task, summary)
        elif isinstance(task, Combining) and values.get("model") == JURY:
            trials = [*task.experts(values, summary), values]
        else:
            trials = [task.suited(values, summary) if isinstance(task, Suiting) else values]
        return [resolve(self.task, each).model_dump() for each in trials]

    def suit(self) -> None:
        """Settle the trials' settings, now that the data is known. A run keeps those that it began with."""
        trials = self._begun
        if not trials or (self.order.is_jury and trials[-1]["model"] != JURY):
            trials = self._suited(self.order.given[0], self.prepared(self.settings[0]).summary)
        self.settings = [resolve(self.task, each) for each in trials]

    def _hash(self, settings: Any) -> str:
        files = self.task.inputs(self._data, settings)
        key = tuple(file.path for file in files)
        if key not in self._hashes:
            found, parent = data_hash_of(self._data, files), self.order.parent
            self._hashes[key] = parent.data_hash(found) if parent else found
        return self._hashes[key]

    @property
    def _one_node(self) -> bool:
        return self.is_lone or is_embedded()

    def join_cluster(self) -> None:
        live = this_machine() if self.is_lone else resources.live_nodes()
        possible = [] if self.is_lone else resources.possible_nodes(self.demand)
        if self.order.widen:
            self.demand = resources.widest(
                self.demand, live if resources.trials_that_fit(self.demand, live) else possible or []
            )
        resources.admit(self.demand, live, possible)
        if not self._one_node:
            from pipelines.cluster.reach import require_shared

            require_shared(self.layout.root)

    def concurrency(self) -> int:
        """How many trials to keep started. Nodes come and go, so they are counted again now and then."""
        if time.time() - self._counted_at > _RECOUNT_S:
            live, possible = resources.live_nodes(), resources.possible_nodes(self.demand)
            self._to_start = resources.trials_to_start(self.demand, live, possible, self.order.parallel)
            self._counted_at = time.time()
        return self._to_start

    def prepared(self, settings: Any) -> Prepared:
        key = data_settings(self.task, settings)
        if key not in self._prepared:
            cluster = not self._one_node
            cache = self.layout.folder(PREPARED) if cluster else storage.locate(storage.cache_folder() / "prepared")
            found = prepare(
                self.task, self._data, settings, self._hash(settings), cache, cluster=cluster, parent=self.order.parent
            )
            if not self._prepared:
                for note in found.summary.notes:
                    progress.say(note)
                for warning in found.summary.warnings:
                    progress.say(f"Warning: {warning}")
            self._prepared[key] = found
        return self._prepared[key]

    def begin(self) -> None:
        """Write the run folder. Nothing is refused after this."""
        self.writer = RunWriter(
            self.layout,
            self.task,
            self._identity,
            dataset=posixpath.basename(self._data.path),
            summary=self.prepared(self.settings[0]).summary,
            check_lock=self._check_lock,
        )

    def unfinished_finals(self, settings: Mapping[str, Value], seeds: int) -> list[TrialPlan]:
        """The final trials of `settings` that have no row yet, or a failed one, planned where they are new."""
        writer, plans = self.writer, []
        finals = [plan for plan in writer.plans.values() if plan.stage == "final"]
        for step in range(seeds):
            wanted = {**settings, "seed": int(settings["seed"] or 0) + step}
            plan = next((plan for plan in finals if writer.settings_of(plan) == wanted), None)
            if plan is None or plan.trial not in writer.rows or writer.rows[plan.trial]["status"] == "failed":
                plans.append(plan or writer.add_plan("final", wanted))
                writer.rows.pop(plans[-1].trial, None)
        return plans

    def spec(self, plan: TrialPlan, *, prune: bool = False, deadline: float = math.inf) -> Spec:
        values = self.writer.settings_of(plan)
        prepared = self.prepared(resolve(self.task, values))
        objective = self.task.objective(prepared.summary)
        reference = task_reference(self.task.name)
        return Spec(
            reference,
            plan.trial,
            plan.stage,
            values,
            objective,
            prepared.location,
            self.layout,
            self.demand,
            one_node=self._one_node,
            prune=prune,
            deadline=deadline,
            own=own.packed(values["model"]),
            start=start_of(prepared.location, plan.trial) if self.order.parent else None,
        )

    def record(self, spec: Spec, outcome: Outcome) -> Row | None:
        """The trial's row; or None if its process was lost, and it should go on from its checkpoint."""
        if outcome.status == "unstored":
            raise StorageError(outcome.error)
        if outcome.status == "refused":
            raise UserError(outcome.error)
        if spec.demand.gpus and outcome.backend == "torch" and not self._warned:
            self._warned = True
            progress.say("Warning: the GPU ran plain torch, and not the Triton kernels; see geoswift doctor --gpu.")
        if outcome.status == "lost":
            if not self._is_to_blame(spec, outcome.error or ""):
                progress.say(f"Trial {spec.trial} lost a worker, and goes on from its last checkpoint")
                return None
            reason = f"its process died {_MOST_DEATHS} times at the same point, most likely out of memory"
            if outcome.cause:
                reason = f"its workers lost each other {_MOST_DEATHS} times at the same point: {outcome.cause}"
            outcome = Outcome("failed", reason, traceback=outcome.error)
        if outcome.traceback:
            storage.write_bytes(self.layout.traceback(spec.trial), outcome.traceback.encode())
        measured = outcome.cells(spec) | {
            "data_hash": self.prepared(resolve(self.task, spec.settings)).data_hash,
            "epochs_run": len(self.history(spec.trial)),
            "workers": spec.demand.workers,
        }
        return self.writer.add_row(self.writer.plans[spec.trial], measured)

    def _is_to_blame(self, spec: Spec, error: str) -> bool:
        if any(sign in error.lower() for sign in ("node has died", "node was terminated", "node died", "preempt")):
            return False
        point = (spec.trial, checkpoint.epochs_saved(self.layout.checkpoint(spec.trial)))
        self._deaths[point] += 1
        return self._deaths[point] >= _MOST_DEATHS

    def history(self, trial: int) -> list[Row]:
        try:
            return storage.read_table(self.layout.history(trial)).to_pylist()
        except (FileNotFoundError, Damaged):
            return []

    def describe(self, row: Row) -> str:
        """A row in one line of progress."""
        objective = self.writer.objective
        value = f", {objective} {row[objective]:.4f}" if row[objective] is not None else ""
        reason = f": {row['error']}" if row["status"] in ("failed", "diverged") else ""
        name = "Final trial" if row["stage"] == "final" else "Trial"
        if row["race_score"] is not None:
            value = f", race_score {row['race_score']:.4f} at fidelity {row['fidelity']:.2g}"
        model = f" ({row['model']})" * bool(self.order.models)
        return f"{name} {row['trial']}{model} {row['status']} after {row['epochs_run']} epochs{value}{reason}"
