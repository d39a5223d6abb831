"""What the commands that train share: the checks before any training, the run folder, and a trial's way into it."""

from __future__ import annotations

import math
import posixpath
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from geoselect.tables.folders import cache_folder
from pipelines.base import progress, storage
from pipelines.base.errors import UserError
from pipelines.base.settings import Value, defaults, earlier_values, resolve
from pipelines.base.storage import Location
from pipelines.cluster import child_process, resources
from pipelines.cluster.gpus import require_cuda
from pipelines.cluster.private import is_embedded
from pipelines.cluster.resources import Demand
from pipelines.cluster.start import ray_session, this_machine, will_embed
from pipelines.data.datasets import find_data
from pipelines.data.reading import list_files
from pipelines.engine import executors
from pipelines.engine.parent import Parent, start_of
from pipelines.engine.preparing import Prepared, content_hash, data_hash_of, data_settings, prepare
from pipelines.engine.queue import Queue
from pipelines.engine.trials.spec import Schedule, Spec
from pipelines.runs import migrations
from pipelines.runs.guard import refuse_foreign
from pipelines.runs.layout import PREPARED, RunLayout
from pipelines.runs.lock import locked
from pipelines.runs.manifest import Identity, changed_defaults, require_same
from pipelines.runs.run import read_manifest, read_plan
from pipelines.runs.writer import RunWriter, TrialPlan, read_plans
from pipelines.tasks import own
from pipelines.tasks.contract import Summary, Task, Worker
from pipelines.tasks.registry import task_reference

if TYPE_CHECKING:
    import numpy as np

_RECOUNT_S = 5.0

Recipe = Sequence[Mapping[str, Value]]
"""The settings of one model; or of an ensemble's members, and then its own."""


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
    by_data: bool = False
    """Train one model, with the defaults that suit the data."""
    models: Sequence[str] = ()
    """Search each of these with the same budget."""
    parent: Parent | None = None
    """Of an update."""
    race: bool = False
    vary_rest: bool = False
    """Beside a `space`, draw the settings that it does not name from their default ranges."""

    @property
    def is_one_training(self) -> bool:
        return self.by_data and not self.task.is_ensemble(self.given[0].get("model"))


@contextmanager
def driving(order: Order, place: storage.PathOrUri) -> Iterator[Driver]:
    """Refuse what is wrong, cheapest check first, and find the data at `place`; then hold the lock and workers."""
    for given in order.given:
        order.resolve(order.task, given)
        if order.parent is None:
            own.import_modules(own.named_in(given, *order.space.get("model", ()), *order.models))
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
            dashboard = not order.is_one_training and order.demand.workers > 1
            with (
                child_process.started_ahead(driver.without_ray),
                nullcontext() if driver.without_ray else ray_session(dashboard=dashboard),
            ):
                driver.join_cluster()
                yield driver
        except UserError:
            if is_new and storage.is_local(layout.root) and not storage.names(layout.root):
                storage.remove(layout.root)
            raise


