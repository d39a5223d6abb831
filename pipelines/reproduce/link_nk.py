"""Quality and inference time against the pool's size N and the number K of chosen spaces, under both gates."""

from collections.abc import Sequence

from pipelines.reproduce.link_lines import LinkStudy
from pipelines.reproduce.study import Given, Line


def lines(size: int, ns: Sequence[int], ks: Sequence[int], papers: Given) -> list[Line]:
    """K varies at N = 5, and N at K = 2. Of every five spaces, four are spheres and one is flat."""
    shapes = [*((5, k) for k in ks), *((n, 2) for n in ns)]
    recipes: dict[str, Given] = {"paper": {"model": "paper", **papers}, "ours": {}}
    return [
        Line({"recipe": name, "n": n, "k": k}, {**given, "pool": f"{n - n // 5}D{size}+{n // 5}E{size}", "k": k})
        for name, given in recipes.items()
        for n, k in shapes
    ]


FULL = LinkStudy(
    "K of N spaces at full size: 100 dimensions a space, no tuning.",
    lines(100, (10, 15, 20), (1, 2, 3, 4, 5), {"epochs": 200, "valid_every": 1}),
    {"wn18rr": {}, "fb15k-237": {}},
    seeds=3,
)
REDUCED = LinkStudy(
    "K of N spaces at reduced size: 20 dimensions a space, 6 epochs, no tuning. No model has converged.",
    lines(20, (10, 20), (1, 2, 3, 5), {"lr": 0.01}),
    {"wn18rr": {"epochs": 6, "valid_every": 6}},
    seeds=1,
)
