"""Users and items in a gated pool of spaces, with our recipe and with the paper's."""

import math
from dataclasses import replace
from typing import Any

from geoselect.errors import InputError
from geoselect.models.pools import check_gate, draw_spaces
from geoselect.pool import Pool
from geoselect.spec import DESCENT, GATED_SPACES, Draws, LogSize, Memory, ModelSpec, Values, imported

SPARSE, DENSE = 30, 100
"""Bounds on a `LogSize.degree`."""
MOST_SMOOTHED = 500_000
"""Users and items. Beyond this, a step over the whole graph costs too much time and memory for a default."""
_MOST_CANDIDATES = 8192
"""The plain default of `candidates`."""
_BYTES_PER_SMOOTHED = 44
"""For each weight: the source and its two moments, the embedding, the best epoch's copies, gradients and hops."""
_RADII = ((1_700, 0.6), (4_000, 0.75), (40_000, 0.95))
"""By the number of items: a softmax over more of them needs sharper scores."""
_HINGE = {"batch_size": 1024, "lr": 0.005, "radius": 0.35, "epochs": 30}
_PAPER = {
    "pool": "2P20+2D20+E20",
    "k": 2,
    "gate": "pair",
    "combine": "weighted_logsumexp",
    "balance": 0.01,
    "pool_loss": 0.0,
    "loss": "hinge",
    "negatives": 1,
    "radius": 0.0,
    "item_bias": False,
    "reg": 0.01,
    "lr": 0.002,
    "lr_decay": 1.0,
}


def _following(given: Values, recipe: Values) -> Values:
    hinge = _HINGE if given.get("loss", recipe.get("loss")) == "hinge" else {}
    return {**hinge, **recipe, **({"pool": "E100"} if given.get("similarity") == "dot" else {})}


def _radius(items: int) -> float:
    (few, short), (many, long) = _RADII[:2] if items < _RADII[1][0] else _RADII[1:]
    return round(short + (long - short) * min(1, max(0, math.log(items / few, many / few))), 2)


def _by_data(given: Values, size: LogSize) -> Values:
    users, items, _ = size
    is_small = users + items <= MOST_SMOOTHED
    values: dict[str, Any] = {"pool": "E200" if given.get("similarity") == "dot" else "P200"} if is_small else {}
    if given.get("loss") == "hinge":
        return values  # Its steps are over pairs, and it has a recipe of its own.
    values["radius"] = _radius(items)
    if not is_small:
        return values
    hops = given.get("smoothing", 0 if size.degree >= DENSE else 1 + (size.degree < SPARSE))
    values |= {"smoothing": hops, "batch_size": math.ceil(users / 8) if hops else min(math.ceil(users / 16), 512)}
    if is_wide := items > _MOST_CANDIDATES:
        values["candidates"] = max(1024, items // 40)
    if Pool.parse(given.get("pool", values["pool"])).is_gated(given.get("k", 0), given.get("combine", "sum")):
        return values  # It starts at random, and needs the long schedule.
    return values | ({"lr_decay": 0.8, "epochs": 8, "valid_every": 4} if is_wide else {"lr_decay": 0.85, "epochs": 12})


def _space(draws: Draws, least_reg: float = 1e-4) -> None:
    values = draws.values
    draw_spaces(draws, (20, 32, 64, 100), (0.1, 4.0), curved=values.get("similarity") != "dot")
    draws.choice("loss", ["softmax", "hinge"])
    # Each loss and recipe wants its own step and length, so the ranges lie around its defaults.
    usual = draws.suited({"loss": values["loss"]})
    draws.uniform("lr", usual["lr"] / 4, usual["lr"] * 3, log=True)
    # A fixed length is the regularisation; a penalty on lengths does something only without one.
    if usual["radius"] and values.get("radius") != 0:
        draws.uniform("radius", usual["radius"] / 1.6, usual["radius"] * 1.6, log=True)
    elif not values.get("radius"):
        draws.uniform("reg", least_reg, 0.1, log=True)


def _papers_space(draws: Draws) -> None:
    draws.keep({"loss": "hinge"})
    _space(draws, least_reg=1e-3)


def _check(settings: Any) -> None:
    check_gate(settings)
    pool = Pool.parse(settings.pool)
    if any(pool.inner):
        raise InputError(f"the C of pool={pool} needs relations: use E with similarity=dot")
    if settings.similarity == "dot" and any(pool.signs):
        raise InputError(f"similarity=dot needs flat spaces, and the pool is {pool}: use a pool such as E100")


def _memory(settings: Any, size: LogSize) -> Memory | None:
    if not settings.smoothing:
        return None
    rows, width = size.users + size.items, Pool.parse(settings.pool).dimensions
    what = f"{rows:,} smoothed users and items of {width:,} dimensions"
    return Memory(_BYTES_PER_SMOOTHED * rows * width, what, "set smoothing=0 or a smaller pool")


_OF_THE_SCORE = {"similarity", "radius", "smoothing", "item_bias", "scale", "init_scale"}
GEOSELECT = ModelSpec(
    name="geoselect",
    task="rank",
    description="Distances between users and items in each space of a pool.",
    model_class=imported("geoselect.rank.gated:GatedRanker"),
    uses=DESCENT | GATED_SPACES | _OF_THE_SCORE | {"loss", "candidates", "negatives", "margin", "reg"},
    following=lambda given: _following(given, {}),
    by_data=_by_data,
    space=_space,
    check=_check,
    trains_in_partitions=True,
    memory=_memory,
)
PAPER = replace(
    GEOSELECT,
    name="paper",
    description="The same, with the gate and the defaults of Zhang and Jiang.",
    following=lambda given: _following(given, _PAPER),
    by_data=ModelSpec.by_data,
    space=_papers_space,
)
SPECS = (GEOSELECT, PAPER)
