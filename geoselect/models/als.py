"""Alternating least squares for implicit feedback (Hu, Koren and Volinsky, 2008)."""

from pydantic import BaseModel, Field

from geoselect.models.ease import check_ridge
from geoselect.spec import Draws, ModelSpec, imported


class AlsSettings(BaseModel):
    confidence: float = Field(default=3.0, gt=0, description="A pair's weight, where other cells have 1.")


def _space(draws: Draws) -> None:
    if "pool" not in draws.values:
        draws.values["pool"] = f"E{draws.trial.suggest_int('factors', 16, 256, log=True)}"
    draws.uniform("reg", 3.0, 150.0, log=True)
    draws.uniform("confidence", 1.0, 10.0, log=True)


SPECS = (
    ModelSpec(
        name="als",
        task="rank",
        description="Alternating least squares, with as many factors as `pool` has dimensions.",
        model_class=imported("geoselect.rank.als:Als"),
        uses={"pool", "reg", "init_scale"},
        declares=AlsSettings,
        defaults={"pool": "E64", "reg": 30.0, "epochs": 16},
        space=_space,
        check=check_ridge,
    ),
)
