"""What geoswift offers to programs and scripts, as plain data.

This is more than is promised: `documented.py` cuts it down to what a release's manual shows.
"""

import dataclasses
import dis
import inspect
from enum import EnumType
from importlib import import_module
from itertools import pairwise
from pkgutil import resolve_name
from typing import Literal, get_args, get_origin

import typer
from pydantic import BaseModel

PACKAGES = ("geoselect", "geoselect.geometry", "swift", "pipelines")
OTHERS = ("pipelines.cluster.jobs:Jobs",)
"""What the docs name beyond the packages' `__all__`."""


def _ours(kind):
    return kind.__module__.partition(".")[0] in PACKAGES


def _parameters(call, *, defaults=True):
    """`name`, `name=default` or `name=?`, by how each may be passed."""

    def spelled(parameter):
        if parameter.default is parameter.empty:
            return parameter.name
        is_plain = isinstance(parameter.default, bool | int | float | str | tuple | None)
        return f"{parameter.name}={parameter.default!r}" if defaults and is_plain else f"{parameter.name}=?"

    found = inspect.signature(call).parameters.values()
    return {
        "positional": [spelled(p) for p in found if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)],
        "keyword": [spelled(p) for p in found if p.kind == p.KEYWORD_ONLY],
        "variadic": [p.kind.name for p in found if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)],
    }


def _members(kind):
    """What the class and its bases here declare, and what their methods set on an instance."""
    names = set()
    for base in filter(_ours, kind.__mro__):
        names |= {*vars(base), *inspect.get_annotations(base)}
        for method in filter(inspect.isfunction, vars(base).values()):
            for owner, step in pairwise(dis.get_instructions(inspect.unwrap(method))):
                if step.opname == "STORE_ATTR" and "self" in owner.argrepr:
                    names.add(step.argval)
    inherited = set(dir(BaseModel)) if issubclass(kind, BaseModel) else set()
    special = {"__call__", "__getitem__", "__iter__", "__len__"}
    return sorted(name for name in names - inherited if not name.startswith("_") or name in special)


def _described(path, thing):
    if inspect.isclass(thing):
        is_settings = issubclass(thing, BaseModel) or thing.__name__ == "Options"
        is_built = is_settings or any(
            {"__init__", "__new__"} & vars(base).keys() for base in filter(_ours, thing.__mro__)
        )
        yield path, _parameters(thing, defaults=not is_settings) if is_built else {}
        if issubclass(thing, BaseException):
            yield f"{path} is caught as", {"values": [base.__name__ for base in thing.__mro__]}
        fields = {field.name for field in dataclasses.fields(thing)} if dataclasses.is_dataclass(thing) else set()
        for name in _members(thing):
            member = None if name in fields else getattr(thing, name, None)
            yield f"{path}.{name}", _parameters(member) if callable(member) else {}
    elif callable(thing):
        yield path, _parameters(thing)
    else:
        yield path, {"values": list(thing)}


def names():
    paths = [f"{package}:{name}" for package in PACKAGES for name in import_module(package).__all__]
    return dict(entry for path in [*paths, *OTHERS] for entry in _described(path, resolve_name(path)))


def _commands(path, command):
    arguments = {f"#{place}": p for place, p in enumerate(p for p in command.params if p.param_type_name == "argument")}
    flags = {flag: p for p in command.params if p.param_type_name == "option" for flag in (*p.opts, *p.secondary_opts)}

    def spelled(params):
        return [
            name if p.required else f"{name}={getattr(p.default, 'value', p.default)}" for name, p in params.items()
        ]

    yield path, {"positional": spelled(arguments), "keyword": spelled(flags)}
    for name, p in (arguments | flags).items():
        kind = p.type_descriptor.annotation
        takes = {"repeated": p.multiple or p.nargs == -1, "switch": kind is bool}
        choices = list(get_args(kind)) if get_origin(kind) is Literal else []
        choices += [choice.value for choice in kind] if isinstance(kind, EnumType) else []
        if values := choices + [word for word, holds in takes.items() if holds]:
            yield f"{path} {name}", {"values": values}
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{path} {name}", inner)


def commands():
    found = dict(_commands("geoswift", typer.main.get_command(resolve_name("pipelines.cli:app"))))
    return found | {"geoswift reproduce NAME": {"values": list(resolve_name("pipelines.reproduce:REPRODUCTIONS"))}}


def _tasks():
    return [resolve_name(f"pipelines.tasks.{name}:TASK") for name in ("link", "rank", "tensor")]


def _accepted(schema):
    if "anyOf" in schema:
        return [value for part in schema["anyOf"] for value in _accepted(part)]
    if "enum" in schema or "const" in schema:
        return [f"{schema['type']} {value}" for value in schema.get("enum") or [schema["const"]]]
    return [schema["type"]]


def settings():
    return {
        f"{task.name} {name}": {"values": _accepted(schema)}
        for task in _tasks()
        for name, schema in task.settings.model_json_schema()["properties"].items()
    }


def columns():
    from pipelines.runs.layout import history_schema, results_schema

    return {
        f"{task.name} {table} {field.name}": {"values": [str(field.type)]}
        for task in _tasks()
        for table, schema in {"results": results_schema, "history": history_schema}.items()
        for field in schema(task)
    }


PARTS = {part.__name__: part for part in (names, commands, settings, columns)}
