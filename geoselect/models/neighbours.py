"""Item neighbours by co-occurrence, and EASE's weights among them."""

from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field

from geoselect.models.ease import check_ridge
from geoselect.spec import Draws, LogSize, Memory, ModelSpec, imported

_BYTES_PER_NEIGHBOUR = 48


class NeighbourSettings(BaseModel):
    neighbours: int = Field(default=100, ge=1, le=2048, description="The weights of each item.")


def _space(draws: Draws) -> None:
    draws.integer("neighbours", 10, 500, log=True)
    draws.uniform("damping", 0.0, 0.6)


def _sparse_ease_space(draws: Draws) -> None:
    draws.integer("neighbours", 20, 200, log=True)
    draws.uniform("damping", 0.0, 0.6)
    draws.uniform("reg", 1.0, 50.0, log=True)


def _memory(settings: Any, size: LogSize) -> Memory:
    needed = _BYTES_PER_NEIGHBOUR * size.items * min(settings.neighbours, size.items)
    return Memory(needed, f"{size.items:,} items with {settings.neighbours:,} neighbours", "set fewer neighbours")


NEIGHBOURS = ModelSpec(
    name="neighbours",
    task="rank",
    description="Each item's nearest items by co-occurrence.",
    model_class=imported("geoselect.rank.neighbours:Neighbours"),
    uses={"damping"},
    declares=NeighbourSettings,
    space=_space,
    is_baseline=True,
    weights=lambda settings, size: 2 * settings.neighbours * size.items,
    memory=_memory,
)
SPARSE_EASE = replace(
    NEIGHBOURS,
    name="sparse_ease",
    description="EASE's weights among those neighbours.",
    model_class=imported("geoselect.rank.neighbours:SparseEase"),
    uses={"damping", "reg"},
    defaults={"reg": 8.0},
    space=_sparse_ease_space,
    check=check_ridge,
)
SPECS = (NEIGHBOURS, SPARSE_EASE)
