"""The schedule of a search."""

from __future__ import annotations

import heapq
import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from pipelines.base import progress, storage
from pipelines.base.errors import GeoswiftError, UserError
from pipelines.base.settings import Value, resolve
from pipelines.engine.driver import Driver
from pipelines.engine.space import draw
from pipelines.engine.trials.pruning import Bars
from pipelines.engine.trials.spec import Outcome, Spec
from pipelines.runs.run import read_history
from pipelines.tasks.contract import Row, Suiting

if TYPE_CHECKING:
    import optuna

_MOST_FAILURES = 10
"""A search stops after this many failures, if nothing else has come of it."""


def nothing_completed(driver: Driver) -> GeoswiftError:
    errors = [row["error"] for row in driver.writer.rows.values() if row["error"]]
    reason = f"the last one ended with: {errors[-1]}" if errors else f"none reported {driver.writer.objective}"
    return GeoswiftError(f"No trial of the search in {storage.show(driver.layout.root)} completed; {reason}")


class Search:
    """Unfinished trials, then new ones, then the winner's finals."""

    def __init__(
        self,
        driver: Driver,
        limit: float,
        budget: float,
        seeds: int,
        prune: bool,
        borrowed: Sequence[Mapping[str, Value]],
        show: Callable[[str], None],
    ) -> None:
        from pipelines.engine.trials.sampler import Sampler

        self._driver, self._limit, self._seeds, self._prune, self._show = driver, limit, seeds, prune, show
        base = driver.settings[0]
        self._summary = driver.prepared(base).summary
        if self._summary.counts.get("valid") == 0:
            raise UserError("The data has no validation split to search on; give more data, or use `geoswift train`.")
        if "seed" in driver.task.data_settings:
            # Preparing needs CPUs, which Tune's actors will hold.
            for step in range(seeds):
                driver.prepared(base.model_copy(update={"seed": base.seed + step}))
        # An impossible space is refused before the run folder is written.
        Sampler(self._suggest, seed=0, cost=False).draw()
        driver.begin()

        self._writer = writer = driver.writer
        resumed = bool(writer.plans)
        if not (resumed or borrowed or driver.order.space) and isinstance(driver.task, Suiting):
            # A pinned value may fit no default.
            with suppress(UserError):
                writer.add_plan("search", self._checked(driver.task.suited(driver.order.given[0], self._summary)))
        plans = [plan for plan in writer.plans.values() if plan.stage == "search"]
        # With its first seed, a resumed sampler would repeat its first draws.
        self._sampler = Sampler(self._suggest, seed=base.seed + 7919 * len(plans), cost=driver.order.cost)
        for plan in plans:
            self._sampler.started(plan)
            if plan.trial in writer.rows:
                self._sampler.ended(plan, writer.score(plan.trial), writer.rows[plan.trial]["seconds"])
        for params in borrowed:
            if all(plan.params != params for plan in plans):
                self._sampler.try_first(params)
        self._bars = Bars()
        for trial, rows in itertools.groupby(read_history(driver.layout).to_pylist(), lambda row: row["trial"]):
            if trial in writer.rows and writer.plans[trial].stage == "search":
                self._add_curve(list(rows))

        self._waiting = deque(plan for plan in plans if plan.trial not in writer.rows)
        self._planned, self._ended = len(plans), len(plans) - len(self._waiting)
        self._running, self._failures, self._finals = 0, 0, False
        self._began, self._ended_before = time.time(), self._ended
        self._spent_before = (storage.read_json(driver.layout.standing) or {}).get("seconds", 0.0)
        self._deadline = self._began + budget - self._spent_before
        self._best = max((writer.score(plan.trial) for plan in plans), default=-math.inf)
        self._ticked = 0.0
        self._store_standing()
        if resumed:
            progress.say(f"Resuming after {self._ended} trials")

    def _suggest(self, trial: optuna.Trial) -> dict[str, Value]:
        driver = self._driver
        fixed = {**driver.newer, **driver.order.given[0], **draw(dict(driver.order.space), trial)}
        return self._checked({**driver.task.suggest(trial, fixed, self._summary), **fixed})

    def _checked(self, values: Mapping[str, Value]) -> dict[str, Value]:
        settings = resolve(self._driver.task, self._driver.with_kept_defaults(values))
        self._driver.task.check(settings, self._summary)
        return settings.model_dump()

    def next(self) -> Spec | None:
        if not self._waiting and not self._finals:
            if self._planned < self._limit and (time.time() < self._deadline or not self._planned):
                drawn = self._sampler.draw()
                self._waiting.append(plan := self._writer.add_plan("search", drawn.settings, **drawn.stored()))
                self._sampler.started(plan, drawn)
                self._planned += 1
            elif not self._running:
                self._finals = True
                if winner := self._writer.winner():
                    self._waiting.extend(self._driver.unfinished_finals(self._writer.settings_of(winner), self._seeds))
        if not self._waiting:
            return None
        self._running += 1
        return self._driver.spec(self._waiting.popleft(), prune=self._prune, deadline=self._deadline)

    def ended(self, spec: Spec, outcome: Outcome) -> None:
        self._running -= 1
        plan = self._writer.plans[spec.trial]
        if (row := self._driver.record(spec, outcome)) is None:
            self._waiting.appendleft(plan)
            return
        progress.say(self._driver.describe(row))
        if plan.stage == "search":
            score = self._writer.score(plan.trial)
            self._sampler.ended(plan, score, row["seconds"])
            self._add_curve(self._driver.history(plan.trial))
            self._ended, self._best = self._ended + 1, max(self._best, score)
            self._store_standing()
            self._failures += row["status"] == "failed"
            if self._failures >= _MOST_FAILURES and self._best == -math.inf:
                raise nothing_completed(self._driver)

    def _add_curve(self, history: Sequence[Row]) -> None:
        objective = self._writer.objective
        self._bars.add((row["epoch"], row[objective]) for row in history if row[objective] is not None)

    def _store_standing(self) -> None:
        self._stored = time.time()
        writer, kept = self._writer, self._writer.models_kept()
        scores = [writer.score(plan.trial) for plan in writer.plans.values() if plan.stage == "search"]
        last_kept = heapq.nlargest(kept, scores + [-math.inf] * kept)[-1]
        standing = {
            "bars": self._bars.medians(),
            "best": last_kept if math.isfinite(last_kept) else None,
            "seconds": self._spent_before + self._stored - self._began,
        }
        storage.write_json(self._driver.layout.standing, standing)

    def tick(self, running: int) -> None:
        now = time.time()
        if now - self._ticked < 0.5:
            return
        self._ticked = now
        if now - self._stored > 30 and not self._finals:
            self._store_standing()
        state = [f"{self._ended} of {self._limit} trials" if math.isfinite(self._limit) else f"{self._ended} trials"]
        state.append(f"{running} running" if running else f"waiting for {self._driver.demand}")
        if math.isfinite(self._best):
            state.append(f"best {self._writer.objective} {self._best:.4f}")
        left = self._deadline - now
        if done := self._ended - self._ended_before:
            left = min(left, (self._limit - self._ended) * (now - self._began) / done)
        if self._finals:
            state.append("training the winner")
        elif math.isfinite(left):
            state.append(f"about {progress.duration(left)} left")
        self._show(", ".join(state))
