"""TransE, DistMult, ComplEx and RotatE. They have no gate or curvature, and take only their width from `pool`."""

from functools import partial
from typing import Any

from geoselect.errors import InputError
from geoselect.models import link_training as training
from geoselect.pool import Pool
from geoselect.spec import Draws, ModelSpec, imported

_DEFAULTS = {"pool": "E500", "optimiser": "adam", "loss": "softmax", "negatives": 256, "share": 100, "adversarial": 1.0}
_WIDTHS = (32, 64, 128, 256, 500)
"""Up to the largest pool that a search of the gated model draws."""


def _draw_width(draws: Draws) -> None:
    draws.keep({"self_answers": False})
    if "pool" not in draws.values:
        draws.values["pool"] = f"E{_WIDTHS[draws.trial.suggest_int('width_step', 0, len(_WIDTHS) - 1)]}"


def _draw_with_negatives(draws: Draws, **ranges: tuple[float, float]) -> None:
    draws.choice("loss", ("logistic", "softmax"))
    if draws.values["loss"] == "logistic":
        ranges["adversarial"] = (0.25, 4.0)
    for name, (low, high) in ranges.items():
        draws.uniform(name, low, high, log=True)
    training.draw_hard_negatives(draws)
    draws.keep(draws.plain(draws.values))


def _distance_space(draws: Draws) -> None:
    _draw_width(draws)
    _draw_with_negatives(draws, lr=(5e-4, 2e-2), scale=(2.0, 24.0))


def _bilinear_space(draws: Draws) -> None:
    _draw_width(draws)
    # A draw of its own, since Optuna refuses new choices for the `loss` that a search has stored.
    if "loss" not in draws.values and draws.trial.suggest_categorical("cross_entropy", (False, True)):
        draws.values["loss"] = "cross_entropy"
    if draws.values.get("loss") == "cross_entropy":
        training.draw_around(draws, draws.suited({}))
    else:
        training.draw_second_losses(draws)
        _draw_with_negatives(draws, lr=(2e-3, 5e-2), reg=(1e-3, 0.3))


def _check_pairs(settings: Any) -> None:
    if (width := Pool.parse(settings.pool).dimensions) % 2:
        raise InputError(
            f"model={settings.model} pairs its {width} dimensions into complex numbers: use pool=E{width + 1}"
        )


_baseline = partial(
    ModelSpec, task="link", model_class=imported("geoselect.link.baselines:Baseline"), trains_in_partitions=True
)
_by_distance = partial(
    _baseline,
    uses=training.BUILT_IN,
    defaults=_DEFAULTS | {"scale": 6.0, "lr": 0.003},
    by_data=lambda given, size: training.with_optimiser(given, {}),
    space=_distance_space,
)
_bilinear = partial(
    _baseline,
    uses=training.BUILT_IN | {"products", "relation_loss"},
    defaults=_DEFAULTS | {"scale": 1.0, "lr": 0.01, "reg": 0.03},
    by_data=lambda given, size: training.with_optimiser(given, training.for_products(size) | {"pool": "E400"}),
    space=_bilinear_space,
)
SPECS = (
    _by_distance(name="transe", description="TransE: a relation is a translation."),
    _bilinear(name="distmult", description="DistMult: a relation scales each coordinate."),
    _bilinear(name="complex", description="ComplEx: DistMult over complex numbers.", check=_check_pairs),
    _by_distance(name="rotate", description="RotatE: a relation turns each complex number.", check=_check_pairs),
)
NAMES = tuple(spec.name for spec in SPECS)