class Driver:
    writer: RunWriter
    """From `begin` on."""

    def __init__(self, order: Order, data: Location, layout: RunLayout, check_lock: Callable[[], None]) -> None:
        self.order, self.task, self.layout = order, order.task, layout
        self._data, self._check_lock = data, check_lock
        self._prepared: dict[str, Prepared] = {}
        self._hashes: dict[tuple[str, ...], str] = {}
        self.demand, self._to_start, self._counted_at = order.demand, 1, 0.0
        is_small = order.is_one_training and order.demand.workers == 1 and not order.demand.gpus
        self.without_ray = is_small and will_embed()
        """Ray and Ray Train would only make one worker on CPUs wait."""

        stored = read_manifest(layout) if storage.names(layout.folder("trials")) else None
        same_task = stored if stored and stored["task"] == self.task.name else None
        self._kept_defaults = changed_defaults(same_task, defaults(self.task))
        first = read_plan(layout, 1)["settings"] if same_task else defaults(self.task)
        self.newer = {name: value for name, value in earlier_values(self.task).items() if name not in first}
        """The settings that are newer than the run. They keep what held before them, whatever a recipe says."""
        self.newer |= migrations.search_pins(same_task) if same_task else {}
        self.settings = order.resolve(self.task, self.with_kept_defaults(order.given[0]))
        """They say how the data is read. A trial's own come from `recipe` or a search."""
        self._files = self.task.ensemble_files(data, self.settings)
        self.inputs: Mapping[str, np.ndarray] = {}
        """What the ensembles take from those files, from `begin` on."""
        self._identity = Identity(
            self.task.name,
            order.command,
            self._hash(self.settings),
            order.given,
            defaults(self.task),
            order.space,
            order.cost,
            {name: content_hash(list_files(file)) for name, file in self._files.items()},
            order.models,
            order.parent.record if order.parent else {},
            order.race,
            order.vary_rest,
        )
        self.vary_rest: bool = stored.get("vary_rest", True) if stored else order.vary_rest
        plans = read_plans(layout) if same_task and order.by_data else {}
        self._begun = [self._spelled_out(plans[trial].settings) for trial in sorted(plans)]

        def same(before: Mapping[str, Value], now: Mapping[str, Value]) -> bool:
            if stored and order.by_data:
                return before == now or self.suited(now, Summary(**stored["summary"])) == self._begun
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

    def suited(self, given: Mapping[str, Value], summary: Summary) -> Recipe:
        """With the defaults that suit the data."""
        if self.order.parent:
            trials = self.order.parent.trials(self.task, summary)
        else:
            trials = self.task.plan(self.with_kept_defaults(given), summary)
        return [resolve(self.task, each).model_dump() for each in trials]

    def recipe(self) -> Recipe:
        """Of an order `by_data`. A run keeps the settings that it began with, if it has planned all its trials."""
        if self._begun and (self.order.is_one_training or self.task.is_ensemble(self._begun[-1]["model"])):
            return self._begun
        return self.suited(self.order.given[0], self.summary)

    def with_members(self, values: Mapping[str, Value]) -> Recipe:
        """The recipe of a trial whose settings are all given."""
        settings = resolve(self.task, self.with_kept_defaults(values)).model_dump()
        return self.suited(settings, self.summary) if self.task.is_ensemble(settings["model"]) else [settings]

    def checked(self, recipe: Recipe) -> Recipe:
        """Refuses one that cannot work on this data."""
        *members, last = (resolve(self.task, values) for values in recipe)
        if members:
            self.task.combining().check(last, members, self.prepared(last).summary)
        for settings in members or [last]:
            self.task.check(settings, self.prepared(settings).summary)
        return recipe

    def _hash(self, settings: Any) -> str:
        files = self.task.inputs(self._data, settings)
        key = tuple(file.path for file in files)
        if key not in self._hashes:
            data_hash, parent = data_hash_of(self._data, files), self.order.parent
            self._hashes[key] = parent.data_hash(data_hash) if parent else data_hash
        return self._hashes[key]

    @property
    def _one_node(self) -> bool:
        return self.without_ray or is_embedded()

    def join_cluster(self) -> None:
        live = this_machine() if self.without_ray else resources.live_nodes()
        possible = [] if self.without_ray else resources.possible_nodes(self.demand)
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
        if not self.without_ray and time.time() - self._counted_at > _RECOUNT_S:
            live, possible = resources.live_nodes(), resources.possible_nodes(self.demand)
            self._to_start = resources.trials_to_start(self.demand, live, possible, self.order.parallel)
            self._counted_at = time.time()
        return self._to_start

    def on_ray_tune(self, schedule: Schedule) -> None:
        self._counted_at = 0.0
        executors.on_ray_tune(schedule, self.demand, self.concurrency)

    @property
    def summary(self) -> Summary:
        return self.prepared(self.settings).summary

    def prepared(self, settings: Any) -> Prepared:
        key = data_settings(self.task, settings)
        if key not in self._prepared:
            cluster = not self._one_node
            cache = self.layout.folder(PREPARED) if cluster else storage.locate(cache_folder() / "prepared")
            prepared = prepare(
                self.task, self._data, settings, self._hash(settings), cache, cluster=cluster, parent=self.order.parent
            )
            if not self._prepared:
                for note in prepared.summary.notes:
                    progress.say(note)
                for warning in prepared.summary.warnings:
                    progress.say(f"Warning: {warning}")
            self._prepared[key] = prepared
        return self._prepared[key]

    def begin(self) -> None:
        """Write the run folder, unless that is done. Nothing is refused after this."""
        if hasattr(self, "writer"):
            return
        if self._files:
            data = self.task.load(self.prepared(self.settings).location, Worker())
            self.inputs = self.task.combining().read_files(self._files, data, self.settings)
        dataset = posixpath.basename(self._data.path)
        self.writer = RunWriter(
            self.layout, self.task, self._identity, dataset=dataset, summary=self.summary, check_lock=self._check_lock
        )

    def finals(self, recipe: Recipe, seeds: int = 1) -> list[TrialPlan]:
        """The recipe's final trial for each seed."""
        return [
            self.writer.planned("final", [{**values, "seed": int(values["seed"] or 0) + step} for values in recipe])
            for step in range(seeds)
        ]

    def queue(self, plans: Iterable[TrialPlan], **options: Any) -> Queue:
        """`options` are a `Queue`'s."""
        usual: dict[str, Any] = {"spec_of": self.spec, "inputs": self.inputs, "concurrency": self.concurrency}
        return Queue(self.writer, plans=plans, **usual | options)

    def spec(self, plan: TrialPlan, *, prune: bool = False, deadline: float = math.inf) -> Spec:
        values = self.writer.settings_of(plan)
        prepared = self.prepared(resolve(self.task, values))
        return Spec(
            task_reference(self.task.name),
            plan.trial,
            plan.stage,
            values,
            self.task.objective(prepared.summary),
            prepared.location,
            prepared.data_hash,
            self.layout,
            self.demand,
            one_node=self._one_node,
            prune=prune,
            deadline=deadline,
            own=own.packed(values["model"]),
            start=start_of(prepared.location, plan.trial) if self.order.parent else None,
        )
