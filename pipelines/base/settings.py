"""From `--config` and `--set` to a task's typed settings."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

import yaml
from pydantic import BaseModel, TypeAdapter, ValidationError

from pipelines.base.errors import UserError

Value = bool | int | float | str | None
_LENIENT = {"lenient": True}
"""A model takes another's settings here, as a stored run may have them. `Task.plan` refuses them for a new one."""


class Declaring(Protocol):
    """What declares settings: a task."""

    name: str
    settings: type[BaseModel]
    data_settings: frozenset[str]


def read_options(config: Path | None, assignments: Sequence[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings and the search space of a command line. `--set` overrides the file, and pins what it names."""
    settings = _read_config(config) if config else {}
    space = settings.pop("space", None) or {}
    if not isinstance(space, dict):
        raise UserError(f"{config}: `space` must map settings to lists of choices or to ranges.")
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f"--set {assignment} has no value; write --set KEY=VALUE.")
        settings[_spelling(name)] = value
        space.pop(_spelling(name), None)
    return settings, space


def _read_config(path: Path) -> dict[str, Any]:
    try:
        # Every scalar stays text until its setting's type is known: YAML would read `no` as false and `0420` as 272.
        content = yaml.load(path.read_bytes(), yaml.BaseLoader) or {}
    except OSError as error:
        raise UserError(f"Cannot read the config file {path}: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold one `setting: value` a line.")
    return {_spelling(name): value for name, value in content.items()}


def _spelling(name: str) -> str:
    """The case of `module:Class` is kept, before the setting of such an expert."""
    expert, dot, setting = name.strip().rpartition(".")
    return (expert if ":" in expert else expert.lower()) + dot + setting.lower().replace("-", "_")


def known_name(task: Declaring, name: str) -> str:
    """A setting, which may follow the name of an expert and a dot."""
    fields, spelled = task.settings.model_fields, _spelling(name)
    setting = spelled.rpartition(".")[2] if "experts" in fields else spelled
    if setting in fields:
        return spelled
    close = difflib.get_close_matches(setting, fields, n=1)
    cure = f"did you mean {close[0]}?" if close else f"its settings are {', '.join(fields)}."
    raise UserError(f"The {task.name} task has no setting {name!r}; {cure}")


def typed(task: Declaring, name: str, value: Any) -> Value:
    """One value in its setting's type. What does not fit is returned as it came, for `resolve` to refuse."""
    field = task.settings.model_fields[name.rpartition(".")[2]]
    adapter: TypeAdapter[Value] = TypeAdapter(field.rebuild_annotation())
    readings = [value]
    if isinstance(value, str):
        if value in ("", "null", "~"):
            readings.insert(0, None)
        readings.append(None if value.lower() == "none" else value.strip().lower())
        with suppress(yaml.YAMLError):
            readings.append(yaml.safe_load(value) if value.strip() and "#" not in value else value)
    for reading in readings:
        with suppress(ValidationError):
            return adapter.validate_python(reading)
    return value


def given_values(task: Declaring, settings: Mapping[str, Any] | None) -> dict[str, Value]:
    """What the user set, under known names and in the settings' types."""
    named = {known_name(task, name): value for name, value in (settings or {}).items()}
    return {name: typed(task, name, value) for name, value in named.items()}


@contextmanager
def refusing_bad_values() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise _refusal(error.errors()[0]) from error


def resolve(task: Declaring, values: Mapping[str, Value]) -> Any:
    """The task's settings object, with defaults for the rest."""
    with refusing_bad_values():
        return task.settings.model_validate(values, context=_LENIENT)


def resolve_for_data(task: Declaring, values: Mapping[str, Value]) -> Any:
    """Settings that serve to prepare the data of a search.

    A pinned value may clash with a default that the search will replace, so only faults of single values are refused.
    """
    try:
        return task.settings.model_validate(values, context=_LENIENT)
    except ValidationError as error:
        for fault in error.errors():
            if fault["loc"] and fault["loc"][0] in values:
                raise _refusal(fault) from error
    return resolve(task, {name: value for name, value in values.items() if name in task.data_settings})


def _refusal(fault: Mapping[str, Any]) -> UserError:
    reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should").rstrip(".")
    where = f"Bad setting {fault['loc'][0]}={fault['input']!r}" if fault["loc"] else "Bad settings"
    return UserError(f"{where}: {reason}.")


def defaults(task: Declaring) -> dict[str, Value]:
    return {name: field.get_default(call_default_factory=True) for name, field in task.settings.model_fields.items()}


def earlier_values(task: Declaring) -> dict[str, Value]:
    """For a run that is older than a setting: its default, unless it declares what held `before` it existed."""
    extras: dict[str, Any] = {name: field.json_schema_extra or {} for name, field in task.settings.model_fields.items()}
    return {name: extras[name].get("before", default) for name, default in defaults(task).items()}
