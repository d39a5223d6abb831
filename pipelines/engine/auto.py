"""The stages of `auto`: the best model that can be made before a deadline.

First come the simplest baseline and the default model, which is an ensemble where the task has one. They show what
things cost on this data and these machines. The time that is left goes to a search, less what it takes to make a
final model of its best trials. The run keeps the final model that validates best, with a little credit for an ensemble.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import median
from typing import Any

from pipelines.base import progress
from pipelines.base.errors import UserError
from pipelines.base.settings import Value, resolve
from pipelines.cluster import resources
from pipelines.engine.clock import Clock
from pipelines.engine.driver import Driver, Recipe
from pipelines.engine.executors import run_stages
from pipelines.engine.queue import Queue
from pipelines.engine.search import Search, nothing_completed, require_validation
from pipelines.engine.study import Study
from pipelines.engine.training import MOST_PROCESSES
from pipelines.engine.trials.spec import Outcome, Spec
from pipelines.runs.seeds import recipe
from pipelines.runs.writer import TrialPlan
from pipelines.tasks.contract import Trained, is_refitted
from pipelines.tasks.model_files import has_model, read_model

_ENDING_S = 2.5
"""To stop Ray and print the result."""
_GRACE = 0.04
"""The share of the budget by which work that is nearly done may pass the deadline."""
_TRAINING_SHARE = 0.55
"""Of the time that is left, the most for the default trainings."""
_MOST_MEMBERS, _NEAR_THE_BEST = 5, 0.8
"""An ensemble takes trials that reach this share of the best one's objective."""
_CAUTION, _ENOUGH_OF_THE_RESERVE = 1.15, 0.7
_NOT_FOR_THE_BASELINE = ("epochs", "scheme", "partitions")
_HANDLING_S = 0.5
"""What a trial is charged beyond its own seconds, or the quickest models would take all the turns."""
_MOST_FAILURES = 3
"""A model whose last so many trials gave nothing is searched no further."""


class _OutOfTime(Exception):
    pass


