"""A user's own search ranges."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, ValidationError

from pipelines.base import settings
from pipelines.base.errors import UserError
from pipelines.base.settings import Value
from pipelines.tasks.contract import Summary, Task

if TYPE_CHECKING:
    import optuna

Space = dict[str, Any]
"""For each setting a list of choices, or a mapping with `low`, `high` and `log`."""
ALL = "all"
"""Stands for every model that fits the data and the pinned settings."""


class _Range(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    low: float
    high: float
    log: bool = False


def checked_space(task: Task, space: Mapping[str, Any] | None, pinned: Mapping[str, Value]) -> Space:
    checked: Space = {}
    for spelled, entry in (space or {}).items():
        name = settings.known_name(task, spelled)
        if name in task.data_settings:
            raise UserError(f"A search cannot vary {name}, which changes the data; run one search for each value.")
        if name in pinned:
            raise UserError(f"{name} is both pinned and in the search space; remove one of the two.")
        if isinstance(entry, Sequence) and not isinstance(entry, str) and entry:
            checked[name] = values = [settings.typed(task, name, choice) for choice in entry]
        else:
            checked[name] = _checked_range(task, name, entry)
            values = [checked[name]["low"], checked[name]["high"]]
        for value in values:
            settings.resolve_for_data(task, {**pinned, name: value})
    return checked


def model_names(task: Task) -> list[str]:
    """The task's own single models."""
    return [name for name, spec in task.models.items() if not spec.is_ensemble]


def checked_models(task: Task, models: Sequence[str], pinned: Mapping[str, Value], space: Space) -> list[str]:
    """The distinct names, or `ALL` alone. An entry may hold several, joined by commas or by `+`."""
    entries = [models] if isinstance(models, str) else models
    words = [word for entry in entries for word in re.split(r"[\s,+]+", entry) if word]
    if entries and not words:
        raise UserError(f"--models is empty; give some of {','.join(model_names(task))}, or {ALL}.")
    if words and ("model" in pinned or "model" in space):
        raise UserError("--models names the models to search; remove model from the settings and from the space.")
    if [word.lower() for word in words] == [ALL]:
        return [ALL]
    names = list(dict.fromkeys(str(settings.typed(task, "model", word)) for word in words))
    if names:
        checked_space(task, {"model": names}, pinned)
    return names


def require_owners(
    task: Task, pinned: Mapping[str, Value], space: Mapping[str, Any], models: Sequence[str], summary: Summary
) -> None:
    """Refuse a pinned or searched setting that none of the searched models owns, unless it has its default."""
    named = model_names(task) if list(models) == [ALL] else models
    choices = {
        name: entry if isinstance(entry, list) else [entry["low"], entry["high"]] for name, entry in space.items()
    }
    forms = [{"model": model} for model in named or choices.get("model", ())] or [{}]
    trials = [
        {**pinned, **{name: values[0] for name, values in choices.items()}, **changed, **form}
        for form in forms
        for changed in [{}, *({name: value} for name, values in choices.items() for value in values)]
    ]
    owned = {name for values in trials for name in task.accepted(values)}
    for values in trials:
        if foreign := {name: values[name] for name in values.keys() - owned}:
            task.plan(task.accepted(values) | foreign, summary)


def _checked_range(task: Task, name: str, entry: Any) -> dict[str, Value]:
    try:
        span = _Range.model_validate(entry)
    except ValidationError as error:
        raise UserError(
            f"The space of {name} must be a list of choices or a range such as {{low: 0.001, high: 1, log: true}}."
        ) from error
    if span.low > span.high or (span.log and span.low <= 0):
        raise UserError(f"The space of {name} needs low <= high, and low above 0 where log is true.")
    return {"low": settings.typed(task, name, span.low), "high": settings.typed(task, name, span.high), "log": span.log}


def draw_values(
    task: Task,
    trial: optuna.Trial,
    pinned: Mapping[str, Value],
    space: Mapping[str, Any],
    summary: Summary,
    *,
    vary_rest: bool,
) -> dict[str, Value]:
    """A trial's settings. Beside a `space`, the others keep their defaults for the data, unless `vary_rest`."""
    fixed = task.accepted({**pinned, **_draw(space, trial)})
    if space and not vary_rest:
        return task.plan(fixed, summary)[-1]
    return {**task.suggest(trial, fixed, summary), **fixed}


def _draw(space: Mapping[str, Any], trial: optuna.Trial) -> dict[str, Value]:
    drawn: dict[str, Value] = {}
    for name, entry in space.items():
        if isinstance(entry, list):
            drawn[name] = trial.suggest_categorical(name, entry)
        elif isinstance(entry["low"], int):
            drawn[name] = trial.suggest_int(name, entry["low"], entry["high"], log=entry["log"])
        else:
            drawn[name] = trial.suggest_float(name, entry["low"], entry["high"], log=entry["log"])
    return drawn
