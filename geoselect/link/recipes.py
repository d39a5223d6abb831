"""Defaults, by model and by graph. This file loads no torch, so that settings can be checked without it."""

from collections.abc import Mapping
from typing import Any

from geoselect.errors import InputError
from geoselect.pool import INNER, Pool
from geoselect.settings import OWN, kind_of

BY_DISTANCE = frozenset({"transe", "rotate"})
COMPLEX = frozenset({"complex", "rotate"})

_SHARED = {
    "pool": "E500",
    "k": 0,
    "optimiser": "adam",
    "loss": "softmax",
    "negatives": 256,
    "share": 100,
    "batch_size": 500,
    "init_scale": 1e-3,
    "lr_decay": 0.93,
    "dropout": 0.0,
    "adversarial": 1.0,
}
_DISTANCE = _SHARED | {"scale": 6.0, "lr": 0.003, "reg": 0.0}
_BILINEAR = _SHARED | {"scale": 1.0, "lr": 0.01, "reg": 0.03}
BASELINES: Mapping[str, Mapping[str, Any]] = {
    "transe": _DISTANCE,
    "distmult": _BILINEAR,
    "complex": _BILINEAR,
    "rotate": _DISTANCE,
}


_FULL = {"loss": "cross_entropy", "optimiser": "adagrad", "lr": 0.2, "lr_decay": 0.95, "reg": 0.01}
_WITH_C = _FULL | {"scale": 1 / INNER, "candidates": 2048}
"""For a pool with a `C` space."""

_OF_OWN = {"pool": "E128", "loss": "cross_entropy", "candidates": 1024, "optimiser": "adam", "lr": 0.01}

EXPERTS = "geoselect+complex"
JURY_SETTINGS = frozenset({"experts", "evidence", "shortlist", "rule_length"})
_LEAVE_THE_RECIPE = JURY_SETTINGS | {"model", "seed", "epochs", "valid_every", "patience", "self_answers", "products"}


def recipe_of(given: Mapping[str, Any]) -> Mapping[str, Any]:
    """The defaults that follow from a baseline's name, or from a pool with a `C` space."""
    model, pool = str(given.get("model")), Pool.parse(str(given.get("pool", "E2")))
    if model in COMPLEX and (width := pool.dimensions) % 2:
        raise InputError(f"model={model} pairs its {width} dimensions into complex numbers: use pool=E{width + 1}")
    if kind_of(model) == OWN:
        return _OF_OWN
    return BASELINES.get(model, _WITH_C if any(pool.inner) and given.get("combine", "sum") == "sum" else {})


def is_dense(entities: int, triples: int) -> bool:
    """Whether an entity has 10 triples or more on average. Then most queries have many answers."""
    return 2 * triples >= 10 * entities


def _by_products(entities: int, triples: int, epochs: int | None) -> dict[str, Any]:
    """More entities want a stronger penalty and more candidates; more triples want fewer epochs."""
    epochs = epochs or min(30, max(4, round(2_700_000 / triples)))
    reg = float(f"{min(0.1, 0.05 * (entities / 14_500) ** 0.75):.1g}")
    values = _FULL | {"reg": reg, "epochs": epochs, "valid_every": max(1, epochs // 5)}
    values["lr_decay"] = round(0.3 ** (1 / epochs), 2)
    if not is_dense(entities, triples):
        return values | {"lr": 0.4, "batch_size": 250, "candidates": 512}
    return values | {"relation_loss": min(0.5, round(25 * reg, 3)), "candidates": 512 if entities < 7000 else 2048}


def _tuned(model: str, entities: int, triples: int, epochs: int | None) -> dict[str, Any]:
    if model == "geoselect" and not is_dense(entities, triples):
        return {"hard_negatives": 4, "scale": 2.0}
    if model == "geoselect":
        return _WITH_C | _by_products(entities, triples, epochs) | {"pool": "C400"}
    return _by_products(entities, triples, epochs) | {"pool": "E400"} if model in ("complex", "distmult") else {}


def suited_values(given: Mapping[str, Any], entities: int, triples: int) -> dict[str, Any]:
    """`given`, and the defaults for a training graph of this size. `given` holds only settings of the model.

    A recipe's parts were chosen together, so none of them applies once one of a model's own settings is given.
    """
    model = given.get("model", "geoselect")
    if model in ("paper", "jury"):
        return dict(given)
    tuned = _tuned(model, entities, triples, given.get("epochs")) if given.keys() <= _LEAVE_THE_RECIPE else {}
    return {"self_answers": False, **tuned, **given}


def expert_values(given: Mapping[str, Any], entities: int, triples: int) -> list[dict[str, Any]]:
    """The settings of each of a jury's experts. What else is `given` applies to all, and a repeat gets a new seed."""
    names, shared = given.get("experts", EXPERTS).split("+"), {k: v for k, v in given.items() if k not in JURY_SETTINGS}
    seeds = [given.get("seed", 0) + 1000 * names[:place].count(name) for place, name in enumerate(names)]
    return [
        suited_values(shared | {"model": name, "seed": seed}, entities, triples)
        for name, seed in zip(names, seeds, strict=True)
    ]
