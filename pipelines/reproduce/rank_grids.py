"""What each ranking model may try on each data set of `rank-baselines`. On one set, all get as many candidates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pipelines.reproduce.study import Given, grid_of

Grids = Mapping[str, Sequence[Given]]


@dataclass(frozen=True)
class Contest:
    grids: Grids
    """By `model`."""
    implicit: Sequence[Given]
    seeds: int = 1
    cutoff: int | None = None
    official: bool = False
    """The set has its own test split, and its published figures come from training on all the rest."""
    variants: Grids = field(default_factory=dict)
    """Of `geoselect`, for a table of their own."""


def _als(*pairs: tuple[float, float]) -> list[Given]:
    """As wide as geoselect. The best ridge rises with the confidence, so the candidates lie along that line."""
    return [{"factors": 200, "alpha": alpha, "regularization": ridge} for alpha, ridge in pairs]


_NEIGHBOURS = grid_of(neighbours=(50, 200), damping=(0.4, 0.6))
_SPARSE_EASE = grid_of(reg=(2, 5), damping=(0.1, 0.3))
CONTESTS = {
    "ml-100k": Contest(
        {
            "geoselect": grid_of(radius=(0.6, 0.65), smoothing=(0, 1)),
            "filter": grid_of(components=(16, 24), low_pass=(1.4, 2)),
            "sparse_ease": _SPARSE_EASE,
            "neighbours": _NEIGHBOURS,
            "ease": grid_of(reg=(200, 300, 400, 600)),
        },
        _als((3, 27), (4, 30), (6, 45), (8, 55)),
        seeds=3,
    ),
    "ml-1m": Contest(
        {
            "geoselect": grid_of(radius=(0.74, 0.8), lr=(0.01, 0.02)),
            "filter": grid_of(components=(48, 64), low_pass=(1, 1.3)),
            "sparse_ease": _SPARSE_EASE,
            "neighbours": _NEIGHBOURS,
            "ease": grid_of(reg=(600, 800, 1200, 1600)),
        },
        _als((3, 45), (4, 50), (4, 60), (6, 75)),
    ),
    "gowalla": Contest(
        {
            "geoselect": grid_of(radius=(0.88, 0.95)),
            "filter": grid_of(damping=(0.1, 0.2)),
            "sparse_ease": grid_of(reg=(8, 16)),
            "neighbours": grid_of(damping=(0.2, 0.3)),
        },
        _als((25, 60), (70, 120)),
        cutoff=20,
        official=True,
        variants={
            # A flat space needs a larger radius for the same distances.
            "flat": grid_of(pool=["E200"], radius=(1.03, 1.12)),
            "not smoothed": grid_of(smoothing=[0], radius=(0.88, 0.95)),
        },
    ),
}
