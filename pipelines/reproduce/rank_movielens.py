"""Zhang and Jiang's comparison of spaces for item ranking on MovieLens 100K, beside our recipe and two baselines."""

from collections.abc import Sequence

from geoselect.rank.settings import METRICS
from pipelines.reproduce.study import Given, Line, Trainings, publish, run_study

DATA, SEEDS = "ml-100k", 5
POOL = "2P20+2D20+E20"
PRODUCT: Given = {"k": 5, "combine": "sum"}
STOPPING: Given = {"valid_every": 5, "patience": 2}


def _line(
    recipe: str, model: str, settings: Given, tuned: str = "reg", values: Sequence[float] = (0.1, 0.01, 0.001)
) -> Line:
    """Every line but popularity tries three values of its one regulariser."""
    return Line({"recipe": recipe, "model": model}, settings, [{tuned: value} for value in values])


def lines() -> list[Line]:
    ours: dict[str, Given] = {
        **{pool: {"pool": pool} for pool in ("E100", "P100", "D100")},
        f"{POOL}, product": {"pool": POOL, **PRODUCT},
        f"{POOL}, gated, K = 2": {"pool": POOL, "k": 2},
    }
    papers: dict[str, Given] = {
        "dot product": {"pool": "E100", "similarity": "dot"},
        "4P20+E20, product": {"pool": "4P20+E20", **PRODUCT},
    }
    return [
        *(_line("paper", name, {"model": "paper", **STOPPING, **given}) for name, given in (ours | papers).items()),
        *(_line("ours", name, {**STOPPING, **given}, "radius", (0.5, 0.6, 0.7)) for name, given in ours.items()),
        _line("baseline", "popularity", {"model": "popularity"}, values=(0.0,)),
        _line("baseline", "EASE", {"model": "ease"}, values=(100.0, 300.0, 1000.0)),
    ]


def run(out: str, *, gpu: bool) -> None:
    table = []
    for pick in run_study(lines(), Trainings("rank", DATA, out, SEEDS, gpu)):
        ((tuned, value),) = pick.entry.items()
        chosen = f"{tuned} {value:g}" if len(pick.line.grid) > 1 else None
        table.append({**pick.line.labels, "chosen": chosen, **pick.tested(METRICS)})
    caption = f"MovieLens 100K, each user's items split 70/10/20: test metrics over {SEEDS} seeds, tuned on validation"
    publish(out, table, caption=caption)
