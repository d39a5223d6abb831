"""What the trained link models share: their settings, the recipe for inner products, and the space around it."""

from typing import Any

from geoselect.spec import DESCENT, Draws, GraphSize, Values

TRAINED = DESCENT | {"pool", "candidates", "self_answers", "reg", "share", "optimiser"}
"""The settings of any link model that takes gradient steps."""
BUILT_IN = TRAINED | {"scale", "loss", "adversarial", "dropout", "negatives", "hard_negatives", "init_scale"}
FOR_PRODUCTS = {"loss": "cross_entropy", "optimiser": "adagrad", "lr": 0.2, "lr_decay": 0.95, "reg": 0.01}
ADAM_RATES = (2e-3, 1.5e-2)


def for_products(size: GraphSize) -> dict[str, Any]:
    """More entities want a stronger penalty and more candidates; more triples want fewer epochs."""
    epochs = min(30, max(4, round(2_700_000 / size.triples)))
    reg = float(f"{min(0.1, 0.05 * (size.entities / 14_500) ** 0.75):.1g}")
    values = FOR_PRODUCTS | {"reg": reg, "epochs": epochs, "valid_every": max(1, epochs // 5)}
    values["lr_decay"] = round(0.3 ** (1 / epochs), 2)
    if not size.is_dense:
        return values | {"lr": 0.4, "batch_size": 250, "candidates": 512}
    values |= {"candidates": 512} if size.entities < 7000 else {"candidates": 2048, "products": "auto"}
    return values | {"relation_loss": min(0.5, round(25 * reg, 3))}


def with_optimiser(given: Values, tuned: Values) -> Values:
    """The defaults by data of a model that is `tuned` so. Adagrad's rates are some twenty times the others'."""
    values = {"self_answers": False, **tuned}
    if "optimiser" in given and (given["optimiser"] == "adagrad") != (tuned.get("optimiser") == "adagrad"):
        values["lr"] = FOR_PRODUCTS["lr"] if given["optimiser"] == "adagrad" else 0.01
    return values


def draw_rate(draws: Draws, recipe: Values) -> None:
    """As a multiple of the recipe's, which has Adagrad."""
    if draws.values.get("optimiser", "adagrad") != "adagrad":
        draws.uniform("lr", *ADAM_RATES, log=True)
    elif "lr" not in draws.values:
        draws.values["lr"] = recipe["lr"] * draws.trial.suggest_float("lr_factor", 1 / 3, 3, log=True)


def draw_around(draws: Draws, recipe: Values) -> None:
    """The rate and the penalty as multiples of those of a recipe for products, and the second losses."""
    draw_rate(draws, recipe)
    if "reg" not in draws.values:
        draws.values["reg"] = recipe["reg"] * draws.trial.suggest_float("reg_factor", 1 / 8, 8, log=True)
    draw_second_losses(draws)


def draw_second_losses(draws: Draws) -> None:
    draws.uniform("dropout", 0.0, 0.5, step=0.1)
    draws.uniform("relation_loss", 0.0, 1.0, step=0.25)


def draw_hard_negatives(draws: Draws) -> None:
    if draws.values.get("loss") != "cross_entropy":
        draws.integer("hard_negatives", 0, 8, step=4)
