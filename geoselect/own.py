"""A researcher's own model, named `module:Class`. Nothing here imports a module: a stored name is not to be trusted."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from geoselect.errors import InputError
from geoselect.pool import Pool
from geoselect.settings import Settings
from geoselect.spaces import seeded

SENT: dict[str, type] = {}
"""Classes that reached this process without their modules."""
EXPORT_NOTE = """\
{tables} hold the weights of `{name}` that have a row for each id.
The class's own `forward` says how they make a score.
"""


class LinkModule(nn.Module):
    """The base of your own link model. It is made as `Class(entities, relations, dimensions)`.

    `relations` counts the reciprocals too, so a model only ever scores tails.
    """

    def forward(self, heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor:
        """The scores [B, M] of the tails [M] for each query of a head [B] and a relation [B]. Higher is likelier."""
        raise NotImplementedError

    def penalty(self, heads: Tensor, relations: Tensor, tails: Tensor) -> Tensor | float:
        """Of a batch's true triples. It is added to the loss, times `reg`."""
        return 0.0


class RankModule(nn.Module):
    """The base of your own ranking model. It is made as `Class(users, items, dimensions)`."""

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        """The scores [B, M] of the items [M] for each of the users [B]. Higher is likelier."""
        raise NotImplementedError

    def penalty(self, users: Tensor, items: Tensor) -> Tensor | float:
        """Of a step's users and candidates. It is added to the loss, times `reg`."""
        return 0.0


Module = TypeVar("Module", LinkModule, RankModule)


def loaded(name: str) -> Any:
    """What the name stands for, or None unless its module has been imported."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return SENT.get(name, found)


def built(base: type[Module], sizes: tuple[int, int], settings: Settings) -> Module:
    kind = loaded(settings.model)
    if kind is None:
        raise InputError(f"model={settings.model} is not loaded: import {settings.model.partition(':')[0]} first")
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise InputError(f"model={settings.model} is no {base.__name__}: derive it from geoselect.{base.__name__}")
    return kind(*sizes, Pool.parse(settings.pool).dimensions)


def scored(module: nn.Module, *codes: Tensor, noise: torch.Generator | None = None) -> Tensor:
    """With `noise`, the module's own random draws on a CPU follow from it, so that a resumed training is the same."""
    if noise is None or noise.device.type != "cpu":
        scores = module(*codes)
    else:
        with seeded(int(torch.randint(2**62, (), generator=noise))):
            scores = module(*codes)
    if (shape := tuple(scores.shape)) != (wanted := (len(codes[0]), len(codes[-1]))):
        raise InputError(f"{type(module).__name__}.forward gave the shape {shape}: give {wanted}, a row for each query")
    return scores.float()


def require_same_weights(model: nn.Module, arrays: Mapping[str, np.ndarray], name: str) -> None:
    def shapes(weights: Mapping[str, Any]) -> set[tuple[str, tuple[int, ...]]]:
        return {(key, tuple(value.shape)) for key, value in weights.items() if key.startswith("module.")}

    if changed := min(shapes(model.state_dict()) ^ shapes(arrays), default=None):
        raise InputError(f"model={name} has changed its {changed[0]} since it was trained: use the code of that time")


def rows_of(module: nn.Module, count: int) -> dict[str, np.ndarray]:
    """The weights that have so many rows, as matrices."""
    own = ((name, each.detach()) for name, each in module.named_parameters() if each.shape[:1] == (count,))
    return {name: each.reshape(count, -1).cpu().numpy() for name, each in own}
