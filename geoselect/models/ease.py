"""EASE (Steck, 2019)."""

from typing import Any

from geoselect.errors import InputError
from geoselect.spec import LogSize, ModelSpec, imported

MOST_ITEMS = 20_000
"""EASE inverts an items x items matrix, which takes about 10 GB at this size."""


def check_ridge(settings: Any) -> None:
    if settings.reg == 0:
        raise InputError(f"model={settings.model} needs reg above 0: try {settings.spec.defaults['reg']:g}")


def _refuse_many_items(settings: Any, size: LogSize) -> None:
    if size.items > MOST_ITEMS:
        raise InputError(f"model=ease takes at most {MOST_ITEMS:,} items, not {size.items:,}: use model=sparse_ease")


SPECS = (
    ModelSpec(
        name="ease",
        task="rank",
        description=f"Item-to-item weights by ridge regression, for at most {MOST_ITEMS:,} items.",
        model_class=imported("geoselect.rank.baselines:Ease"),
        uses={"reg"},
        defaults={"reg": 300.0},
        space=lambda draws: draws.uniform("reg", 10.0, 5000.0, log=True),
        check=check_ridge,
        is_baseline=True,
        weights=lambda settings, size: size.items**2,
        memory=_refuse_many_items,
    ),
)
