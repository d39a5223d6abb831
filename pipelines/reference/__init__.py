"""Writes the settings page from the declarations: `python -m pipelines.reference > docs/settings.md`."""

from __future__ import annotations

from typing import Any

from geoselect.registry import OWN
from pipelines.base.settings import defaults
from pipelines.tasks.contract import Task
from pipelines.tasks.registry import TASKS, get_task

_INTRODUCTION = """\
# Settings

<!-- Generated: python -m pipelines.reference > docs/settings.md -->

`inspect`, `train` and `search` take settings from `--config FILE.yaml`, one `setting: value` a line, and from any
number of `--set KEY=VALUE`, which override the file. In Python they are the `settings` mapping. An unknown name is
refused. `null` unsets a setting that may be empty. A setting's name is its column in the results.

Settings marked as data change the prepared data, so one search cannot vary them.

A setting that lists models belongs to them, and another model refuses any value but the default. Among several models,
as with `--models`, it goes to those that own it. A jury's experts are [set by name](searches.md#juries), as in
`complex.reg=0.05`. The defaults here are the plain ones: a model changes some, and `train` suits some to the data.
"""
_TYPES = {"integer": "integer", "number": "number", "string": "text", "boolean": "`true`, `false`", "null": "`null`"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def _spelled(value: Any) -> str:
    text = "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    return f"`{text}`" if text else "empty"


def _allowed(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return ", ".join(map(_allowed, schema["anyOf"]))
    if "enum" in schema or "const" in schema:
        return ", ".join(map(_spelled, schema.get("enum") or [schema["const"]]))
    if "pattern" in schema:
        return "`module:Class`"
    bounds = " and ".join(f"{sign} {schema[key]:,}" for key, sign in _BOUNDS.items() if key in schema)
    return f"{_TYPES[schema['type']]} {bounds}".strip()


def _owners(task: Task, setting: str) -> list[str]:
    owners = [name for name, spec in task.models.items() if setting in spec.settings]
    return [*owners, OWN] if owners and setting in task.accepted({"model": OWN, setting: None}) else owners


def settings_page() -> str:
    lines = [_INTRODUCTION]
    for name in TASKS:
        task = get_task(name)
        lines += [f"## `{name}`", "", "| Model | Meaning |", "|---|---|"]
        lines += [f"| `{model}` | {spec.description} |" for model, spec in task.models.items()]
        lines += ["", "| Setting | Default | Values | Data | Models | Meaning |", "|---|---|---|---|---|---|"]
        schemas, default = task.settings.model_json_schema()["properties"], defaults(task)
        for setting in sorted(schemas, key=lambda setting: setting in task.data_settings):
            schema, data = schemas[setting], "yes" if setting in task.data_settings else ""
            owners = ", ".join(f"`{model}`" for model in _owners(task, setting))
            cells = [f"`{setting}`", _spelled(default[setting]), _allowed(schema), data, owners, schema["description"]]
            lines.append("| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |")
        lines.append("")
    return "\n".join(lines)