class Auto:
    def __init__(self, driver: Driver, budget: float, began: float, *, any_model: bool) -> None:
        """With `any_model`, the order's is only the first choice."""
        self._driver, self._task, self._any_model = driver, driver.task, any_model
        require_validation(driver)
        self._default = driver.suited(driver.order.given[0], driver.summary)
        try:
            driver.checked(self._default)
        except UserError as error:
            if not (any_model and self._is_ensemble):
                raise
            progress.say(f"Warning: only single models are tried. {error}")
            self._default = self._defaults_of(str(self._default[0]["model"]))
        self._baselines = [name for name, spec in self._task.models.items() if spec.is_baseline]
        self._simplest = [self._defaults_of(name, _NOT_FOR_THE_BASELINE) for name in self._baselines[:1]]
        processes = driver.order.parallel or MOST_PROCESSES
        if driver.demand.gpus:
            processes = min(processes, max(1, resources.trials_that_fit(driver.demand, resources.live_nodes())))
        driver.demand = resources.shared_out(driver.demand, processes)
        driver.begin()
        self._writer = driver.writer
        self._clock = Clock(driver.layout, budget - _ENDING_S, began)
        self._stop_at = self._clock.deadline + _GRACE * budget

    @property
    def _is_ensemble(self) -> bool:
        return len(self._default) > 1

    def run(self) -> None:
        with suppress(_OutOfTime):
            run_stages(self._stages(), self._driver.on_ray_tune, self._watch)
        writer, late = self._writer, Outcome("pruned", "the time budget ran out").cells()
        for trial in sorted(writer.plans.keys() - writer.rows.keys()):
            writer.add_row(
                writer.plans[trial], late | {"data_hash": self._driver.prepared(self._driver.settings).data_hash}
            )
        self._clock.store()
        if not self._usable():
            raise nothing_completed(self._driver)

    def _watch(self) -> None:
        self._clock.tick()
        if time.time() > self._stop_at and self._usable():
            raise _OutOfTime

    def _left(self) -> float:
        return self._clock.deadline - time.time()

    def _stages(self) -> Iterator[Queue]:
        writer = self._writer
        if unfinished := [plan for plan in writer.plans.values() if plan.trial not in writer.rows]:
            yield self._finals([plan for plan in unfinished if plan.stage == "final"])
        # An extension that is long enough makes good what was shortened.
        if not self._usable() or self._left() > self._clock.spent_before:
            plans = [writer.planned("final", recipe) for recipe in (*self._simplest, self._default)]
            if any(plan.trial not in writer.rows for plan in plans):
                progress.say(f"Training the simplest baseline and the defaults, {self._driver.concurrency()} at a time")
                yield self._finals(plans)
        while self._left() > 0:
            trials = len(writer.plans)
            if self._left() > self._reserve():
                yield _TimedSearch(self, self._driver, self._clock, self._reserve)
            if self._left() > _ENOUGH_OF_THE_RESERVE * self._reserve():
                yield self._finals(self._best_finals())
            if len(writer.plans) == trials:
                break
        # What is too short for another final model goes to trials, which an extension builds on.
        if self._left() > 0:
            yield _TimedSearch(self, self._driver, self._clock, lambda: 0)

    def _finals(self, plans: Sequence[TrialPlan]) -> Queue:
        writer, workers = self._writer, self._driver.concurrency()
        trials = dict.fromkeys(trial for plan in plans for trial in plan.members or [plan.trial])
        slow = [t for t in trials if t not in writer.rows and writer.plans[t].settings["model"] not in self._baselines]
        # Trainings that must wait for a worker share the time.
        turn = self._left() * (_TRAINING_SHARE if self._is_ensemble else 1) / max(1, math.ceil(len(slow) / workers))

        def spec_of(plan: TrialPlan) -> Spec:
            spec = self._driver.spec(plan, deadline=self._clock.deadline)
            if plan.trial not in slow:
                return replace(spec, finish_by=self._stop_at) if plan.members else spec
            turns = slow.index(plan.trial) // workers + 1 / (1 + self._refit_cost(plan))
            return replace(spec, finish_by=time.time() + turns * turn)

        inputs = self._driver.inputs
        if reused := [plan for plan in self._usable() if plan.members and self._fidelity(plan) == 1]:
            stored = Trained(read_model(self._driver.layout.model(reused[0].trial)), self._settings(reused[0]))
            inputs = {**inputs, **self._task.combining().reusable([stored], resolve(self._task, self._default[-1]))}
        return self._driver.queue(plans, spec_of=spec_of, inputs=inputs)

    def _defaults_of(self, model: str, without: Sequence[str] = ()) -> Recipe:
        driver = self._driver
        given = {name: value for name, value in driver.order.given[0].items() if name not in without}
        return driver.checked(driver.suited(self._task.accepted(given | {"model": model}), driver.summary))

    def searched_models(self) -> list[str]:
        """The default ensemble's members and the baselines; the model that was asked for; or else all."""
        models = [str(values["model"]) for values in self._default[:-1] or self._default]
        others = (
            self._baselines[1:]
            if self._is_ensemble
            else [m for m in self._task.models if not self._task.is_ensemble(m)]
        )
        return list(dict.fromkeys([*models, *(others if self._any_model else ())]))

    def _usable(self) -> list[TrialPlan]:
        """The trials that have a model, the best first."""
        writer = self._writer
        scored = sorted((trial for trial in writer.rows if writer.score(trial) > -math.inf), key=writer.score)
        return [writer.plans[trial] for trial in reversed(scored) if has_model(writer.layout.model(trial))]

    def _chosen(self) -> list[TrialPlan]:
        """The best trial; or for an ensemble the best of each model, and then the next best settings."""
        distinct: dict[tuple[object, ...], TrialPlan] = {}
        for plan in (plan for plan in self._usable() if not plan.members):
            if recipe(plan.settings, plan.settings) not in distinct or plan.stage == "final":
                distinct[recipe(plan.settings, plan.settings)] = plan
        plans = list(distinct.values())
        if not self._is_ensemble:
            return plans[:1]
        plans = [plan for plan in plans if self._score(plan) >= _NEAR_THE_BEST * self._score(plans[0])]
        models = [plan.settings["model"] for plan in plans]
        return sorted(plans, key=lambda plan: models.index(plan.settings["model"]) < plans.index(plan))[:_MOST_MEMBERS]

    def _score(self, plan: TrialPlan) -> float:
        return self._writer.score(plan.trial)

    def _seconds(self, plan: TrialPlan) -> float:
        return self._writer.rows[plan.trial]["seconds"] or 0.0

    def _fidelity(self, plan: TrialPlan) -> float:
        return self._writer.rows[plan.trial]["fidelity"]

    def _settings(self, plan: TrialPlan) -> Any:
        return resolve(self._task, self._writer.settings_of(plan))

    def _refit_cost(self, plan: TrialPlan) -> float:
        return self._task.refit_cost(self._settings(plan), self._driver.summary)

    def trains_again(self) -> bool:
        """Whether a search trial must be repeated as a final one. An ensemble takes most members as they are."""
        return not self._is_ensemble or is_refitted(self._default[-1])

    def _best_finals(self) -> list[TrialPlan]:
        writer, chosen = self._writer, self._chosen()
        if self.trains_again():
            chosen = [writer.planned("final", writer.recipe_of(plan)) for plan in chosen]
        if not self._is_ensemble or not chosen:
            return chosen
        members = sorted(plan.trial for plan in chosen)
        if made := [plan for plan in writer.plans.values() if sorted(plan.members) == members]:
            return [writer.reopened(plan) for plan in made if writer.rows[plan.trial]["status"] == "pruned"]
        values: Mapping[str, Value] = self._task.combining().over(self._default[-1], [p.settings for p in chosen])
        progress.say(f"Combining trials {', '.join(map(str, members))}")
        return [writer.reopened(writer.add_plan("final", values, members=members))]

    def _reserve(self) -> float:
        """About how long it takes to make a final model of the best trials."""
        chosen, workers = self._chosen(), self._driver.concurrency()
        unfinished = [plan for plan in chosen if plan.stage != "final"]
        each = [self._seconds(plan) * (self.trains_again() + self._refit_cost(plan)) for plan in unfinished]
        seconds = max(sum(each) / workers, *each, 0)
        if self._is_ensemble:
            rows = self._writer.rows
            fitted = [plan for plan in self._writer.plans.values() if plan.members and plan.trial in rows]
            if not (fitted := [plan for plan in fitted if rows[plan.trial]["status"] == "complete"]):
                return self._left()
            # About half of an ensemble's work grows with its members.
            growth = (1 + _MOST_MEMBERS / len(fitted[-1].members)) / 2
            seconds += self._seconds(fitted[-1]) / self._fidelity(fitted[-1]) * growth / workers
        return _CAUTION * seconds


