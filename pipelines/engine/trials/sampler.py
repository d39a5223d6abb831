"""Optuna's part in a search. The study lives in memory, and is rebuilt from the run folder on every start."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.distributions import distribution_to_json, json_to_distribution
from optuna.trial import TrialState

from pipelines.base.errors import UserError
from pipelines.base.settings import Value
from pipelines.runs.writer import TrialPlan

_MOST_REDRAWS = 200
_MOST_REPEATS = 50
_GUIDED_DRAWS = 3


@dataclass(frozen=True)
class Draw:
    settings: Mapping[str, Value]
    trial: optuna.Trial

    def stored(self) -> dict[str, Any]:
        distributions = {name: distribution_to_json(value) for name, value in self.trial.distributions.items()}
        return {"params": self.trial.params, "distributions": distributions}


class Sampler:
    """`suggest` gives a trial's settings, and raises `UserError` for a combination that is not allowed."""

    def __init__(
        self, suggest: Callable[[optuna.Trial], Mapping[str, Value]], *, seed: int, cost: bool, guided: bool = True
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._suggest, self._guided_draws = suggest, _GUIDED_DRAWS * guided
        with warnings.catch_warnings(action="ignore"):
            # The constant liar keeps trials that run side by side from all trying the same point.
            self._guided = optuna.samplers.TPESampler(seed=seed % 2**32, constant_liar=True)
        self._random = optuna.samplers.RandomSampler(seed=(seed + 1) % 2**32)
        self._queued = 0
        self.study = optuna.create_study(
            sampler=self._guided, directions=["maximize", "minimize"] if cost else ["maximize"]
        )
        self._open: dict[int, optuna.Trial] = {}
        self._seen: set[tuple[Any, ...]] = set()

    def try_first(self, params: Mapping[str, Value]) -> None:
        self.study.enqueue_trial(dict(params))
        self._queued += 1

    def draw(self) -> Draw:
        """Allowed settings, and new ones unless the space seems to hold no more."""
        repeats, refusal = 0, None
        for attempt in range(_MOST_REDRAWS):
            # Asked again and again, TPE would keep to the same corner.
            self.study.sampler = self._guided if attempt < self._guided_draws else self._random
            trial, queued = self.study.ask(), self._queued > 0
            self._queued -= queued
            try:
                with warnings.catch_warnings(action="ignore"):
                    settings = self._suggest(trial)
                _require_within_space(trial)
            except ValueError as error:
                if not isinstance(error, UserError) and not queued:
                    raise
                # The sampler ranks a pruned trial without values last, and so learns to avoid it.
                self.study.tell(trial, state=TrialState.PRUNED if isinstance(error, UserError) else TrialState.FAIL)
                refusal = error
                continue
            if _key(settings) not in self._seen or not trial.params or repeats == _MOST_REPEATS:
                return Draw(settings, trial)
            self.study.tell(trial, state=TrialState.FAIL)
            repeats += 1
        raise UserError(f"No settings in the search space fit the pinned ones and the data. {refusal}")

    def has_tried(self, draw: Draw) -> bool:
        return _key(draw.settings) in self._seen

    def started(self, plan: TrialPlan, draw: Draw | None = None) -> None:
        self._seen.add(_key(plan.settings))
        if draw:
            self._open[plan.trial] = draw.trial

    def ended(self, plan: TrialPlan, score: float, seconds: float | None) -> None:
        values: Sequence[float] | None = [score, seconds or 0.0][: len(self.study.directions)]
        state = TrialState.COMPLETE
        if not math.isfinite(score):
            values, state = None, TrialState.PRUNED
        if plan.trial in self._open:
            self.study.tell(self._open.pop(plan.trial), values, state=state)
            return
        if not plan.distributions:
            return  # The defaults were not drawn, and a trial without draws would leave TPE none to model jointly.
        distributions = {name: json_to_distribution(text) for name, text in plan.distributions.items()}
        self.study.add_trial(
            optuna.trial.create_trial(state=state, values=values, params=dict(plan.params), distributions=distributions)
        )


def _key(settings: Mapping[str, Value]) -> tuple[Any, ...]:
    return tuple(sorted(settings.items()))


def _require_within_space(trial: optuna.Trial) -> None:
    """Optuna only warns of a queued value that is out of range."""
    optuna.trial.create_trial(state=TrialState.FAIL, params=trial.params, distributions=trial.distributions)
