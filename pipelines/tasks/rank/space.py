"""The default search space of each ranking model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from geoselect import RankSettings
from geoselect.rank.recipes import suited_values
from geoselect.settings import OWN, kind_of
from pipelines.base.settings import Value
from pipelines.tasks import gated

if TYPE_CHECKING:
    import optuna

_LOG_RANGES: Mapping[str, Mapping[str, tuple[float, float]]] = {
    "popularity": {},
    "ease": {"reg": (10.0, 5000.0)},
    "als": {"reg": (3.0, 150.0), "confidence": (1.0, 10.0)},
    "filter": {"low_pass": (0.7, 4.0)},
    "neighbours": {},
    "sparse_ease": {"reg": (1.0, 50.0)},
}
_COUNTS = {
    "filter": ("components", 8, 512),
    "neighbours": ("neighbours", 10, 500),
    "sparse_ease": ("neighbours", 20, 200),
}


def suggest(trial: optuna.Trial, fixed: Mapping[str, Value], sizes: tuple[int, int, int]) -> dict[str, Value]:
    """`sizes` are the numbers of users, items and training pairs."""
    model = str(fixed.get("model", "geoselect"))
    if kind_of(model) == OWN:
        return gated.suggest_own(trial, fixed)
    if model not in _LOG_RANGES:
        return _of_spaces(trial, fixed, sizes)
    drawn: dict[str, Value] = {}
    if model == "als" and "pool" not in fixed:
        drawn["pool"] = f"E{trial.suggest_int('factors', 16, 256, log=True)}"
    if model in _COUNTS:
        name, fewest, most = _COUNTS[model]
        if name not in fixed:
            drawn[name] = trial.suggest_int(name, fewest, most, log=True)
        if "damping" not in fixed:
            drawn["damping"] = trial.suggest_float("damping", 0.0, 0.6)
    return drawn | gated.suggest_log(trial, fixed, _LOG_RANGES[model])


def _of_spaces(trial: optuna.Trial, fixed: Mapping[str, Value], sizes: tuple[int, int, int]) -> dict[str, Value]:
    is_paper, curved = fixed.get("model") == "paper", fixed.get("similarity") != "dot"
    drawn = gated.suggest_spaces(trial, fixed, sizes=(20, 32, 64, 100), curvature=(0.1, 4.0), curved=curved)
    if "loss" not in fixed and not is_paper:
        drawn["loss"] = trial.suggest_categorical("loss", ["softmax", "hinge"])
    # Each loss and recipe wants its own step and length, so the ranges lie around its defaults.
    form = {name: value for name, value in {**fixed, **drawn}.items() if name in ("model", "loss")}
    usual = RankSettings(**suited_values(form, *sizes))
    ranges = {"lr": (usual.lr / 4, usual.lr * 3)}
    # A fixed length is the regularisation; a penalty on lengths does something only without one.
    if usual.radius and fixed.get("radius") != 0:
        ranges["radius"] = (usual.radius / 1.6, usual.radius * 1.6)
    elif not fixed.get("radius"):
        ranges["reg"] = (1e-3 if is_paper else 1e-4, 1e-1)
    return drawn | gated.suggest_log(trial, fixed, ranges)
