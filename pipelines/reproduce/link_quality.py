"""The default link model at full size: its variants on WN18RR, our best settings, and the usual baselines."""

from geoselect.models.link_baselines import NAMES as BASELINES
from pipelines.reproduce.link_lines import LinkStudy
from pipelines.reproduce.study import Given, Line

VARIANTS = LinkStudy(
    "WN18RR at 500 dimensions, with the defaults and no tuning.",
    [
        Line({"model": "product 4D100+E100, the default"}, {}),
        Line({"model": "one sphere"}, {"pool": "D500"}),
        Line({"model": "our gate, K = 2 of 5"}, {"k": 2}),
        Line({"model": "the paper's gate, K = 2 of 5"}, {"model": "paper"}),
    ],
    {"wn18rr": {}},
    seeds=1,
)
BEST = LinkStudy(
    "The default pool with hard negatives. Each line is the best of two rates and two scales on validation data.",
    [
        Line(
            {"model": "product 4D100+E100"},
            {"hard_negatives": 4},
            [{"lr": lr, "scale": scale} for lr in (0.002, 0.005) for scale in (2, 4)],
        )
    ],
    {"wn18rr": {"valid_every": 8}, "fb15k-237": {"epochs": 12, "lr_decay": 0.8}},
    seeds=3,
)


def _grid(model: str) -> list[Given]:
    """Two rates, and two values of the setting that matters most besides."""
    if model in ("transe", "rotate"):
        return [{"lr": lr, "scale": scale} for lr in (0.003, 0.01) for scale in (4, 10)]
    if model in BASELINES:
        return [{"lr": lr, "reg": reg} for lr in (0.01, 0.03) for reg in (0.01, 0.05)]
    return [{"lr": lr, "scale": scale} for lr in (0.003, 0.01) for scale in (4, 8)]


RIVALS = LinkStudy(
    "The baselines at 160 dimensions. Each line is the best of four settings on validation data.",
    [
        Line({"model": model}, {"model": model, "pool": "E160" if model in BASELINES else "4D32+E32"}, _grid(model))
        for model in ("geoselect", *BASELINES)
    ],
    {"codex-s": {"epochs": 16, "valid_every": 4, "lr_decay": 0.88, "hard_negatives": 4}},
    seeds=3,
)
