"""The models by name. A new one is a file in `geoselect/models/`, and a line here."""

import re
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints, create_model

from geoselect.spec import ModelSpec

FILES = (
    "link_spaces",
    "link_baselines",
    "rank_spaces",
    "popularity",
    "ease",
    "als",
    "graph_filter",
    "neighbours",
    "order",
    "content",
    "own",
    "jury",
)
"""In the order of the reference page. A task's first baseline is its simplest."""

JURY = "jury"
OWN = "module:Class"
"""The spec of every model that is named so."""
_OWN_NAME = r"^\w+(\.\w+)*:\w+(\.\w+)*$"


@cache
def specs(task: str) -> Mapping[str, ModelSpec]:
    every = (spec for file in FILES for spec in import_module(f"geoselect.models.{file}").SPECS)
    return {spec.name: spec for spec in every if spec.task == task}


def kind_of(model: object) -> str:
    """The name of a model's spec."""
    return OWN if re.match(_OWN_NAME, str(model)) else str(model)


def declared_settings(task: str) -> Any:
    """A base class with the task's `model`, and the settings that its models declare."""
    declaring = dict.fromkeys(spec.declares for spec in reversed([*specs(task).values()]) if spec.declares)
    names: Any = Literal[tuple(name for name in specs(task) if name != OWN)]
    model = Field(default="geoselect", description="`module:Class` names your own model.")
    kind = names | Annotated[str, StringConstraints(pattern=_OWN_NAME)]
    return create_model("Declared", __base__=tuple(declaring), model=(kind, model))
