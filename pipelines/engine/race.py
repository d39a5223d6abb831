"""The schedule of a raced search: rounds on growing cores of the data, from each of which the best quarter goes on."""

from __future__ import annotations

import math
import uuid
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from pipelines.base import progress, storage
from pipelines.base.settings import resolve
from pipelines.base.storage import Location
from pipelines.engine.search import Search
from pipelines.engine.trials.spec import Spec
from pipelines.runs.writer import TrialPlan
from pipelines.tasks.contract import Summary

if TYPE_CHECKING:
    from pipelines.engine.trials.sampler import Sampler

FIDELITIES = (1 / 128, 1 / 32, 1 / 8)
"""The work of a trial in each round, as a share of a full training's. With 64 trials a round costs half of one."""
ONE_IN = 4
_WHOLE = len(FIDELITIES)
"""The round that is an ordinary search. The defaults go straight to it, so no round's bias can lose them."""


class Race(Search):
    """The rounds depend on the rows alone, so a race resumes, and a larger `limit` promotes whoever is missing."""

    _used_up = False

    @cached_property
    def _sampler(self) -> Sampler:
        """At random: a guided one would crowd into what suits the first round, and leave the others no choice."""
        from pipelines.engine.trials.sampler import Sampler

        plans = self._writer.plans.values()
        seed = self._driver.settings.seed + 7919 * len(plans)
        sampler = Sampler(partial(self._suggest, None), seed=seed, cost=False, guided=False)
        for plan in plans:
            sampler.started(plan)
        for params in self._borrowed(None):
            if all(plan.params != params for plan in plans):
                sampler.try_first(params)
        return sampler

    def _round(self, number: int) -> list[TrialPlan]:
        return [plan for plan in self._trials() if plan.race.get("round", _WHOLE) == number]

    def _entrants(self) -> int:
        return len(self._round(0)) + sum(not plan.params for plan in self._round(_WHOLE))

    def _new_plan(self) -> TrialPlan | None:
        if (entrants := self._entrants()) < self._limit and not self._used_up:
            drawn = self._sampler.draw()
            self._used_up = self._sampler.has_tried(drawn)
            if not self._used_up:
                # With nothing drawn there is nothing to race.
                plan = self._enter(0 if drawn.trial.params else _WHOLE, drawn.settings, **drawn.stored())
                self._sampler.started(plan)
                return plan
        for number in range(_WHOLE):
            plans, rows = self._round(number), self._writer.rows
            if any(plan.trial not in rows for plan in plans):
                return None
            scored = [plan for plan in plans if rows[plan.trial]["race_score"] is not None]
            scored.sort(key=lambda plan: -rows[plan.trial]["race_score"])
            promoted = [plan.params for plan in self._round(number + 1)]
            for plan in scored[: math.ceil(entrants / ONE_IN ** (number + 1))]:
                if plan.params not in promoted:
                    return self._enter(number + 1, plan.settings, params=plan.params, distributions=plan.distributions)
        return None

    def _enter(self, number: int, settings: Any, **drawn: Any) -> TrialPlan:
        """Epochs and rows shrink alike. As epochs are whole, the core makes up for the first trial's rounding."""
        if number == _WHOLE:
            self._studies[None].plans.append(plan := self._writer.add_plan("search", settings, **drawn))
            return plan
        fidelity, first = FIDELITIES[number], self._writer.plans.get(1)
        usual, own = (int(each["epochs"] or 0) for each in (first.settings if first else settings, settings))
        fewer, epochs = (max(1, round(count * math.sqrt(fidelity))) for count in (usual, own))
        share = fidelity * usual / fewer
        work = self._core(share)[1].counts["train"] / self._summary.counts["train"] * epochs / own
        race = {"round": number, "share": share, "epochs": epochs, "fidelity": work}
        return self._writer.add_plan("race", settings, race=race, **drawn)

    def _core(self, share: float) -> tuple[Location, Summary]:
        """It is cached beside the whole, and in the same way: a record names an attempt's folder once that is full."""
        task, whole = self._driver.task, self._driver.prepared(self._driver.settings).location
        entry = Location(whole.filesystem, f"{whole.path}-core-{share:.6g}")
        if (stored := storage.read_hint(record := storage.child(entry, "prepared.json"))) is None:
            out = storage.child(entry, name := uuid.uuid4().hex)
            out.filesystem.create_dir(out.path)
            summary = task.racing().prepare_core(whole, share, out)
            storage.write_json(record, stored := {"folder": name, "summary": asdict(summary)})
            progress.say(f"Made a core of {', '.join(f'{n:,} {what}' for what, n in summary.counts.items() if n)}")
        return storage.child(entry, stored["folder"]), Summary(**stored["summary"])

    def _spec(self, plan: TrialPlan) -> Spec:
        spec, task = super()._spec(plan), self._driver.task
        if not plan.race:
            return spec
        prepared, core = self._core(plan.race["share"])
        settings = resolve(task, spec.settings)
        changes = task.shortened(settings, int(plan.race["epochs"]))
        changes |= task.racing().on_core(settings, int(plan.race["epochs"]), core, self._summary)
        return replace(spec, settings={**spec.settings, **changes}, prepared=prepared)

    def _total(self) -> float:
        entrants = self._entrants() if self._used_up else self._limit
        return max(self._ended, sum(math.ceil(entrants / ONE_IN**number) for number in range(_WHOLE + 1)))

    def _seconds_left(self, now: float) -> float:
        return math.inf  # The trials so far were shorter than those to come.
