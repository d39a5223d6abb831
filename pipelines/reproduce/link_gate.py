"""Whether the gate earns its keep: K = 2 of 5 against rivals with as many active dimensions, and its whole pool."""

from pipelines.reproduce.link_lines import LinkStudy
from pipelines.reproduce.study import Line


def lines(size: int) -> list[Line]:
    pools = f"4D{size}+E{size}", f"2P{size}+2D{size}+E{size}"
    kinds = [
        ("gated, K = 2 of 5", pools, 2, 2),
        ("one space", (f"D{2 * size}", f"P{2 * size}"), 1, 2),
        ("product of 2", (f"2D{size}", f"P{size}+D{size}"), 2, 2),
        ("product of 5", pools, 5, 5),
    ]
    return [
        Line(
            {"size": size, "model": model, "active": active * size},
            {"k": k},
            [{"pool": pool, "lr": lr} for pool in choices for lr in (0.005, 0.01)],
        )
        for model, choices, k, active in kinds
    ]


STUDY = LinkStudy(
    "The gate against its rivals. Each line is the best of two pools and two rates on validation data.",
    [*lines(8), *lines(32)],
    {
        "codex-s": {"epochs": 16, "valid_every": 4, "lr_decay": 0.88, "hard_negatives": 4},
        "wn18rr": {"epochs": 16, "valid_every": 16, "lr_decay": 0.88},
        "fb15k-237": {"epochs": 6, "valid_every": 6, "lr_decay": 0.75, "hard_negatives": 4},
    },
    seeds=3,
)
