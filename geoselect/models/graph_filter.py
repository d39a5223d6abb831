"""A graph filter, after GF-CF (Shen et al., 2021)."""

from typing import Any

from pydantic import BaseModel, Field

from geoselect.models.rank_spaces import DENSE
from geoselect.spec import Draws, LogSize, Memory, ModelSpec, Values, imported

_BYTES_PER_COMPONENT = 24
"""For each user and item, while the eigenvectors are found."""


class FilterSettings(BaseModel):
    components: int = Field(default=64, ge=0, le=4096, description="The leading eigenvectors to level.")
    low_pass: float = Field(default=2.0, ge=0, le=1000, description="Their level, in multiples of the next eigenvalue.")


def _by_data(given: Values, size: LogSize) -> Values:
    components = min(256, max(8, min(2 * size.users, size.items) // 80))
    return {"components": components, "low_pass": 1.0 if size.degree >= DENSE else 2.0}


def _space(draws: Draws) -> None:
    draws.integer("components", 8, 512, log=True)
    draws.uniform("damping", 0.0, 0.6)
    draws.uniform("low_pass", 0.7, 4.0, log=True)


def _memory(settings: Any, size: LogSize) -> Memory:
    rows = size.users + size.items
    needed = _BYTES_PER_COMPONENT * rows * min(settings.components, size.users, size.items)
    return Memory(needed, f"{rows:,} users and items with {settings.components:,} components", "set fewer components")


SPECS = (
    ModelSpec(
        name="filter",
        task="rank",
        description="Normalised co-occurrence of items, with its leading components set to one level.",
        model_class=imported("geoselect.rank.graph_filter:GraphFilter"),
        uses={"damping"},
        declares=FilterSettings,
        by_data=_by_data,
        space=_space,
        is_baseline=True,
        weights=lambda settings, size: 2 * settings.components * size.items,
        memory=_memory,
    ),
)
