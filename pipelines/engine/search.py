"""The schedule of a search."""

from __future__ import annotations

import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from pipelines.base import progress, storage
from pipelines.base.errors import GeoswiftError, UserError
from pipelines.base.settings import Value, resolve
from pipelines.engine.driver import Driver
from pipelines.engine.lanes import Lane
from pipelines.engine.space import ALL, draw, model_names
from pipelines.engine.trials.spec import Outcome, Spec
from pipelines.runs.run import read_history
from pipelines.runs.writer import TrialPlan
from pipelines.tasks.contract import Suiting

if TYPE_CHECKING:
    import optuna

_MOST_FAILURES = 10
"""A search stops after this many failures, if nothing else has come of it."""


def nothing_completed(driver: Driver) -> GeoswiftError:
    errors = [row["error"] for row in driver.writer.rows.values() if row["error"]]
    reason = f"the last one ended with: {errors[-1]}" if errors else f"none reported {driver.writer.objective}"
    return GeoswiftError(f"No trial of the search in {storage.show(driver.layout.root)} completed; {reason}")


class Search:
    """Unfinished trials, then new ones, then the finals of the winner or of each model's. `limit` is for each model."""

    def __init__(
        self,
        driver: Driver,
        limit: float,
        budget: float,
        seeds: int,
        prune: bool,
        borrowed: Callable[[str | None], Sequence[Mapping[str, Value]]],
        show: Callable[[str], None],
    ) -> None:
        self._driver, self._limit, self._seeds, self._prune, self._show = driver, limit, seeds, prune, show
        base, self._borrowed = driver.settings[0], borrowed
        self._summary = driver.prepared(base).summary
        if self._summary.counts.get("valid") == 0:
            raise UserError("The data has no validation split to search on; give more data, or use `geoswift train`.")
        if "seed" in driver.task.data_settings:
            # Preparing needs CPUs, which Tune's actors will hold.
            for step in range(seeds):
                driver.prepared(base.model_copy(update={"seed": base.seed + step}))
        models = self._possible_models()
        driver.begin()

        self._writer = writer = driver.writer
        resumed, order, task = bool(writer.plans), driver.order, driver.task
        self._lanes: dict[str | None, Lane] = {}
        for model in models:
            first = borrowed(model)
            if not (writer.searched(model) or (order.race and resumed) or first or order.space) and isinstance(
                task, Suiting
            ):
                # A pinned value may fit no default.
                with suppress(UserError):
                    writer.add_plan("search", self._checked(task.suited(self._pinned(model), self._summary)))
            suggest = partial(self._suggest, model)
            self._lanes[model] = Lane(writer, model, suggest, seed=base.seed, cost=order.cost, borrowed=first)
        for trial, rows in itertools.groupby(read_history(driver.layout).to_pylist(), lambda row: row["trial"]):
            if trial in writer.rows and writer.plans[trial].stage == "search":
                self._lane(writer.plans[trial]).add_curve(list(rows))

        plans = [plan for plan in writer.plans.values() if plan.stage != "final"]
        self._waiting = deque(plan for plan in plans if plan.trial not in writer.rows)
        self._ended = len(plans) - len(self._waiting)
        self._running, self._failures, self._finals = 0, 0, False
        self._began, self._ended_before = time.time(), self._ended
        self._spent_before = (storage.read_hint(driver.layout.standing) or {}).get("seconds", 0.0)
        self._deadline = self._began + budget - self._spent_before
        self._best = max((writer.score(plan.trial) for plan in plans), default=-math.inf)
        self._ticked = 0.0
        self._store_standing()
        if resumed:
            progress.say(f"Resuming after {self._ended} trials")

    def _possible_models(self) -> list[str | None]:
        """An impossible space is refused before the run folder is written. `all` is those that are possible."""
        from pipelines.engine.trials.sampler import Sampler

        driver, possible, refusals = self._driver, list[str | None](), []
        every = tuple(driver.order.models) == (ALL,)
        wanted: Sequence[str | None] = model_names(driver.task) if every else driver.order.models
        for model in wanted or [None]:
            try:
                Sampler(partial(self._suggest, model), seed=0, cost=False).draw()
                possible.append(model)
            except UserError as error:
                refusals.append(f"model={model}: {error}" if model else str(error))
        if refusals and not (every and possible):
            raise UserError(refusals[0])
        for refusal in refusals:
            progress.say(f"Warning: left out {refusal}")
        return possible

    def _lane(self, plan: TrialPlan) -> Lane:
        return self._lanes[str(plan.settings["model"]) if self._driver.order.models else None]

    def _pinned(self, model: str | None) -> dict[str, Value]:
        return {**self._driver.order.given[0], **({"model": model} if model else {})}

    def _suggest(self, model: str | None, trial: optuna.Trial) -> dict[str, Value]:
        driver = self._driver
        fixed = {**driver.newer, **self._pinned(model), **draw(dict(driver.order.space), trial)}
        return self._checked({**driver.task.suggest(trial, fixed, self._summary), **fixed})

    def _checked(self, values: Mapping[str, Value]) -> dict[str, Value]:
        settings = resolve(self._driver.task, self._driver.with_kept_defaults(values))
        self._driver.task.check(settings, self._summary)
        return settings.model_dump()

    def _new_plan(self) -> TrialPlan | None:
        """For the model that has had the least of the budget: of the time if there is a limit, or else of trials."""
        in_time, timed = time.time() < self._deadline, math.isfinite(self._deadline) and len(self._lanes) > 1
        for lane in sorted(self._lanes.values(), key=lambda lane: (timed and lane.seconds(), len(lane.plans))):
            is_due = len(lane.plans) < self._limit and (in_time or not lane.plans) and not lane.used_up
            if is_due and (plan := lane.plan()):
                return plan
        return None

    def next(self) -> Spec | None:
        if not self._waiting and not self._finals:
            if plan := self._new_plan():
                self._waiting.append(plan)
            elif not self._running:
                self._finals, winners = True, self._writer.winners()
                for model in sorted(filter(None, self._lanes.keys() - {self._lane(plan).model for plan in winners})):
                    progress.say(f"Warning: no trial of {model} completed, so it is not tested")
                for winner in winners:
                    self._waiting.extend(self._driver.unfinished_finals(self._writer.settings_of(winner), self._seeds))
        if not self._waiting:
            return None
        self._running += 1
        plan = self._waiting.popleft()
        self._lane(plan).running[plan.trial] = time.time()
        return self._spec(plan)

    def _spec(self, plan: TrialPlan) -> Spec:
        return self._driver.spec(plan, prune=self._prune, deadline=self._deadline)

    def ended(self, spec: Spec, outcome: Outcome) -> None:
        self._running -= 1
        plan = self._writer.plans[spec.trial]
        del self._lane(plan).running[plan.trial]
        if (row := self._driver.record(spec, outcome)) is None:
            self._waiting.appendleft(plan)
            return
        progress.say(self._driver.describe(row))
        if plan.stage == "search":
            self._lane(plan).ended(plan, self._driver.history(plan.trial))
        if plan.stage != "final":
            self._ended, self._best = self._ended + 1, max(self._best, self._writer.score(plan.trial))
            self._store_standing()
            self._failures += row["status"] == "failed"
            raced = (each["race_score"] is not None for each in self._writer.rows.values())
            if self._failures >= _MOST_FAILURES and self._best == -math.inf and not any(raced):
                raise nothing_completed(self._driver)

    def _store_standing(self) -> None:
        self._stored, each = time.time(), {model: lane.standing() for model, lane in self._lanes.items()}
        standing = each.get(None) or {"models": each}
        seconds = self._spent_before + self._stored - self._began
        storage.write_json(self._driver.layout.standing, standing | {"seconds": seconds})

    def _total(self) -> float:
        return sum(len(lane.plans) if lane.used_up else self._limit for lane in self._lanes.values())

    def _seconds_left(self, now: float) -> float:
        done = self._ended - self._ended_before
        by_count = (self._total() - self._ended) * (now - self._began) / done if done else math.inf
        return min(self._deadline - now, by_count)

    def tick(self, running: int) -> None:
        now = time.time()
        if now - self._ticked < 0.5:
            return
        self._ticked = now
        if now - self._stored > 30 and not self._finals:
            self._store_standing()
        limit, left = self._total(), self._seconds_left(now)
        state = [f"{self._ended} of {limit} trials" if math.isfinite(limit) else f"{self._ended} trials"]
        state.append(f"{running} running" if running else f"waiting for {self._driver.demand}")
        if math.isfinite(self._best):
            state.append(f"best {self._writer.objective} {self._best:.4f}")
        if self._finals:
            state.append("training the winner")
        elif math.isfinite(left):
            state.append(f"about {progress.duration(left)} left")
        self._show(", ".join(state))
