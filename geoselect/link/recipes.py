"""The baselines' defaults. This file loads no torch, so that settings can be checked without it."""

from collections.abc import Mapping
from typing import Any

from geoselect.errors import InputError
from geoselect.pool import Pool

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


def baseline_recipe(given: Mapping[str, Any]) -> Mapping[str, Any]:
    """The defaults of the baseline that `given` names, or none if it names another model."""
    model = str(given.get("model"))
    if model in COMPLEX and "pool" in given and (width := Pool.parse(str(given["pool"])).dimensions) % 2:
        raise InputError(f"model={model} pairs its {width} dimensions into complex numbers: use pool=E{width + 1}")
    return BASELINES.get(model, {})