class _TimedSearch(Search):
    """A model gets the more of the time the better it has done, and a trial starts only if it can end."""

    def __init__(self, auto: Auto, driver: Driver, clock: Clock, reserve: Callable[[], float]) -> None:
        """`reserve` gives the seconds to leave for what follows."""
        self._auto, self._reserve = auto, reserve
        super().__init__(driver, clock, auto.searched_models(), lenient=True)
        self._deadline = clock.deadline - reserve()

    def _left_out(self, refusal: str) -> None:
        """Nobody asked for that model."""

    def _rows(self, study: Study) -> list[int]:
        plans = self._writer.plans
        return [trial for trial in self._writer.rows if plans[trial].settings["model"] == study.model]

    def _keeps_failing(self, study: Study) -> bool:
        latest = sorted(self._rows(study))[-_MOST_FAILURES:]
        return len(latest) == _MOST_FAILURES and max(map(self._writer.score, latest)) == -math.inf

    def _due(self) -> list[Study]:
        writer, self._deadline = self._writer, self._clock.deadline - self._reserve()
        left = self._finish_by() - time.time()
        best = {study: max(map(writer.score, self._rows(study)), default=math.inf) for study in self._studies.values()}
        ranked = sorted(best, key=best.__getitem__, reverse=True)
        usual = {study: median([writer.rows[t]["seconds"] or 0 for t in self._rows(study)] or [1]) for study in ranked}
        fitting = [study for study in ranked if usual[study] / 2 + 1 < left and not self._keeps_failing(study)]
        spent = {study: study.seconds() + _HANDLING_S * len(study.plans) for study in fitting}
        return sorted(fitting, key=lambda study: (spent[study] + usual[study]) * (1 + ranked.index(study)))

    def _finish_by(self) -> float:
        again = (time.time() + self._clock.deadline) / 2 if self._reserve() and self._auto.trains_again() else math.inf
        return min(self._deadline, again)

    def _spec(self, plan: TrialPlan) -> Spec:
        return replace(super()._spec(plan), finish_by=self._finish_by())
