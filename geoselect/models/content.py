"""Embeddings that a small network computes from a side table, so that an id needs no history."""

import math
from typing import Any

from geoselect.errors import InputError
from geoselect.models.pools import check_gate
from geoselect.pool import Pool
from geoselect.spec import DESCENT, GATED_SPACES, Draws, GraphSize, LogSize, ModelSpec, Values, imported

_DESCRIPTION = "Places each id in the pool of spaces by its row of `features`, so a cold one has a place."


def _schedule(epochs: float) -> dict[str, Any]:
    count = min(30, max(2, round(epochs)))
    return {"epochs": count, "valid_every": math.ceil(count / 2), "lr_decay": round(0.1 ** (1 / count), 2)}


def _for_graph(given: Values, size: GraphSize) -> Values:
    return _schedule(700_000 / size.triples) | {"self_answers": False}


def _for_log(given: Values, size: LogSize) -> Values:
    batch = min(256, math.ceil(size.users / 16))
    return _schedule(600 * batch / size.users) | {"batch_size": batch}


def _space(draws: Draws) -> None:
    draws.uniform("lr", 0.005, 0.08, log=True)
    usual = draws.plain({})["scale"]
    draws.uniform("scale", usual / 3, usual * 3, log=True)


def _check_links(settings: Any) -> None:
    check_gate(settings)
    if settings.combine != "sum":
        raise InputError(f"model=content needs combine=sum, not {settings.combine}")


def _check_items(settings: Any) -> None:
    if any(Pool.parse(settings.pool).inner):
        raise InputError(f"the C of pool={settings.pool} needs relations: use E, P or D")


SPECS = (
    ModelSpec(
        name="content",
        task="link",
        description=_DESCRIPTION,
        model_class=imported("geoselect.link.described:ContentLinkModel"),
        uses=DESCENT | GATED_SPACES | {"candidates", "self_answers", "scale"},
        defaults={"pool": "E192", "loss": "cross_entropy", "optimiser": "adam", "candidates": 512, "lr": 0.02}
        | {"scale": 2.0},
        by_data=_for_graph,
        space=_space,
        check=_check_links,
        reads_content=True,
    ),
    ModelSpec(
        name="content",
        task="rank",
        description=_DESCRIPTION,
        model_class=imported("geoselect.rank.described:ContentRanker"),
        uses=DESCENT | {"pool", "curvature", "learn_curvature", "radius", "scale", "candidates"},
        defaults={"pool": "E128", "radius": 1.0, "candidates": 512, "item_bias": False},
        by_data=_for_log,
        space=_space,
        check=_check_items,
        reads_content=True,
    ),
)
