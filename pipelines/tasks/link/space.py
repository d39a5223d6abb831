"""The link task's default search space."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from geoselect import InputError, LinkSettings, Pool
from geoselect.link.recipes import BASELINES, BY_DISTANCE, is_dense, recipe_of, suited_values
from geoselect.settings import OWN, kind_of
from pipelines.base.errors import UserError
from pipelines.base.settings import Value
from pipelines.tasks import gated

if TYPE_CHECKING:
    import optuna

_SIZES, _CURVATURES = (16, 32, 64, 100), (0.03, 2.0)
_BASELINE_WIDTHS = (32, 64, 128, 256, 500)
"""Up to the largest pool that a search of the gated model draws."""
_COMPLEX_WIDTHS = (100, 200, 400)
_ADAM_RATES = (2e-3, 1.5e-2)

Values = Mapping[str, Value]


def suggest(trial: optuna.Trial, fixed: Values, entities: int, triples: int) -> dict[str, Value]:
    """For a training graph of this size."""
    model = fixed.get("model", "geoselect")
    untuned = suited_values({"model": model}, entities, triples)
    drawn: dict[str, Value] = {} if model == "paper" else {"self_answers": False}
    if kind_of(model) == OWN:
        drawn |= {"loss": "cross_entropy"} | gated.suggest_own(trial, fixed)
    elif model in BASELINES:
        drawn |= _baseline(trial, fixed, untuned)
    elif model == "geoselect" and _has_complex_space(trial, fixed, is_dense(entities, triples)):
        drawn |= _with_complex_space(trial, fixed, untuned)
    else:
        drawn |= gated.suggest_spaces(trial, fixed, sizes=_SIZES, curvature=_CURVATURES)
        drawn |= gated.suggest_log(trial, fixed, {"lr": _ADAM_RATES, "scale": (1.0, 10.0)})
    if "hard_negatives" not in fixed and model != "paper" and {**drawn, **fixed}.get("loss") != "cross_entropy":
        drawn["hard_negatives"] = trial.suggest_int("hard_negatives", 0, 8, step=4)
    return {name: value for name, value in drawn.items() if name not in fixed}


def _has_complex_space(trial: optuna.Trial, fixed: Values, dense: bool) -> bool:
    if fixed.get("combine", "sum") != "sum":
        return False
    if "pool" not in fixed:
        return dense or bool(trial.suggest_categorical("complex_space", (False, True)))
    try:
        return any(Pool.parse(str(fixed["pool"])).inner)
    except InputError as error:
        raise UserError(str(error)) from None


def _with_complex_space(trial: optuna.Trial, fixed: Values, untuned: Values) -> dict[str, Value]:
    drawn: dict[str, Value] = {}
    if "pool" not in fixed:
        fewest = max(1, int(fixed.get("k") or 0) - 1)
        count, size = (
            trial.suggest_int("other_spaces", fewest, max(fewest, 2)),
            16 * trial.suggest_int("sixteens", 1, 2),
        )
        width = _COMPLEX_WIDTHS[trial.suggest_int("complex_step", 0, len(_COMPLEX_WIDTHS) - 1)]
        drawn["pool"] = f"{count}{trial.suggest_categorical('other_kind', tuple('PDE'))}{size}+C{width}"
    drawn |= gated.suggest_spaces(trial, {**fixed, **drawn}, sizes=_SIZES, curvature=_CURVATURES)
    recipe = untuned if untuned.get("loss") == "cross_entropy" else recipe_of({"pool": {**drawn, **fixed}["pool"]})
    return _around(trial, fixed, recipe) | drawn


def _baseline(trial: optuna.Trial, fixed: Values, untuned: Values) -> dict[str, Value]:
    drawn: dict[str, Value] = {}
    if "pool" not in fixed:
        drawn["pool"] = f"E{_BASELINE_WIDTHS[trial.suggest_int('width_step', 0, len(_BASELINE_WIDTHS) - 1)]}"
    by_distance = fixed["model"] in BY_DISTANCE
    # A draw of its own, since Optuna refuses new choices for the `loss` that a search has stored.
    if not by_distance and (
        fixed["loss"] == "cross_entropy"
        if "loss" in fixed
        else trial.suggest_categorical("cross_entropy", (False, True))
    ):
        return _around(trial, fixed, untuned) | drawn
    if "loss" not in fixed:
        drawn["loss"] = trial.suggest_categorical("loss", ("logistic", "softmax"))
    ranges = {"lr": (5e-4, 2e-2), "scale": (2.0, 24.0)} if by_distance else {"lr": (2e-3, 5e-2), "reg": (1e-3, 0.3)}
    if {**fixed, **drawn}["loss"] == "logistic":
        ranges["adversarial"] = (0.25, 4.0)
    return drawn | ({} if by_distance else _second_losses(trial, fixed)) | gated.suggest_log(trial, fixed, ranges)


def _around(trial: optuna.Trial, fixed: Values, recipe: Values) -> dict[str, Value]:
    """A recipe with the cross-entropy, its rate and its penalty drawn as multiples of its own."""
    values = {name: value for name, value in recipe.items() if name not in ("pool", "k")}
    optimiser = values.get("optimiser", LinkSettings().optimiser)
    if fixed.get("optimiser", optimiser) != optimiser:
        values |= gated.suggest_log(trial, fixed, {"lr": _ADAM_RATES})
    elif "lr" not in fixed:
        values["lr"] = float(values["lr"] or 0) * trial.suggest_float("lr_factor", 1 / 3, 3, log=True)
    if "reg" not in fixed:
        values["reg"] = float(values.get("reg") or 0.01) * trial.suggest_float("reg_factor", 1 / 8, 8, log=True)
    return values | _second_losses(trial, fixed)


def _second_losses(trial: optuna.Trial, fixed: Values) -> dict[str, Value]:
    steps = {"dropout": (0.5, 0.1), "relation_loss": (1.0, 0.25)}
    return {
        name: trial.suggest_float(name, 0.0, most, step=step)
        for name, (most, step) in steps.items()
        if name not in fixed
    }
