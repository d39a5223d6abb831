"""A user's own torch class, named as `module:Class`."""

from geoselect.models.link_training import TRAINED, with_optimiser
from geoselect.registry import OWN
from geoselect.spec import DESCENT, Draws, ModelSpec, imported


def _space(draws: Draws) -> None:
    """Only the width and the rate are known to matter."""
    if "pool" not in draws.values:
        draws.values["pool"] = f"E{16 << draws.trial.suggest_int('doublings', 0, 4)}"
    draws.uniform("lr", 1e-3, 5e-2, log=True)


SPECS = (
    ModelSpec(
        name=OWN,
        task="link",
        description="Your own `LinkModule`, trained by the cross-entropy.",
        model_class=imported("geoselect.link.own:OwnLink"),
        uses=TRAINED,
        defaults={"pool": "E128", "loss": "cross_entropy", "candidates": 1024, "optimiser": "adam", "lr": 0.01},
        by_data=lambda given, size: with_optimiser(given, {}),
        space=_space,
    ),
    ModelSpec(
        name=OWN,
        task="rank",
        description="Your own `RankModule`, trained by the softmax.",
        model_class=imported("geoselect.rank.own:OwnRanker"),
        uses=DESCENT | {"pool", "candidates", "reg"},
        defaults={"pool": "E64", "lr": 0.01},
        space=_space,
    ),
)
