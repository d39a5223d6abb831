"""RotX in a gated pool of spaces, with our recipe and with the paper's."""

from dataclasses import replace
from typing import Any

from geoselect.errors import InputError
from geoselect.models import link_training as training
from geoselect.models.pools import check_gate, draw_spaces
from geoselect.pool import INNER, Pool
from geoselect.spec import GATED_SPACES, Draws, GraphSize, ModelSpec, Values, imported

_WITH_C = training.FOR_PRODUCTS | {"scale": 1 / INNER, "candidates": 2048}
"""For a pool with a `C` space."""
_ON_PRODUCTS = ("reg", "dropout", "relation_loss")
"""The settings that need one."""
_DISTANCES = "4D100+E100"
_SIZES, _CURVATURES = (16, 32, 64, 100), (0.03, 2.0)
_COMPLEX_WIDTHS = (100, 200, 400)


def _has_product(pool: str) -> bool:
    return any(Pool.parse(str(pool)).inner)


def _is_summed(given: Values) -> bool:
    return given.get("combine", "sum") == "sum"


def _following(given: Values) -> Values:
    pool = given.get("pool", "C400" if any(map(given.get, _ON_PRODUCTS)) else _DISTANCES)
    return {"pool": pool, **(_WITH_C if _has_product(pool) and _is_summed(given) else {})}


def _by_data(given: Values, size: GraphSize) -> Values:
    pool = given.get("pool", "C400" if size.is_dense and given.get("k", 0) <= 1 else _DISTANCES)
    if not (size.is_dense or _has_product(pool)):
        return training.with_optimiser(given, {"pool": pool, "hard_negatives": 4, "scale": 2.0})
    values = _WITH_C | training.for_products(size) | {"pool": pool}
    values |= {} if _has_product(pool) else {"reg": 0.0, "relation_loss": 0.0}
    values |= {} if _is_summed(given) else {"loss": "logistic"}
    return training.with_optimiser(given, values)


def _draw_distances(draws: Draws) -> None:
    draw_spaces(draws, _SIZES, _CURVATURES)
    draws.uniform("lr", *training.ADAM_RATES, log=True)
    draws.uniform("scale", 1.0, 10.0, log=True)


def _draw_product_pool(draws: Draws) -> None:
    trial, fewest = draws.trial, max(1, draws.values.get("k", 0) - 1)
    count = trial.suggest_int("other_spaces", fewest, max(fewest, 2))
    size = 16 * trial.suggest_int("sixteens", 1, 2)
    width = _COMPLEX_WIDTHS[trial.suggest_int("complex_step", 0, len(_COMPLEX_WIDTHS) - 1)]
    draws.values["pool"] = f"{count}{trial.suggest_categorical('other_kind', tuple('PDE'))}{size}+C{width}"


def _space(draws: Draws) -> None:
    dense, summed = draws.size.is_dense, _is_summed(draws.values)
    draws.keep({"self_answers": False})
    is_open = summed and "pool" not in draws.values
    if is_open and (dense or draws.trial.suggest_categorical("complex_space", (False, True))):
        _draw_product_pool(draws)
    if summed and "pool" in draws.values and (dense or _has_product(draws.values["pool"])):
        draw_spaces(draws, _SIZES, _CURVATURES)
        recipe = (draws.suited if dense else draws.plain)({"pool": draws.values["pool"]})
        if _has_product(draws.values["pool"]):
            training.draw_around(draws, recipe)
        else:
            training.draw_rate(draws, recipe)
        draws.keep({"loss": recipe["loss"]})
    else:
        _draw_distances(draws)
        recipe = draws.plain(draws.values)
    training.draw_hard_negatives(draws)
    draws.keep(recipe)


def _check(settings: Any) -> None:
    check_gate(settings)
    for name in _ON_PRODUCTS:
        if getattr(settings, name) and not _has_product(settings.pool):
            raise InputError(f"pool={settings.pool} has no {name}, which acts on C spaces: add one, such as +C200")
    if settings.loss == "cross_entropy" and settings.combine != "sum":
        raise InputError(f"loss=cross_entropy needs combine=sum, not {settings.combine}")


GEOSELECT = ModelSpec(
    name="geoselect",
    task="link",
    description="RotX or ComplEx's product in each space of a pool.",
    model_class=imported("geoselect.link.model:LinkModel"),
    uses=training.BUILT_IN | GATED_SPACES | {"products", "relation_loss"},
    following=_following,
    by_data=_by_data,
    space=_space,
    check=_check,
    trains_in_partitions=True,
)
PAPER = replace(
    GEOSELECT,
    name="paper",
    description="The same, with the gate and the defaults of Zhang and Jiang.",
    defaults={
        "k": 2,
        "curvature": 1.0,
        "gate": "conv",
        "combine": "weighted_logsumexp",
        "balance": 0.01,
        "pool_loss": 0.0,
        "negatives": 50,
        "scale": 1.0,
        "optimiser": "adam",
        "lr_decay": 1.0,
        "patience": 10,
    },
    following=ModelSpec.following,
    by_data=ModelSpec.by_data,
    space=_draw_distances,
)
SPECS = (GEOSELECT, PAPER)
