"""One model's share of a search: its own sampler, pruning bars and budget. An ordinary search is one study."""

from __future__ import annotations

import heapq
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pipelines.base.settings import Value
from pipelines.engine.trials.pruning import Bars
from pipelines.runs.writer import RunWriter, TrialPlan
from pipelines.tasks.contract import Row

if TYPE_CHECKING:
    import optuna


class Study:
    def __init__(
        self,
        writer: RunWriter,
        model: str | None,
        suggest: Callable[[optuna.Trial], Mapping[str, Value]],
        add_trial: Callable[..., TrialPlan],
        *,
        seed: int,
        cost: bool,
        borrowed: Sequence[Mapping[str, Value]],
    ) -> None:
        from pipelines.engine.trials.sampler import Sampler

        self._writer, self._add_trial = writer, add_trial
        self.model, self._bars = model, Bars()
        self.plans = writer.searched(model)
        self.used_up = False
        """Whether the model's space holds no settings that have not been tried."""
        self.running: dict[int, float] = {}
        """When each running trial began."""
        # With its first seed, a resumed sampler would repeat its first draws.
        self._sampler = Sampler(suggest, seed=seed + 7919 * len(self.plans), cost=cost)
        for plan in self.plans:
            self._sampler.started(plan)
            if plan.trial in writer.rows:
                self._sampler.ended(plan, writer.score(plan.trial), writer.rows[plan.trial]["seconds"])
        for params in borrowed:
            if all(plan.params != params for plan in self.plans):
                self._sampler.try_first(params)

    def plan(self) -> TrialPlan | None:
        """A new trial. Beside other models, one with few settings does not repeat them to use up its budget."""
        if self.used_up:
            return None
        drawn = self._sampler.draw()
        if self.model and self._sampler.has_tried(drawn):
            self.used_up = True
            return None
        self.plans.append(plan := self._add_trial(drawn.settings, **drawn.stored()))
        self._sampler.started(plan, drawn)
        return plan

    def ended(self, plan: TrialPlan, history: Sequence[Row]) -> None:
        self._sampler.ended(plan, self._writer.score(plan.trial), self._writer.rows[plan.trial]["seconds"])
        self.add_curve(history)

    def add_curve(self, history: Sequence[Row]) -> None:
        objective = self._writer.objective
        self._bars.add((row["epoch"], row[objective]) for row in history if row[objective] is not None)

    def seconds(self) -> float:
        ended = (self._writer.rows.get(plan.trial, {}).get("seconds") or 0.0 for plan in self.plans)
        return sum(ended) + sum(time.time() - began for began in self.running.values())

    def standing(self) -> dict[str, Any]:
        """What the study's running trials must beat: to go on, and to have their models kept."""
        kept, scores = self._writer.models_kept(), [self._writer.score(plan.trial) for plan in self.plans]
        last_kept = heapq.nlargest(kept, scores + [-math.inf] * kept)[-1]
        return {"bars": self._bars.medians(), "best": last_kept if math.isfinite(last_kept) else None}
