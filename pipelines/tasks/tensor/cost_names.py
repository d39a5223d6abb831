"""The `cost` setting: a name for each mode."""

from __future__ import annotations

import math
from dataclasses import dataclass

from pipelines.base.errors import UserError
from pipelines.tasks.tensor.settings import listed

FILE_SETTINGS = {"matrix": "cost_matrices", "embeddings": "embeddings"}
"""The costs that come from a user's file, and the settings that name those files."""
_KINDS = ("cosine", "none", "line", "cycle", "hierarchy", *FILE_SETTINGS)


@dataclass(frozen=True)
class CostName:
    kind: str
    length: float | None = None
    """A line's reach, or a cycle's period."""
    separator: str | None = None


def cost_names(text: str, order: int) -> list[CostName]:
    names = [_parsed(item) for item in listed(text)]
    if len(names) not in (1, order):
        raise UserError(f"cost={text} names {len(names)} costs for {order} modes; give one for all, or one for each.")
    return names * (order // len(names))


def _parsed(item: str) -> CostName:
    kind, _, detail = item.partition(":")
    kind = kind.strip().lower()
    if kind not in _KINDS or (detail and kind not in ("line", "cycle", "hierarchy")):
        raise UserError(
            f"There is no cost {item!r}; choose from cosine, none, line[:REACH], cycle[:PERIOD], "
            "hierarchy[:SEPARATOR], matrix and embeddings."
        )
    if kind == "hierarchy" or not detail:
        return CostName(kind, separator=detail or None)
    try:
        length = float(detail)
    except ValueError:
        length = math.nan
    if not 0 < length < math.inf:
        raise UserError(f"The cost {item!r} needs a number above 0 after its colon, as in {kind}:24.")
    return CostName(kind, length)
