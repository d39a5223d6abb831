"""The stages of a search: trials that Optuna draws, and then the winners' final trials."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from pipelines.base import progress, storage
from pipelines.base.errors import GeoswiftError, UserError
from pipelines.base.settings import Value
from pipelines.engine.clock import Clock
from pipelines.engine.driver import Driver
from pipelines.engine.queue import Queue
from pipelines.engine.space import draw_values
from pipelines.engine.study import Study
from pipelines.engine.trials.spec import Outcome, Spec
from pipelines.runs.run import read_history
from pipelines.runs.writer import TrialPlan
from pipelines.tasks.contract import Row, Task

if TYPE_CHECKING:
    import optuna

_MOST_FAILURES = 10
"""A search stops after this many failures, if nothing else has come of it."""


def nothing_completed(driver: Driver) -> GeoswiftError:
    errors = [row["error"] for row in driver.writer.rows.values() if row["error"]]
    reason = f"the last one ended with: {errors[-1]}" if errors else f"none reported {driver.writer.objective}"
    return GeoswiftError(f"No trial of the search in {storage.show(driver.layout.root)} completed; {reason}")


def require_validation(driver: Driver) -> None:
    if driver.summary.counts.get("valid") == 0:
        raise UserError("The data has no validation split to search on; give more data, or use `geoswift train`.")


class Search(Queue):
    """Unfinished trials, and then new ones. `limit` is for each of the `models`, or for all where none is named."""

    def __init__(
        self,
        driver: Driver,
        clock: Clock,
        models: Sequence[str],
        *,
        lenient: bool,
        limit: float = math.inf,
        prune: bool = True,
        borrowed: Callable[[str | None], Sequence[Mapping[str, Value]]] = lambda model: (),
    ) -> None:
        """A `lenient` search leaves out the models that do not fit the data and the pinned settings."""
        self._driver, self._clock, self._summary = driver, clock, driver.summary
        self._limit, self._prune, self._borrowed = limit, prune, borrowed
        self._deadline = clock.deadline
        possible = self._possible(models or [None], lenient)
        driver.begin()
        super().__init__(driver.writer, self._spec, inputs=driver.inputs, concurrency=driver.concurrency)

        writer, self._resumed = self._writer, bool(self._trials())
        self._studies = {model: self._new_study(model) for model in possible}
        for trial, rows in itertools.groupby(read_history(driver.layout).to_pylist(), lambda row: row["trial"]):
            if trial in writer.rows and writer.plans[trial].stage == "search":
                self._study(writer.plans[trial]).add_curve(list(rows))
        self._ended_before = self._ended = sum(plan.trial in writer.rows for plan in self._trials())
        self._best = max((writer.score(plan.trial) for plan in self._trials()), default=-math.inf)
        self._began, self._working, self._failures = time.time(), 0, 0
        self._store_standing()
        for plan in self._trials():
            self.add(plan)

    def _trials(self) -> list[TrialPlan]:
        return [plan for plan in self._writer.plans.values() if plan.stage in ("search", "race")]

    def _possible(self, models: Sequence[str | None], lenient: bool) -> list[str | None]:
        """An impossible space is refused before the run folder is written."""
        from pipelines.engine.trials.sampler import Sampler

        possible, refusals = [], []
        for model in models:
            try:
                Sampler(partial(self._suggest, model), seed=0, cost=False).draw()
                possible.append(model)
            except UserError as error:
                refusals.append(f"model={model}: {error}" if model else str(error))
        if refusals and not (lenient and possible):
            raise UserError(refusals[0])
        for refusal in refusals:
            self._left_out(refusal)
        return possible

    def _left_out(self, refusal: str) -> None:
        progress.say(f"Warning: left out {refusal}")

    def _new_study(self, model: str | None) -> Study:
        """Its first trial has the defaults that suit the data."""
        driver, task, first = self._driver, self._driver.task, self._borrowed(model)
        begun = any(model in (None, p.settings["model"]) for p in self._writer.plans.values() if p.stage != "member")
        if type(task).plan is not Task.plan and not (begun or first or driver.order.space):
            # A pinned value may fit no default.
            with suppress(UserError):
                self._add_trial(self._checked(task.plan(task.accepted(self._pinned(model)), self._summary)[-1]))
        suggest, seed = partial(self._suggest, model), driver.settings.seed
        return Study(self._writer, model, suggest, self._add_trial, seed=seed, cost=driver.order.cost, borrowed=first)

    def _add_trial(self, settings: Mapping[str, Value], **drawn: object) -> TrialPlan:
        return self._writer.planned("search", self._driver.with_members(settings), **drawn)

    def _study(self, plan: TrialPlan) -> Study:
        return self._studies[None if None in self._studies else str(plan.settings["model"])]

    def _pinned(self, model: str | None) -> dict[str, Value]:
        """A setting such as `complex.reg` is for that model, whether alone or as a member."""
        given = {name.removeprefix(f"{model}."): value for name, value in self._driver.order.given[0].items()}
        return given | ({"model": model} if model else {})

    def _suggest(self, model: str | None, trial: optuna.Trial) -> Mapping[str, Value]:
        driver = self._driver
        pinned = {**driver.newer, **self._pinned(model)}
        return self._checked(
            draw_values(driver.task, trial, pinned, driver.order.space, self._summary, vary_rest=driver.vary_rest)
        )

    def _checked(self, values: Mapping[str, Value]) -> Mapping[str, Value]:
        return self._driver.checked(self._driver.with_members(values))[-1]

    def _due(self) -> list[Study]:
        """First the model that has had the least of the budget: of the time if there is a limit, or else of trials."""
        in_time, timed = time.time() < self._deadline, math.isfinite(self._deadline)
        due = (each for each in self._studies.values() if len(each.plans) < self._limit and (in_time or not each.plans))
        return sorted(due, key=lambda study: (timed and study.seconds(), len(study.plans)))

    def _new_plan(self) -> TrialPlan | None:
        return next(filter(None, (study.plan() for study in self._due())), None)

    def _spec(self, plan: TrialPlan) -> Spec:
        return self._driver.spec(plan, prune=self._prune, deadline=self._deadline)

    def next(self) -> Spec | None:
        if (spec := super().next()) and spec.stage != "member":
            self._study(self._writer.plans[spec.trial]).running.setdefault(spec.trial, time.time())
        return spec

    def _record(self, spec: Spec, outcome: Outcome) -> Row:
        row, plan = super()._record(spec, outcome), self._writer.plans[spec.trial]
        if plan.stage == "member":
            return row
        self._study(plan).running.pop(plan.trial, None)
        if plan.stage == "search":
            self._study(plan).ended(plan, self._history(plan.trial))
        self._ended, self._best = self._ended + 1, max(self._best, self._writer.score(plan.trial))
        self._store_standing()
        self._failures += row["status"] == "failed"
        scores = (each["race_score"] or each[self._writer.objective] for each in self._writer.rows.values())
        if self._failures >= _MOST_FAILURES and all(score is None for score in scores):
            raise nothing_completed(self._driver)
        return row

    def _store_standing(self) -> None:
        each = {model: study.standing() for model, study in self._studies.items()}
        self._clock.standing = each.get(None) or {"models": each}
        self._clock.store()

    def stages(self, seeds: int) -> Iterator[Queue]:
        """The search itself, and then the finals of its winner or of each model's."""
        driver = self._driver
        if self._resumed:
            progress.say(f"Resuming after {self._ended} trials")
        yield self
        winners = self._writer.winners()
        for model in sorted(filter(None, self._studies.keys() - {self._study(plan).model for plan in winners})):
            progress.say(f"Warning: no trial of {model} completed, so it is not tested")
        recipes = (self._writer.recipe_of(winner) for winner in winners)
        yield driver.queue([plan for recipe in recipes for plan in driver.finals(recipe, seeds)])

    def _total(self) -> float:
        return sum(len(study.plans) if study.used_up else self._limit for study in self._studies.values())

    def _seconds_left(self, now: float) -> float:
        done = self._ended - self._ended_before
        by_count = (self._total() - self._ended) * (now - self._began) / done if done else math.inf
        return min(self._deadline - now, by_count)

    def tick(self, running: int) -> None:
        self._working = running
        self._clock.tick()

    def status(self) -> str:
        limit, left = self._total(), self._seconds_left(time.time())
        state = [f"{self._ended} of {limit} trials" if math.isfinite(limit) else f"{self._ended} trials"]
        state.append(f"{self._working} running" if self._working else f"waiting for {self._driver.demand}")
        if math.isfinite(self._best):
            state.append(f"best {self._writer.objective} {self._best:.4f}")
        if math.isfinite(left):
            state.append(f"about {progress.duration(left)} left")
        return ", ".join(state)
