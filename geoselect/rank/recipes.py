"""The defaults that follow from what the training pairs look like."""

import math
from collections.abc import Mapping
from typing import Any

from geoselect.rank.settings import RankSettings

JURY_SETTINGS = frozenset({"experts", "evidence", "shortlist"})
SPARSE, DENSE = 30, 100
"""Bounds on the geometric mean of a user's items and an item's users."""
MOST_SMOOTHED = 500_000
"""Users and items. Beyond this, a step over the whole graph costs too much time and memory for a default."""
_MOST_SMOOTHED_STEPS = 32
"""In an epoch. A `batch_size` that gives more would make smoothing many times dearer than the rest."""
_RADII = ((1_700, 0.6), (4_000, 0.75), (40_000, 0.95))
"""By the number of items: a softmax over more of them needs sharper scores."""


def _radius(items: int) -> float:
    (few, short), (many, long) = _RADII[:2] if items < _RADII[1][0] else _RADII[1:]
    return round(short + (long - short) * min(1, max(0, math.log(items / few, many / few))), 2)


def _of_spaces(given: Mapping[str, Any], users: int, items: int, pairs: int) -> dict[str, Any]:
    if users + items > MOST_SMOOTHED:
        return {"radius": _radius(items)}
    degree, steps = pairs / math.sqrt(users * items), users / given.get("batch_size", users)
    hops = given.get("smoothing", 0 if degree >= DENSE or steps > _MOST_SMOOTHED_STEPS else 1 + (degree < SPARSE))
    batch = math.ceil(users / 8) if hops else min(math.ceil(users / 16), 512)
    values = {"pool": "P200", "radius": _radius(items), "smoothing": hops, "batch_size": batch}
    if items > RankSettings.model_fields["candidates"].default:
        return values | {"candidates": max(1024, items // 40), "lr_decay": 0.8, "epochs": 8, "valid_every": 4}
    return values | {"lr_decay": 0.85, "epochs": 12}


def suited_values(given: Mapping[str, Any], users: int, items: int, pairs: int) -> dict[str, Any]:
    """`given`, and the defaults for training data of this size. `given` holds only settings of the model."""
    plain, suited = RankSettings(**given), dict[str, Any]()
    if plain.model == "filter":
        suited = {"components": min(256, max(8, min(2 * users, items) // 80))}
        suited |= {"low_pass": 1.0} if pairs / math.sqrt(users * items) >= DENSE else {}
    elif plain.model == "geoselect" and plain._starts_spectrally and plain.similarity == "distance":
        suited = _of_spaces(given, users, items, pairs)
    return {**suited, **given}


def expert_values(given: Mapping[str, Any], users: int, items: int, pairs: int) -> list[dict[str, Any]]:
    """The settings of each of a jury's experts. What else is `given` applies to all, and a repeat gets a new seed."""
    names = RankSettings(**given).experts.split("+")
    shared = {name: value for name, value in given.items() if name not in JURY_SETTINGS}
    seeds = [given.get("seed", 0) + 1000 * names[:place].count(name) for place, name in enumerate(names)]
    return [
        suited_values(shared | {"model": name, "seed": seed}, users, items, pairs)
        for name, seed in zip(names, seeds, strict=True)
    ]
